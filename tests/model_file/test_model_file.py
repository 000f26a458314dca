import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gatewise
from gatewise import Classifier, GatewiseError, Regressor
from gatewise.artifact import Artifact
from gatewise.estimator.runner import TorchRunner
from gatewise.train import Callback

X = np.random.default_rng(0).normal(size=(30, 6, 2))
Y = X[..., 0].mean(axis=1) > 0
QUICK = {"hidden": 4, "max_steps": 30}
CELL = """
import torch

class Leaky(torch.nn.Module):
    def __init__(self, input_size, hidden_size, keep=0.5):
        super().__init__()
        self.mix, self.keep = torch.nn.Linear(input_size + hidden_size, hidden_size), keep

    def forward(self, x, h):
        if h is None:
            h = x.new_zeros(x.shape[0], self.mix.out_features)
        return self.keep * h + torch.tanh(self.mix(torch.cat([x, h], dim=1)))
"""


class Stop(Callback):
    """Ends the run after some steps, counted over all stages."""

    def __init__(self, steps, how):
        self.left, self.how = steps, how

    def on_step(self, run):
        self.left -= 1
        if not self.left:
            self.how()


def kill():
    raise SystemExit


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "finished.gw"
    Classifier(**QUICK).fit(X, Y, output=path)
    return path


@pytest.fixture
def path(finished, tmp_path):
    (tmp_path / "m.gw").write_bytes(finished.read_bytes())
    return tmp_path / "m.gw"


def test_it_holds_the_settings_history_and_scores(path):
    model = gatewise.load(path)
    assert model.settings.model.hidden == (4,)
    assert [record.step for record in model.history[0].records] == [10, 20, 30]
    assert model.report.title == "Validation: 6 labels"


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: b"",
        lambda raw: b"time,load\n1,2\n",
        lambda raw: raw[:-9],
        lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]),
        lambda raw: raw.replace(b'"dropout\\": 0.', b'"dropout\\": 1.'),
        lambda raw: raw.replace(b"gatewise", b"gatewisf"),
    ],
)
def test_a_damaged_file_gets_one_message(damage, path):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GatewiseError, match=r"m\.gw is damaged"):
        gatewise.load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["gatewise"])
    save_file(load_file(path), path, {"gatewise": json.dumps(header | {"format": 99})})
    with pytest.raises(GatewiseError, match="Upgrade"):
        gatewise.load(path)


def test_loading_runs_nothing_that_the_file_names(path, tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    artifact = Artifact.read(path)
    settings = artifact.settings | {"cell": f"{tmp_path}/theirs.py:Cell"}
    replace(artifact, settings=settings).write(path)
    for attempt in (gatewise.load, lambda path: Classifier(init_from=path).fit(X, Y)):
        with pytest.raises(GatewiseError, match="--cell"):
            attempt(path)
    assert not (tmp_path / "ran").exists()


def test_an_own_cell_is_needed_again_and_must_be_unchanged(path, tmp_path):
    (tmp_path / "cell.py").write_text(CELL)
    (tmp_path / "edited.py").write_text(CELL.replace("self.keep * h", "0.99 * self.keep * h"))
    (tmp_path / "renamed.py").write_text(CELL.replace("self.mix", "self.blend"))
    cell = f"{tmp_path}/cell.py:Leaky"
    model = Classifier(**QUICK, cell=cell, cell_options="keep=0.8").fit(X, Y, output=path)
    assert str(tmp_path).encode() not in path.read_bytes()
    np.testing.assert_array_equal(
        gatewise.load(path, cell).predict_proba(X), model.predict_proba(X)
    )
    with pytest.raises(GatewiseError, match=r"cell\.py:Leaky.*--cell"):
        gatewise.load(path)
    with pytest.raises(GatewiseError, match="its cell has changed"):
        gatewise.load(path, cell.replace("cell.py", "edited.py"))
    with pytest.raises(GatewiseError, match="do not fit the cell"):
        gatewise.load(path, cell.replace("cell.py", "renamed.py"))


@pytest.mark.parametrize("steps", [4, 25, 32])
def test_a_killed_fit_resumes_to_the_same_file(steps, finished, tmp_path):
    path = tmp_path / "m.gw"
    with pytest.raises(SystemExit):
        Classifier(**QUICK).fit(X, Y, output=path, callbacks=[Stop(steps, kill)])
    with pytest.raises(GatewiseError, match="the data's checksum was"):
        Classifier(**QUICK).fit(X, ~Y, output=path, resume=True)
    with pytest.raises(GatewiseError, match="pool was several and is now last"):
        Classifier(**QUICK).fit(X, Y, output=path, resume=True, pool="last")
    Classifier(**QUICK).fit(X, Y, output=path, resume=True)
    assert path.read_bytes() == finished.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_ctrl_c_keeps_the_best_model_beside_the_old_one(path, finished, caplog):
    with pytest.raises(KeyboardInterrupt):
        Classifier(**QUICK).fit(X, Y, output=path, callbacks=[Stop(15, press_ctrl_c)])
    assert path.read_bytes() == finished.read_bytes()
    assert str(path.with_name("m.interrupted.gw")) in caplog.text
    assert gatewise.load(path.with_name("m.interrupted.gw")).history[0].best_step == 10


def test_ctrl_c_in_the_final_fit_keeps_the_validated_weights(path):
    with pytest.raises(KeyboardInterrupt):
        Classifier(**QUICK).fit(X, Y, output=path, callbacks=[Stop(32, press_ctrl_c)])
    kept = gatewise.load(path.with_name("m.interrupted.gw"))
    np.testing.assert_equal(kept.weights, Classifier(**QUICK, refit=False).fit(X, Y).weights)


def test_new_keywords_wait_for_the_next_fit(path):
    gatewise.load(path).set_params(hidden=9).save(path)
    assert gatewise.load(path).settings.model.hidden == (4,)


def test_init_from_keeps_the_weights_and_scaling(path):
    old = gatewise.load(path)
    new = Classifier(init_from=path, optimizer="sgd", learning_rate=1e-9, max_steps=2)
    new.fit(X[:20] + 1, Y[:20])
    logits = [
        each.pipeline.outputs(each.pipeline.read(X), TorchRunner(each.trained_part))
        for each in (new, old)
    ]
    np.testing.assert_allclose(*logits, atol=1e-5)
    with pytest.raises(GatewiseError, match=r"--hidden is .*, but the --init-from model has"):
        Classifier(init_from=path, hidden=5).fit(X, Y)
    with pytest.raises(GatewiseError, match="a classify model"):
        Regressor(init_from=path).fit(X, Y)
