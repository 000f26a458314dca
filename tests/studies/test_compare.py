import json
import shutil

import pytest
from scipy.stats import ttest_rel

import gatewise
from gatewise.cli import main
from gatewise.errors import GatewiseError
from gatewise.estimator.report import usual_sign
from gatewise.studies import comparing
from gatewise.studies.comparison import Comparison
from gatewise.studies.isolation import CAN_FORK
from gatewise.studies.measuring import Measurement
from gatewise.studies.noise import difference
from gatewise.studies.variants import Variant, variants_of

CELLS = """
import os, signal, torch

class Crashes(torch.nn.GRUCell):
    def __init__(self, *sizes):
        os.kill(os.getpid(), signal.SIGKILL)

class Raises(torch.nn.GRUCell):
    def __init__(self, *sizes):
        raise KeyError("<b>slip</b>")

class Hoards(torch.nn.GRUCell):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        torch.ones(50_000_000)
"""


def ranked(metric="mae", settings=None, **scores):
    def run(score):
        return Measurement(
            "Validation", {metric: score}, {}, {metric: usual_sign(metric)}, 10, 5, 1.0, 0.001
        )

    entries = [
        Variant(name, (settings or {}).get(name, {}), dict(enumerate(map(run, values))))
        for name, values in scores.items()
    ]
    return Comparison("Title", "forecast", entries, tuple(entries[0].runs), None)


@pytest.mark.skipif(not CAN_FORK, reason="runs have processes of their own only on Linux")
def test_a_crash_or_an_error_loses_only_that_variant(runs, flags, tmp_path, capsys):
    (cells := tmp_path / "cells.py").write_text(CELLS)
    models = f"{cells}:Crashes,{cells}:Hoards,{cells}:Raises,gru"
    page = tmp_path / "page.html"
    words = ["compare", "regress", runs, *flags, "--models", models, "--seeds", 1, "-o", page]
    assert main([*words, "--json"]) == 0

    found = {each["name"]: each for each in json.loads(capsys.readouterr().out)["variants"]}
    assert "killed" in found["cells.py:Crashes"]["failure"]
    assert "KeyError" in found["cells.py:Raises"]["failure"]
    assert found["training mean"]["mean"] > 0
    # The later run's peak is its own, not the highest so far.
    assert found["cells.py:Hoards"]["peak_memory"] > found["gru"]["peak_memory"] + 50e6
    assert "&lt;b&gt;slip" in page.read_text(encoding="utf-8")


def test_variants_share_splits_and_score_as_train_does(runs, small):
    result = gatewise.compare(
        "regress", runs, models=["lstm", "linear"], seeds=2, isolate=False, seed=5, **small
    )
    lstm, linear = result.variants
    assert lstm.runs[5].baselines == linear.runs[5].baselines != linear.runs[6].baselines
    alone = gatewise.Regressor(seed=6, **small).fit(runs)
    assert lstm.runs[6].metrics["rmse"] == alone.report["rmse"]
    assert set(result.table().index) == {"lstm", "linear", "linear model", "training mean"}
    assert all(word in str(result) for word in ("±", "parameters", "training", "latency"))


def test_an_interrupted_comparison_resumes(runs, small, tmp_path, monkeypatch):
    data, trained, measure = shutil.copy(runs, tmp_path), [], comparing.measure

    def counting(task, data, y, settings):
        trained.append((settings["dropout"], settings["seed"]))
        if len(trained) == 3:
            raise KeyboardInterrupt
        return measure(task, data, y, settings)

    def compare(seeds=2):
        options = {"vary": {"dropout": [0, 0.5]}, "output": tmp_path / "page.html"}
        return gatewise.compare("regress", data, seeds=seeds, isolate=False, **options, **small)

    monkeypatch.setattr(comparing, "measure", counting)
    with pytest.raises(KeyboardInterrupt):
        compare()
    assert compare().to_dict() == compare().to_dict()
    assert trained == [(0, 0), (0.5, 0), (0, 1), (0, 1), (0.5, 1)]

    with open(data, "a") as file:
        file.write("99,1.0,1.0\n")
    compare(seeds=1)
    assert trained[5:] == [(0, 0), (0.5, 0)]


def test_a_fault_in_the_data_is_one_plain_error(runs, small):
    with pytest.raises(GatewiseError, match=r'^[^\n]*"nope"[^\n]*$'):
        gatewise.compare("regress", runs, isolate=False, **small | {"target": "nope"})


def test_every_combination_is_a_variant():
    vary = {"hidden": '8,"16,8"', "forget-bias": "default,2"}
    variants = variants_of("forecast", {}, "GRU,seasonal naive", vary)
    assert [each.name for each in variants][1:3] == [
        "gru hidden=8 forget-bias=2",
        "gru hidden=16,8 forget-bias=default",
    ]
    assert variants[3].settings == {
        "cell": "gru",
        "hidden": "16,8",
        "cell_options": {"forget_bias": 2},
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "hiden=8,16"], 'Did you mean "hidden"'),
        (["--vary", "hidden"], "takes NAME=A,B"),
        (["--vary", "hidden="], "has no values"),
        (["--vary", "dropout=0,2"], "--dropout must be"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "max-steps=" + ",".join(map(str, range(1, 300)))], "the limit is 200"),
        (["--models", "transfomer"], 'Did you mean "transformer"'),
        (["--seeds", "0"], "--seeds must be"),
        (["-o", "model.gw"], "Name a .html file"),
    ],
)
def test_slips_are_refused_before_any_training(words, message, runs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["compare", "regress", runs, "--target", "y", "--id", "run", *words]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_margin_is_a_paired_t_interval():
    ours, theirs = [3.0, 4.5, 5.1], [2.0, 4.0, 4.0]
    gap, interval = difference(ours, theirs, 1), ttest_rel(ours, theirs).confidence_interval()
    assert (gap.worse_by - gap.margin, gap.worse_by + gap.margin) == pytest.approx(interval)


def test_a_difference_within_the_noise_is_called_that():
    result = ranked(far=[20, 21, 22], near=[10.4, 11.1, 11.9], best=[10, 11.3, 11.8])
    verdicts = [(each.name, each.verdict) for each in result.standings]
    assert verdicts == [("best", "best"), ("near", "within noise"), ("far", "worse")]
    assert "lead over near is within the noise" in result.conclusion


def test_one_more_right_answer_each_time_is_no_proof():
    result = ranked("accuracy", low=[0.80, 0.90, 0.86], high=[0.82, 0.92, 0.88])
    assert [each.verdict for each in result.standings] == ["best", "within noise"]
    assert result.best.name == "high"


def test_no_claim_is_made_from_one_seed_or_across_horizons():
    assert "one seed cannot tell" in ranked(a=[1], b=[2]).conclusion
    result = ranked(settings={"a": {"horizon": 1}, "b": {"horizon": 9}}, a=[1, 1.1], b=[9, 9.2])
    assert result.conclusion == "No ranking: --horizon changes what is scored."
