"""A report must not read worse, or better, than its figures."""

import numpy as np
import pandas as pd
import pytest

from gatewise.estimator.doubts import on_new_kinds
from gatewise.estimator.report import Report
from gatewise.estimator.verdict import HAS_SKILL, UNCLEAR, verdict


def scored(accuracy, start):
    baselines = {"commonest class": {"accuracy": 0.5}, "linear model": {"accuracy": 0.92}}
    notes = [f"{start}: so it is."]
    return Report("", {"accuracy": accuracy}, baselines, {}, notes, True, margin=0.1)


@pytest.mark.parametrize(("apart", "in_doubt"), [(0.98, False), (0.55, True)])
def test_a_score_that_holds_on_new_kinds_is_not_in_doubt(apart, in_doubt):
    assert on_new_kinds(scored(apart, UNCLEAR), scored(0.98, HAS_SKILL)).in_doubt == in_doubt


def test_an_unclear_gain_over_a_good_fit_says_so():
    fit, ours = np.full(8, 0.1), np.tile([0.01, 0.15], 4)
    line = verdict("MAE", ours, {"mean": np.ones(8), "fit": fit}, np.arange(8), "fit")
    assert line.startswith("No clear skill beyond a simple fit:")


def test_a_small_error_is_not_rounded_to_none():
    line = verdict("MAE", np.full(8, 0.001), {"mean": np.ones(8)}, np.arange(8), "fit")
    assert "is over 99% below" in line


def test_the_whole_files_tables_do_not_stand_under_the_unlearned_scores():
    tables, unseen = {"by_class": pd.DataFrame({"n": [1]})}, Report("Not learned", {"mae": 2.0})
    text = repr(Report("All", {"mae": 1.0}, tables=tables, unseen=unseen))
    assert text.index("All") < text.index("By class") < text.index("Not learned")
