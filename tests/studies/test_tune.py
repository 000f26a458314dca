import tomllib

import numpy as np
import optuna
import pandas as pd
import pytest

import gatewise
from gatewise.cli import main
from gatewise.errors import GatewiseError
from gatewise.estimator.sizing import walk


@pytest.fixture
def fixed(small):
    """With the cell and its width set, every trial uses one compiled kernel."""
    return small | {"cell": "lstm"}


def same_weights(first, second):
    return all(
        np.array_equal(weight, second.weights[name]) for name, weight in first.weights.items()
    )


def test_the_toml_trains_the_best_model_again(runs, flags, tmp_path, capsys):
    best, again = tmp_path / "best.gw", tmp_path / "again.gw"
    words = ["tune", "regress", runs, *flags, "--cell=lstm", "--vary=forget-bias=0..3", "-o", best]
    assert main([*words, "--trials", 3]) == 0
    assert main([*words, "--trials", 1]) == 0
    assert "Trial 3," in capsys.readouterr().err

    assert main(["train", "regress", runs, "--config", tmp_path / "best.toml", "-o", again]) == 0
    assert same_weights(gatewise.load(best), gatewise.load(again))
    written = tomllib.loads((tmp_path / "best.toml").read_text())
    assert written["hidden"] == [8]
    assert 0 <= written["cell_options"]["forget_bias"] <= 3
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/best.study.db")
    assert study.best_value == gatewise.load(again).report["rmse"]


def test_a_spent_budget_leaves_the_default_model(runs, fixed):
    result = gatewise.tune("regress", runs, budget=0.001, **fixed)
    assert result.trials == {"complete": 1}
    assert same_weights(result.model, gatewise.Regressor(**fixed).fit(runs))


def test_a_trial_whose_worker_was_killed_is_run_again(runs, fixed, tmp_path, monkeypatch):
    def killed(*_):
        raise SystemExit

    settings = fixed | {"trials": 1, "storage": tmp_path / "study.db"}
    with monkeypatch.context() as patch:
        patch.setattr("gatewise.studies.search.attempt", killed)
        with pytest.raises(SystemExit):
            gatewise.tune("regress", runs, **settings)
    result = gatewise.tune("regress", runs, **settings)
    assert result.trials == {"failed": 1, "complete": 1}
    assert same_weights(result.model, gatewise.Regressor(**fixed).fit(runs))


def test_the_budget_stops_a_trial_part_way(runs, fixed, monkeypatch):
    ticks = iter(range(10**6))
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))})
    monkeypatch.setattr("gatewise.studies.tuning.time", clock)
    monkeypatch.setattr("gatewise.studies.search.time", clock)
    result = gatewise.tune("regress", runs, budget=16, refit=False, **fixed)
    assert result.trials == {"complete": 1, "pruned": 1}


def test_poor_trials_are_pruned_and_failed_ones_passed_over(runs, fixed):
    settings = fixed | {"max_steps": 30, "valid_every": 5, "refit": False}
    vary = {"learning_rate": [0.03, 0.02, 1e-7], "init": ["uniform", "xavier", "small", "wrong"]}
    result = gatewise.tune("regress", runs, trials=12, vary=vary, **settings)
    assert result.trials.keys() == {"complete", "pruned", "failed"}
    assert result.chosen["learning_rate"] > 1e-7
    assert result.score <= result.first_score


def test_the_best_model_warns_as_training_does(caplog):
    x = np.random.default_rng(0).normal(size=(40, 6))
    y = np.where(x[:, 0] > 0.5, "worn", "ok").astype(object)
    y[0] = None
    settings = {"false_alarm_rate": 0.01, "filters": 0, "max_steps": 2, "backend": "eager"}
    result = gatewise.tune("classify", x, y, trials=2, hidden=8, **settings)
    said = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert said == result.model.warnings
    assert "nothing to learn from" in said[0]
    assert "too few for a false-alarm rate" in said[-1]


def test_the_holdout_has_no_say():
    load = pd.DataFrame({"load": np.sin(np.arange(200) / 2) + np.arange(200) % 3})
    settings = {"target": "load", "horizon": 2, "holdout": 40, "max_steps": 4, "members": 1}
    settings |= {"cell": "lstm", "hidden": 8, "trials": 2}
    spoiled = load.mul(np.where(load.index < 160, 1, 1000), axis=0)
    first, second = (gatewise.tune("forecast", data, **settings) for data in (load, spoiled))
    assert first.chosen == second.chosen
    assert same_weights(first.model, second.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "soon"}, "such as 90s"),
        ({"vary": {"valid-share": "0.1,0.2"}}, "changes what is scored"),
        ({"vary": {"dropout": "0..2"}}, "--dropout must be"),
        ({"metric": "coverage"}, "--metric must be one of rmse"),
        ({"valid_share": 0}, "nothing is held out"),
        ({"output": "best.toml"}, "names the model"),
    ],
)
def test_slips_are_refused(options, message, runs, fixed):
    with pytest.raises(GatewiseError, match=message):
        gatewise.tune("regress", runs, **fixed, **options)


def test_a_users_own_toml_is_never_overwritten(runs, tmp_path, capsys):
    (config := tmp_path / "best.toml").write_text('target = "y"\n')
    for words in (["--config", config], []):
        assert main(["tune", "regress", runs, *words, "-o", tmp_path / "best.gw"]) == 1
        assert "would be lost" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("losses", "chosen"),
    [
        ({64: 1.0, 128: 0.9, 256: 0.89}, 128),
        ({64: 1.0, 128: 0.99, 32: 1.1}, 64),
        ({64: 1.0, 128: 1.1, 32: 0.9, 16: 0.8, 8: 0.7}, 8),
    ],
)
def test_the_walk_widens_only_while_that_pays(losses, chosen):
    assert walk((64,), losses[64], lambda hidden: losses[hidden[0]]) == (chosen,)


def test_hidden_auto_saves_an_ordinary_model(runs, small, tmp_path, monkeypatch):
    monkeypatch.setattr("gatewise.estimator.sizing.WIDEST", 64)
    monkeypatch.setattr("gatewise.estimator.sizing.NARROWEST", 32)
    settings = small | {"hidden": "auto", "backend": "eager"}
    gatewise.Regressor(**settings).fit(runs, output=tmp_path / "auto.gw")
    plain = [gatewise.Regressor(**settings | {"hidden": width}).fit(runs) for width in (32, 64)]
    better = min(plain, key=lambda model: model.history[0].best_loss)
    assert same_weights(gatewise.load(tmp_path / "auto.gw"), better)
