"""Streams beside ONNX Runtime and torch, the accuracy of exports, and the server under load."""

import asyncio
import json
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import numpy as np
import onnxruntime
import pandas as pd
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

import gatewise
from gatewise.backends.onnx.builder import OPSET, Builder
from gatewise.backends.onnx.cells import StockWeights
from gatewise.cells import CELLS
from gatewise.exporting.check import relative_error
from gatewise.nn import LSTM, Recurrent, Stack
from gatewise.runtime.session import Session
from gatewise.scan.state import flatten

THREADS, TURNS = 2, 25
INPUT, HIDDEN = 16, 64
CLIENTS, LIVE_SEQUENCES, SERVER_SECONDS = 32, 1000, 8
ENGINES = harness.DATA / "cmapss_fd001" / "train_FD001.txt"
LOAD = harness.DATA / "vic_elec" / "vic_electricity.csv"
PUMP = harness.DATA / "skab" / "valve1" / "0.csv"
# name: (estimator, file, settings)
MODELS = {
    "forecast": (
        "Forecaster",
        LOAD,
        {"time": "Time", "target": "Demand", "known": "Temperature", "freq": "h", "horizon": 24},
    ),
    "univariate": ("Forecaster", LOAD, {"time": "Time", "target": "Demand", "horizon": 48}),
    "regress": ("Regressor", ENGINES, {"id": "1", "time": "2", "remaining_life": 125}),
    "detect": ("Detector", PUMP, {"time": "datetime", "exclude": "anomaly,changepoint"}),
    "classify": ("Classifier", harness.DATA / "japanese_vowels" / "JapaneseVowels_TRAIN.ts", {}),
    "text": ("Classifier", harness.DATA / "sst2" / "stsa.binary.dev", {"format": "label-text"}),
    "tag": ("Tagger", harness.DATA / "ud_english_partut" / "en_partut-ud-dev.conllu", {}),
    "generate": ("Generator", harness.DATA / "sst2" / "stsa.binary.dev", {}),
}


class CoupledCell(nn.Module):
    """A user's cell, with as many weights as an LSTM."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gates = nn.Linear(input_size + hidden_size, 4 * hidden_size)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        h, c = state
        f, g, o, skip = self.gates(torch.cat([x, h], dim=1)).chunk(4, dim=1)
        c = torch.lerp(torch.tanh(g), c, torch.sigmoid(f))
        return torch.sigmoid(o) * torch.tanh(c + skip), c


def microseconds(runs: dict[str, Callable[[], object]], calls: int) -> dict[str, float]:
    """The median time of a call. The sides take turns, each warmed again after the other."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            for _ in range(max(2, calls // 4)):
                run()
            began = time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter() - began) / calls * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def lstm_graph(layer: nn.LSTM, one_step: bool = False) -> bytes:
    """A graph of one LSTM node. With `one_step` its sizes are fixed, at one row of one step."""
    builder, names = Builder("lstm"), ["x", "state0", "state1"]
    stock = StockWeights("LSTM", *(each.detach().numpy() for each in layer.parameters()))
    weights, attributes = stock.arguments(builder, "lstm")
    results = builder.op_with(3, "LSTM", "x", *weights, "", *names[1:], **attributes)
    state = [1, 1, layer.hidden_size]
    shapes = [[1, 1, layer.input_size], state, state, [1, *state], state, state]
    values = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape if one_step else None)
        for name, shape in zip([*names, *results], shapes, strict=True)
    ]
    return helper.make_model_gen_version(
        helper.make_graph(builder.nodes, "lstm", values[:3], values[3:], builder.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
    ).SerializeToString()


def sessions_of(layer: nn.LSTM) -> dict[str, onnxruntime.InferenceSession]:
    """ONNX Runtime on one thread and on two. The faster one counts."""
    graph, sessions = lstm_graph(layer), {}
    for threads in (1, THREADS):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        # Its workers spin during a call, as by default, but not on into the other side's turn.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        sessions[f"onnx{threads}"] = onnxruntime.InferenceSession(graph, settings)
    return sessions


def with_best_onnx(times: dict[str, float]) -> dict[str, float]:
    return times | {"onnx": min(each for name, each in times.items() if name.startswith("onnx"))}


def feed_of(x: np.ndarray, hidden: int) -> dict[str, np.ndarray]:
    blank = np.zeros((1, x.shape[1], hidden), np.float32)
    return {"x": x, "state0": blank, "state1": blank}


@torch.inference_mode()
def step() -> dict[str, float]:
    """Every side takes an array, gives an array, and carries its state."""
    x, plain = np.ones((1, INPUT), np.float32), nn.LSTM(INPUT, HIDDEN).eval()
    with torch.inference_mode(False):
        sessions = sessions_of(nn.LSTM(INPUT, HIDDEN))
        streams = {
            "lstm": LSTM(INPUT, HIDDEN).stream(),
            "custom": Recurrent(CoupledCell(INPUT, HIDDEN), (HIDDEN, HIDDEN)).stream(),
        }
    feed, state = feed_of(x[None], HIDDEN), [None]

    def onnx_step(session: onnxruntime.InferenceSession) -> None:
        _, feed["state0"], feed["state1"] = session.run(None, feed)

    def torch_step() -> None:
        output, state[0] = plain(torch.from_numpy(feed["x"]), state[0])
        output.numpy()

    runs = {name: partial(stream.step, x) for name, stream in streams.items()}
    runs |= {name: partial(onnx_step, session) for name, session in sessions.items()}
    return with_best_onnx(microseconds(runs | {"torch": torch_step}, calls=200))


def trained(name: str, folder: Path) -> object:
    """Each task's default network, after a short training."""
    estimator, data, settings = MODELS[name]
    if not (path := folder / f"{name}.gw").exists():
        getattr(gatewise, estimator)(max_steps=100, **settings).fit(data).save(path)
    return gatewise.load(path)


def task_accuracy(name: str, folder: Path) -> dict[str, float]:
    model, data = trained(name, folder), MODELS[name][1]
    if name == "forecast":
        data = pd.read_csv(data)
        data.loc[len(data) - 48 :, "Demand"] = np.nan
    began = time.perf_counter()
    path = gatewise.export(model, folder / f"{name}.onnx").path
    seconds = time.perf_counter() - began
    tables = gatewise.runtime.load(path).predict(data), model.predict_table(data)
    found, expected = (table.select_dtypes("float") for table in tables)
    errors = (relative_error(found[c].to_numpy(), expected[c].to_numpy()) for c in expected)
    return {"error": max(errors), "seconds": seconds}


@torch.no_grad()
def cell_accuracy(name: str, folder: Path) -> dict[str, float]:
    torch.manual_seed(0)
    layer, x = Stack(name, INPUT, HIDDEN).eval(), torch.randn(200, 37, INPUT)
    began = time.perf_counter()
    session = Session(gatewise.export(layer, folder / "cell.onnx").path.read_bytes())
    seconds = time.perf_counter() - began
    final = flatten(layer(x[:1])[1])
    state = {f"state{n}": np.zeros(each.shape) for n, each in enumerate(final)}
    found = session.run({"x": x.numpy(), **state})["output"]
    return {"error": relative_error(found, layer(x)[0].numpy()), "seconds": seconds}


def quantised(hidden: int, folder: Path) -> dict:
    torch.manual_seed(0)
    path, layer = folder / "int8.onnx", LSTM(hidden, hidden)
    result = gatewise.export(layer, path, precision="int8", tolerance=1).quantised
    return {"error": result.loss, "rows": result.summary.to_numpy().tolist()}


def million() -> dict:
    """Resident memory after the first 100,000 steps, and after all."""
    stream, sizes = LSTM(INPUT, HIDDEN).stream(), []
    rows, finite = np.random.default_rng(0).normal(size=(1000, 1, INPUT)).astype("f4"), True
    for thousand in range(1, 1001):
        finite &= bool(np.isfinite([stream.step(row) for row in rows]).all())
        if thousand in (100, 1000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            sizes.append(pages * resource.getpagesize() / 2**20)
    return {"finite": finite, "megabytes": sizes}


def fleet(model: object) -> pd.DataFrame:
    """The first 100 cycles of C-MAPSS's engines, ten times over, each with synthetic noise."""
    sensors = list(model.pipeline.columns.numbers)
    engines = pd.read_csv(ENGINES, sep=r"\s+", header=None, dtype=float)
    engines = engines[engines[1] <= 100].rename(columns=lambda n: str(n + 1))[["1", "2", *sensors]]
    copies = (engines.assign(**{"1": engines["1"] + n}) for n in range(0, LIVE_SEQUENCES, 100))
    data = pd.concat(copies, ignore_index=True)
    noise = np.random.default_rng(0).normal(size=data[sensors].shape)
    data[sensors] += noise * data[sensors].std().to_numpy() / 5
    return data


def feeds(folder: Path) -> dict[str, tuple[str, list[tuple]]]:
    """For each case, the model and the arguments of each step. The first gives the history."""
    engines = fleet(trained("regress", folder))
    one, hours = engines[engines["1"] == 1], pd.read_csv(LOAD)
    # Only times after those of training have recent errors, which the intervals replay.
    later = pd.to_datetime(hours["Time"]) + pd.Timedelta(weeks=157)
    hours = hours.assign(Time=later.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
    pump = pd.read_csv(PUMP, sep=";")[:300].to_dict("records")
    recent, starts = hours[2000:2300].to_dict("records"), range(2000, 2400, 2)
    return {
        "Remaining life, a dict": ("regress", [(row,) for row in one.to_dict("records")]),
        "Remaining life, a table of one row": ("regress", [(one[n : n + 1],) for n in range(100)]),
        "Remaining life, 1,000 engines in one table": (
            "regress",
            [(rows,) for _, rows in engines.groupby("2")][:10],
        ),
        "Detector, a dict with a time": ("detect", [(row,) for row in pump]),
        "Forecaster, a dict": ("univariate", [(hours[:2000],), *((row,) for row in recent)]),
        "Forecaster, hourly from half-hourly tables, with a known future": (
            "forecast",
            [(hours[n * (n > 2000) : n + 2], hours[n + 2 : n + 50]) for n in starts],
        ),
    }


def model_steps(folder: Path) -> dict[str, list[float]]:
    """The median milliseconds of a stream's step: from the ONNX file, and from the model file."""
    medians: dict[str, list[float]] = {}
    for label, (name, steps) in feeds(folder).items():
        model = trained(name, folder)
        path = gatewise.export(model, folder / f"{name}.onnx").path
        for stream in (gatewise.runtime.load(path).stream(), model.stream()):
            times = []
            for arguments in steps:
                began = time.perf_counter()
                stream.step(*arguments)
                times.append(1000 * (time.perf_counter() - began))
            medians.setdefault(label, []).append(statistics.median(times))
    return medians


async def client(port: int, runs: dict[int, list], deadline: float, log: list) -> None:
    """One connection, which sends the next row of each of its sequences in turn."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for cycle in range(min(map(len, runs.values()))):
        for key, rows in runs.items():
            if (began := time.perf_counter()) > deadline:
                break
            inputs = [
                {"name": name, "shape": [1], "datatype": "FP64", "data": [value]}
                for name, value in rows[cycle].items()
            ]
            flags = {"sequence_id": key, "sequence_start": cycle == 0}
            body = json.dumps({"inputs": inputs, "parameters": flags}).encode()
            head = "POST /v2/models/regress/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
            writer.write(f"{head}{len(body)}\r\n\r\n".encode() + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            outputs = {
                each["name"]: each["data"][0] for each in json.loads(reply).get("outputs", ())
            }
            log.append((key, cycle + 1, outputs.get("prediction"), time.perf_counter() - began))
    writer.close()


def server(folder: Path, saving: bool) -> dict:
    """Each sequence is an engine, sent a cycle at a time."""
    model = trained("regress", folder)
    path, data = gatewise.export(model, folder / "regress.onnx").path, fleet(model)
    runs = {int(key): rows.to_dict("records") for key, rows in data.groupby("1")}
    log: list = []

    async def load(port: int) -> None:
        shares = (dict(list(runs.items())[n::CLIENTS]) for n in range(CLIENTS))
        deadline = time.perf_counter() + SERVER_SECONDS
        await asyncio.gather(*(client(port, share, deadline, log) for share in shares))

    command = [sys.executable, "-m", "gatewise", "serve", path, "--port", "0"]
    shutil.rmtree(folder / "state", ignore_errors=True)
    command += ["--state-folder", folder / "state"] if saving else []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)\.", process.stderr.readline())[1])
            began = time.perf_counter()
            asyncio.run(load(port))
            seconds = time.perf_counter() - began
        finally:
            process.terminate()
    keys, cycles, answers, waits = np.array(log, float).T
    offline = model.predict(data).set_index(["1", "time"])["prediction"]
    expected = offline[list(zip(keys, cycles, strict=True))].to_numpy()
    return {
        "requests": len(log),
        "sequences": len(set(keys)),
        "errors": int(np.isnan(answers).sum()),
        "difference": relative_error(answers, expected),
        "per_second": len(log) / seconds,
        "milliseconds": (1000 * np.quantile(waits, [0.5, 0.99])).tolist(),
    }


def report_step(results: harness.Results) -> str:
    times = results.get("step", step)
    names = {
        "lstm": "`LSTM`",
        "custom": "A custom cell",
        "onnx": "ONNX Runtime",
        "torch": "`nn.LSTM`",
    }
    rows = [
        [label, f"{times[name]:.1f}", *(f"{times[n] / times[name]:.1f}" for n in ("onnx", "torch"))]
        for name, label in names.items()
    ]
    return harness.table(["Step", "Microseconds", "Times ONNX Runtime", "Times `nn.LSTM`"], rows)


def report_accuracy(results: harness.Results) -> str:
    rows = []
    for measure, names in ((task_accuracy, MODELS), (cell_accuracy, CELLS)):
        for name in names:
            found = results.get(f"accuracy-{name}", partial(measure, name, results.folder))
            rows.append([name, f"{found['error']:.0e}", f"{found['seconds']:.1f}"])
    return harness.table(["Model or cell", "Largest error", "Seconds to export"], rows)


def report_int8(results: harness.Results) -> str:
    rows = []
    for hidden in (64, 512, 1024):
        found = results.get(f"int8-{hidden}", partial(quantised, hidden, results.folder))
        ratios = (f"{before / after:.1f}" for before, after in found["rows"])
        rows.append([hidden, *ratios, f"{found['error']:.2%}"])
    header = ["Hidden", "Times as small", "Times as fast, batch 16", "Batch 1", "Mean error"]
    return harness.table(header, rows)


def report_models(results: harness.Results) -> str:
    medians = results.get("models", partial(model_steps, results.folder))
    rows = [[label, *(f"{each:.2f}" for each in pair)] for label, pair in medians.items()]
    return harness.table(["Milliseconds a step", "ONNX file", "Model file"], rows)


REPORTS = {
    "step": report_step,
    "accuracy": report_accuracy,
    "int8": report_int8,
    "models": report_models,
    "million": lambda results: results.get("million", million),
    "server": lambda results: results.get("server", partial(server, results.folder, False)),
    "saving": lambda results: results.get("saving", partial(server, results.folder, True)),
}

if __name__ == "__main__":
    arguments = harness.parser(__doc__, REPORTS).parse_args()
    torch.set_num_threads(THREADS)
    for case in arguments.cases:
        print(REPORTS[case](harness.Results("ship", arguments.fresh)), end="\n\n", flush=True)
