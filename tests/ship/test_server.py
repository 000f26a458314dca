import gc
import gzip
import json
import random
import re
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
import uvicorn
from ship_models import TINY, assert_same_table, trained, with_future
from tritonclient.utils import InferenceServerException

import gatewise
from gatewise import GatewiseError
from gatewise.cli import main
from gatewise.runtime.server import app, create_app, inference, listening, serve
from gatewise.runtime.server.protocol import Request, decode
from gatewise.runtime.server.saving import StateFolder
from gatewise.runtime.server.service import Service
from gatewise.settings.export import ServeSettings

INFER = "/v2/models/m/infer"


class Served:
    """A model on a loopback port, with Triton's client and a bare one."""

    def __init__(self, model, port):
        self.model, self.address = model, f"127.0.0.1:{port}"
        self.client = triton.InferenceServerClient(self.address)

    def infer(self, frame, binary=True, client=None, **options):
        inputs = []
        for name, column in frame.items():
            numeric = column.dtype.kind == "f"
            values = column.to_numpy(float) if numeric else column.map(str).to_numpy(object)
            tensor = triton.InferInput(name, [len(frame)], "FP64" if numeric else "BYTES")
            inputs.append(tensor.set_data_from_numpy(values, binary_data=binary))
        result = (client or self.client).infer("m", inputs, **options)
        self.response = result.get_response()
        table = pd.DataFrame(
            {t["name"]: result.as_numpy(t["name"]) for t in self.response["outputs"]}
        )
        return table.map(lambda value: value.decode() if isinstance(value, bytes) else value)

    def send(self, method, path, body=None, **headers):
        connection = HTTPConnection(self.address)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, content


@contextmanager
def serving(model, token=None, **limits):
    config = uvicorn.Config(create_app(model, "m", token, **limits), log_config=None)
    server = uvicorn.Server(config)
    with listening.listen("127.0.0.1", 0) as listener:
        served = Served(model, listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield served
        finally:
            served.client.close()
            server.should_exit = True
            thread.join()


@pytest.fixture
def start(exported):
    with ExitStack() as stack:
        yield lambda kind, **options: stack.enter_context(
            serving(gatewise.runtime.load(exported(kind), threads=1), **options)
        )


@pytest.fixture
def run():
    return trained("own start")[1][:12][["unit", "cycle", "heat", "noise", "mode"]]


def assert_answers(found, expected):
    assert_same_table(found.select_dtypes("float"), expected.select_dtypes("float"))


def request_of(row, **parameters):
    inputs = [
        {"name": name, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
        for name, value in row.items()
    ]
    return {"inputs": inputs, "parameters": parameters}


def test_health_and_metadata(start):
    served = start("sites")
    client = served.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("m", "1")
    assert not client.is_model_ready("other")
    assert {"binary_tensor_data", "sequence"} <= set(client.get_server_metadata()["extensions"])
    about = client.get_model_metadata("m")
    described = [(each["name"], each["datatype"], each["shape"]) for each in about["inputs"]]
    assert described == [("site", "BYTES", [-1]), ("time", "BYTES", [-1]), ("load", "FP64", [-1])]
    assert [each["name"] for each in about["outputs"]][:3] == ["site", "time", "forecast"]
    assert served.send("GET", "/v2/")[0] == 200
    for method, path, status in [("GET", "/nowhere", 404), ("GET", INFER, 405)]:
        found, body = served.send(method, path)
        assert (found, list(json.loads(body))) == (status, ["error"])


@pytest.mark.parametrize("kind", ["forecast", "life", "runs", "reviews", "tags", "plays"])
def test_every_task_answers_as_predict_does(kind, start):
    served = start(kind)
    names = [each["name"] for each in served.client.get_model_metadata("m")["inputs"]]
    data = with_future(*trained(kind))[names]
    expected = served.model.predict(data)
    found = served.infer(data, request_id="mine")
    assert_answers(found, expected)
    assert (list(found), served.response["id"]) == (list(expected), "mine")
    if kind == "forecast":
        assert pd.to_datetime(found["time"]).tolist() == expected["time"].tolist()
    elif kind != "life":
        assert found["prediction"].tolist() == expected["prediction"].tolist()


def test_a_missing_field_is_called_missing():
    with pytest.raises(GatewiseError, match='"inputs" must be an array, and is missing'):
        decode(b"{}", None, trained("life")[0].pipeline.schema(), 10)


def test_json_compression_and_chosen_outputs(start, run):
    served = start("own start")
    expected = served.model.predict(run)[["prediction"]]
    wanted = [triton.InferRequestedOutput("prediction", binary_data=False)]
    assert_same_table(served.infer(run, binary=False, outputs=wanted), expected)
    assert "data" in served.response["outputs"][0]
    found = served.infer(run, request_compression_algorithm="gzip", model_version="1")
    assert_same_table(found[["prediction"]], expected)


def test_a_torch_model_serves_a_forecast_sequence_with_its_future():
    model, data = trained("stateful")
    data = data[["time", "load", "temp", "down"]]
    with serving(model.deployed()) as served:
        for first, last in [(0, 40), (40, 41), (41, 42)]:
            known = data[: last + 3].assign(load=data["load"][:last])
            found = served.infer(known[first:], sequence_id="north", sequence_start=not first)
            assert_answers(found, model.predict(known))


def test_sequences_are_apart_and_end(start, run):
    served = start("own start")
    runs = {7: run, "7": run.assign(heat=-run["heat"])}
    for row in range(3):
        for key, data in runs.items():
            flags = {"sequence_start": row == 0, "sequence_end": row == 2}
            found = served.infer(data[row : row + 1], sequence_id=key, **flags)
            assert_answers(found, served.model.predict(data)[row : row + 1])
    with pytest.raises(InferenceServerException, match="has ended"):
        served.infer(run[3:4], sequence_id=7)


def test_requests_to_one_sequence_apply_one_at_a_time(start):
    served, row = start("plays"), {"text": "good "}
    served.send("POST", INFER, request_of(row, sequence_id=1, sequence_start=True))

    def loss(_):
        body = served.send("POST", INFER, request_of(row, sequence_id=1))[1]
        return json.loads(body)["outputs"][2]["data"][0]

    with ThreadPoolExecutor(8) as pool:
        found = sorted(pool.map(loss, range(16)))
    expected = served.model.predict(["good " * count for count in range(2, 18)])["loss"]
    np.testing.assert_allclose(found, sorted(expected), rtol=1e-5)


def test_a_slow_step_blocks_no_probe_and_is_counted_by_a_later_question(start, run, monkeypatch):
    served, begun, finish = start("own start"), threading.Event(), threading.Event()
    served.infer(run[:1], sequence_id=1, sequence_start=True)
    network = served.model.network.run

    def slow(inputs):
        begun.set()
        assert finish.wait(30)
        return network(inputs)

    monkeypatch.setattr(served.model.network, "run", slow)
    with ThreadPoolExecutor(2) as pool:
        step = pool.submit(served.send, "POST", INFER, request_of(run.iloc[1], sequence_id=1))
        assert begun.wait(30)
        question = pool.submit(served.send, "GET", "/v2/models/m/sequences/1")
        for _ in range(5):
            assert served.send("GET", "/v2/health/live")[0] == 200
        finish.set()
    assert step.result()[0] == 200
    assert json.loads(question.result()[1])["sequence_steps"] == 2


def test_many_clients_each_get_their_own_answers(start):
    served, data = start("own start"), trained("own start")[1].query("cycle <= 5")

    def follow(unit):
        answers = []
        for row in data[data["unit"] == unit].to_dict("records"):
            request = request_of(row, sequence_id=unit + 1, sequence_start=row["cycle"] == 1)
            for tensor in request["inputs"]:
                if tensor["name"] in ("heat", "noise"):
                    tensor |= {"datatype": "FP64", "data": [row[tensor["name"]]]}
            answers.append(json.loads(served.send("POST", INFER, request)[1])["outputs"][2]["data"])
        return answers

    with ThreadPoolExecutor(10) as pool:
        found = np.ravel(list(pool.map(follow, range(10))))
    np.testing.assert_allclose(found, served.model.predict(data)["prediction"], atol=1e-3)


def test_an_expired_sequence_is_an_error_and_frees_its_place(start, run, monkeypatch):
    served, later = start("own start", max_sequences=2, idle_seconds=100), [0]
    clock = type("Clock", (), {"monotonic": lambda: time.monotonic() + later[0]})
    for module in (app, inference):
        monkeypatch.setattr(module, "time", clock)
    for key in (1, 2):
        served.infer(run[:1], sequence_id=key, sequence_start=True)
    with pytest.raises(InferenceServerException, match=r"\[429\]"):
        served.infer(run[:1], sequence_id=3, sequence_start=True)
    later[0] = 60
    served.infer(run[1:2], sequence_id=1)
    later[0] = 120
    assert b"gatewise_sequences 1.0" in served.send("GET", "/metrics")[1]
    with pytest.raises(InferenceServerException, match="expired"):
        served.infer(run[1:2], sequence_id=2)
    served.infer(run[:1], sequence_id=3, sequence_start=True)
    assert_answers(served.infer(run[2:3], sequence_id=1), served.model.predict(run)[2:3])


def test_limits_on_bytes_and_rows(start, run):
    served = start("runs", max_body=2000, max_rows=8)
    with pytest.raises(InferenceServerException, match=r"\[413\].*8 rows"):
        served.infer(run)
    served.infer(run[:8], sequence_id=1, sequence_start=True)
    with pytest.raises(InferenceServerException, match="its limit is 8"):
        served.infer(run[8:9], sequence_id=1)
    assert served.send("POST", INFER, b" " * 2001)[0] == 413
    assert served.send("POST", INFER, iter([b" " * 1500] * 2))[0] == 413
    assert served.send("POST", INFER, gzip.compress(b" " * 9999), content_encoding="gzip")[0] == 413


def test_limits_on_characters_and_on_series(start):
    with pytest.raises(InferenceServerException, match=r"\[413\].*8 characters"):
        start("plays", max_rows=8).infer(pd.DataFrame({"text": ["good", "and bad"]}))
    many = pd.DataFrame({"site": range(101), "time": "2024-01-01", "load": 1.0})
    with pytest.raises(InferenceServerException, match=r"\[413\].*100 series"):
        start("sites").infer(many, sequence_id=1, sequence_start=True)


def test_a_wild_input_is_named_in_the_answer_and_counted(start, run):
    served = start("own start")
    for options in ({}, {"sequence_id": 1, "sequence_start": True}):
        served.infer(run.assign(heat=500.0), **options)
        assert '"heat" reaches 500' in served.response["parameters"]["warnings"]
    served.infer(run)
    assert "parameters" not in served.response
    metrics = served.send("GET", "/metrics")[1].decode()
    assert 'gatewise_requests_total{status="200"} 3.0' in metrics
    assert "gatewise_warnings_total 2.0" in metrics
    assert "gatewise_request_seconds_count 3.0" in metrics


def test_malformed_requests_get_the_error_body_and_disturb_no_stream(start, run):
    served, rng = start("own start"), random.Random(0)
    served.infer(run[:5], sequence_id=1, sequence_start=True)
    good = request_of(run.iloc[5], sequence_id=1)
    *others, heat = sorted(good["inputs"], key=lambda each: each["name"] == "heat")
    changes = [
        {"shape": shape} for shape in ([2], [], [-1], [1, 2], ["1"], [True], None, [10**30])
    ] + [
        {"datatype": "FP8"},
        {"datatype": "FP64"},
        {"datatype": "INT8", "data": [300]},
        {"datatype": "FP64", "data": [10**400]},
        {"datatype": "FP64", "data": [float("inf")]},
        {"data": ["hot"]},
        {"data": ["\ud800"]},
        {"data": [[[["1"]]]]},
        {"data": None},
        {"name": "noise"},
        {"name": "\ud800"},
        {"shape": [2], "data": ["1", "2"]},
        {"parameters": {"binary_data_size": 8}},
    ]
    bodies = [good | {"inputs": [*others, heat | change]} for change in changes]
    bodies += [good | {"inputs": each} for each in ([], [1], {}, others)]
    bodies += [good | {"outputs": each} for each in ([{"name": "none"}], [3], "all")]
    bodies += [good | {"parameters": {"sequence_id": each}} for each in (-1, 1.5, True, [1], 2)]
    bodies += [good | {"parameters": {"sequence_start": True}}, b"", b"[]", b"\xff", b"[" * 10**5]
    # A restart that fails must not end the sequence that is live.
    bodies.append({"inputs": others, "parameters": {"sequence_id": 1, "sequence_start": True}})
    cases = [(body, {}) for body in bodies]
    cases += [(good, {"inference_header_content_length": n}) for n in ("x", "-1", "5", "99999")]
    binary = {
        "name": "mode",
        "shape": [1],
        "datatype": "BYTES",
        "parameters": {"binary_data_size": 6},
    }
    header = json.dumps(good | {"inputs": [binary]}).encode()
    length = {"inference_header_content_length": len(header)}
    cases += [(header + rng.randbytes(size), length) for size in range(9)]
    for body, headers in cases:
        status, content = served.send("POST", INFER, body, **headers)
        assert status in (400, 413), (body, content)
        assert list(json.loads(content)) == ["error"]
    assert_answers(served.infer(run[5:6], sequence_id=1), served.model.predict(run)[5:6])


def test_a_header_length_of_0_makes_the_body_the_only_input(start, run):
    raw = {"inference_header_content_length": 0}
    served = start("reviews")
    status, content = served.send("POST", INFER, "very good", **raw)
    expected = served.model.predict(["very good"])
    assert status == 200
    np.testing.assert_allclose(np.frombuffer(content[-16:]), expected.iloc[0, -2:].astype(float))
    status, content = start("own start").send("POST", INFER, request_of(run.iloc[0]), **raw)
    assert status == 400
    assert b"only input" in content


def test_a_raw_body_of_numbers_is_a_series():
    values = np.sin(np.arange(60.0))
    model = gatewise.Forecaster(**TINY, horizon=2, lookback=6, members=1)
    with serving(model.fit(pd.DataFrame({"y": values})).deployed()) as served:
        _, content = served.send("POST", INFER, values.tobytes(), inference_header_content_length=0)
    expected = model.predict(pd.DataFrame({"y": values})).iloc[:, -1]
    np.testing.assert_allclose(np.frombuffer(content[-16:]), expected)


def test_bf16_is_a_number(start, run):
    served, row = start("own start"), run[:1].assign(heat=-1.5)
    request = request_of(row.drop(columns="heat").iloc[0])
    heat = {"name": "heat", "shape": [1], "datatype": "BF16", "parameters": {"binary_data_size": 2}}
    header = json.dumps(request | {"inputs": [*request["inputs"], heat]}).encode()
    length = {"inference_header_content_length": len(header)}
    _, content = served.send("POST", INFER, header + b"\xc0\xbf", **length)
    found = json.loads(content)["outputs"][2]["data"]
    np.testing.assert_allclose(found, served.model.predict(row)["prediction"], rtol=1e-6)


def test_an_encoded_body_is_read_whole_or_refused(start, run):
    served, body = start("own start"), json.dumps(request_of(run.iloc[0])).encode()
    members, deflated = gzip.compress(body[:50]) + gzip.compress(body[50:]), zlib.compress(body)
    for encoding, whole in [("gzip", members), ("deflate", deflated)]:
        answer = served.send("POST", INFER, whole, content_encoding=encoding)
        assert answer == served.send("POST", INFER, body)
        for damaged in (whole[:-3], whole + b"more"):
            assert served.send("POST", INFER, damaged, content_encoding=encoding)[0] == 400


def test_placeholders_and_a_mistyped_time_do_not_stop_a_sequence(start):
    served, data = start("sites"), trained("sites")[1][:42][["site", "time", "load"]]
    served.infer(data[:40], sequence_id=1, sequence_start=True)
    for value in (-999.0, 1e308):
        with pytest.raises(InferenceServerException, match=r"\[400\]"):
            served.infer(data[40:41].assign(load=value), sequence_id=1)
    served.infer(data[40:41].assign(time="2023-03-25 16:00:00"), sequence_id=1)
    found = served.infer(data[40:41], sequence_id=1)
    assert "2023-03-25 16:00:00" in served.response["parameters"]["warnings"]
    assert_answers(found, served.model.predict(data[:41]))


def test_a_killed_server_goes_on_from_its_state_folder(exported, start, run, tmp_path):
    path, folder = tmp_path / "m.onnx", str(tmp_path / "state")
    path.write_bytes(exported("own start").read_bytes())
    command = [sys.executable, "-m", "gatewise", "serve", path, "--port", "0"]
    with subprocess.Popen([*command, "--state-folder", folder], stderr=subprocess.PIPE) as process:
        try:
            first = Served(None, int(re.search(rb":(\d+)\.", process.stderr.readline())[1]))
            for key in (7, "a/b", "ended"):
                first.infer(run[:4], sequence_id=key, sequence_start=True)
            first.infer(run[4:5], sequence_id="ended", sequence_end=True)
            first.infer(run[4:5], sequence_id=7)
            with pytest.raises(GatewiseError, match="another server"):
                start("own start", state_folder=folder)
        finally:
            process.kill()
    with pytest.raises(GatewiseError, match="another model"):
        start("life", state_folder=folder)
    served = start("own start", state_folder=folder)
    for key, steps in [(7, 2), ("a/b", 1)]:
        _, content = served.send("GET", f"/v2/models/m/sequences/{key}")
        assert json.loads(content) == {"sequence_id": key, "sequence_steps": steps}
    assert served.send("GET", "/v2/models/m/sequences/ended")[0] == 404
    assert_answers(served.infer(run[5:6], sequence_id=7), served.model.predict(run)[5:6])
    assert served.response["parameters"]["sequence_steps"] == 3


@pytest.mark.parametrize("kind", ["sites", "faults"])
def test_a_saved_state_comes_back_exactly(kind, exported, tmp_path):
    stream, data = gatewise.runtime.load(exported(kind)).stream(), trained(kind)[1]
    stream.step(data[:90])
    stream.step(data[120:122])
    folder = StateFolder(str(tmp_path))
    folder.save("é", 2, stream.state)
    assert folder.sequences() == [("é", 2, stream.state)]
    folder.close()


def test_a_step_that_cannot_be_saved_is_not_taken(exported, run, tmp_path):
    model = gatewise.runtime.load(exported("own start"))
    service = Service(model, ServeSettings(state_folder=str(tmp_path)), 0)
    columns = [{name: x.to_numpy() for name, x in run[n : n + 1].items()} for n in range(2)]
    service.answer(Request(columns[0], None, 1, True, False, None, False), 0)
    second = Request(columns[1], None, 1, False, False, None, False)
    service._folder._database.execute("PRAGMA query_only = ON")
    with pytest.raises(GatewiseError, match="could not be saved"):
        service.answer(second, 0)
    service._folder._database.execute("PRAGMA query_only = OFF")
    assert service.answer(second, 0)[1] == {"sequence_steps": 2}
    service._folder._database.execute("PRAGMA query_only = ON")
    stateless = Request(columns[0], None, None, False, False, None, False)
    assert len(service.answer(stateless, arrived=1e9)[0]) == 1
    service.close()
    (tmp_path / "sequences.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(GatewiseError, match="cannot be opened"):
        Service(model, ServeSettings(state_folder=str(tmp_path)), 0)


def test_a_token_guards_everything_but_health(start, run):
    served = start("own start", token="sesame")
    assert served.client.is_server_ready()
    for path in ("/v2", "/metrics", "/v2/models/m", "/v2/models/other"):
        assert served.send("GET", path, authorization="Bearer é")[0] == 401
    with pytest.raises(InferenceServerException, match=r"\[401\]"):
        served.infer(run)
    assert len(served.infer(run, headers={"Authorization": "Bearer sesame"})) == len(run)


def test_without_a_token_web_pages_are_turned_away(start):
    served = start("own start")
    assert served.send("GET", "/v2", host="rebound.invalid")[0] == 403
    assert served.send("POST", INFER, b"{}", origin="https://page.invalid")[0] == 403
    assert served.send("GET", "/v2", host="localhost:8000")[0] == 200


def test_any_address_but_loopback_needs_a_token(exported, monkeypatch, capsys):
    asked = []

    def listen(host, port):
        asked.append(host)
        raise GatewiseError("no socket is opened")

    monkeypatch.setattr(listening, "listen", listen)
    monkeypatch.delenv("GATEWISE_TOKEN", raising=False)
    model = gatewise.runtime.load(exported("runs"))
    for host in ("0.0.0.0", "::", "", "server.invalid"):
        with pytest.raises(GatewiseError, match="needs a token"):
            serve(model, "m", token="", host=host)
    assert main(["serve", exported("runs")]) == 1
    monkeypatch.setenv("GATEWISE_TOKEN", "sesame")
    assert main(["serve", exported("runs"), "--host", "0.0.0.0"]) == 1
    assert asked == ["127.0.0.1", "0.0.0.0"]


def test_a_port_in_use_is_a_clear_error(exported, capsys):
    with listening.listen("127.0.0.1", 0) as taken:
        assert main(["serve", exported("runs"), "--port", taken.getsockname()[1]]) == 1
    assert "cannot listen on 127.0.0.1" in capsys.readouterr().err


def test_collections_pass_over_what_was_loaded_before_serving(exported, monkeypatch):
    model, is_walked = gatewise.runtime.load(exported("own start")), []

    def run(*_):
        is_walked.append(any(each is model for each in gc.get_objects()))

    monkeypatch.setattr(uvicorn.Server, "run", run)
    serve(model, "model", port=0)
    run()
    assert is_walked == [False, True]
