"""Refuse an input that merely restates the answer. A model would learn nothing else."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gatewise.data import Table
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.recordings import Recordings

# No sensor follows an answer this closely; a copy of it in other units, or rounded, does.
RESTATING_CORRELATION = 0.9999
FEWEST_CASES = 8
CASES_FOR_EACH_VALUE = 4
MOST_STEPS_RANKED = 50_000
ENDS_OF_A_WIDE_TABLE = 3


def refuse_leaks(
    columns: SensorColumns, recordings: Recordings, answers: pd.Series, trusted: Sequence[str]
) -> None:
    """Check each input column of a table against `answers`, which has a value for each step."""
    table = recordings.table
    if table is None:
        return
    candidates, owners = recordings.inputs, recordings.owners
    if columns.layout == "wide":
        outer = _outer_columns(table, columns).iloc[recordings.rows[recordings.starts]]
        candidates, owners = outer.reset_index(drop=True), np.arange(len(recordings))
        answers = answers.iloc[recordings.starts].reset_index(drop=True)
    known = answers.notna().to_numpy()
    codes = pd.factorize(answers[known])[0]
    # Neighbouring steps with one answer are one piece of evidence, not many.
    cases = int(np.count_nonzero(np.diff(codes) | np.diff(owners[known]))) + 1
    if cases > len(pd.unique(owners[known])):
        # A column that switches at the very steps where the answer does is no coincidence.
        cases = max(cases, FEWEST_CASES)
    if cases < FEWEST_CASES or codes.max() == 0:
        return
    waived = {table.find(name) for name in trusted}
    for name, values in candidates.items():
        if name in waived:
            continue
        if _maps_onto(values[known], codes, cases) or _follows(values[known], answers[known]):
            what = "label" if columns.labelled else "target"
            typed = shlex.quote(name)
            raise GatewiseError(
                f'{table.name}, column "{name}": it restates the {what}, so the model would learn '
                f"nothing else. Leave it out with --exclude {typed}. If it is a measurement that "
                f"you will have when predicting, keep it with --trust {typed}."
            )


def _outer_columns(table: Table, columns: SensorColumns) -> pd.DataFrame:
    """In a wide table, a copy of the answer would stand before the steps or after them."""
    skipped = set(columns.skipped)
    names = [name for name in table.columns if name not in skipped]
    outer = names[:ENDS_OF_A_WIDE_TABLE] + names[-ENDS_OF_A_WIDE_TABLE:]
    numeric = [name for name in dict.fromkeys(outer) if table.kind(name) == "number"]
    # The reader has already screened these columns for placeholders, together with the rest.
    unscreened = replace(
        table, reading=replace(table.reading, missing=(*table.reading.missing, "none"))
    )
    return pd.DataFrame(unscreened.matrix(numeric), columns=numeric)


def _maps_onto(values: pd.Series, codes: np.ndarray, cases: int) -> bool:
    """Whether each value, a blank included, goes with one answer, and too often for chance."""
    own, distinct = pd.factorize(values, use_na_sentinel=False)
    one_for_one = len(distinct) == codes.max() + 1 <= cases / 2
    if len(distinct) * CASES_FOR_EACH_VALUE > cases and not one_for_one:
        return False
    answer_of = np.empty(len(distinct), dtype=codes.dtype)
    answer_of[own] = codes
    return bool((answer_of[own] == codes).all())


def _follows(values: pd.Series, answers: pd.Series) -> bool:
    """Whether the values rise and fall with the answers, all but exactly."""
    if values.dtype.kind != "f":
        return False
    numbers = answers.cat.codes if isinstance(answers.dtype, pd.CategoricalDtype) else answers
    pair = pd.DataFrame({"input": values, "answer": numbers})
    pair = pair.iloc[:: -(-len(pair) // MOST_STEPS_RANKED)].dropna()
    # A few numbers may fall in the same order by chance.
    ranked = pair["answer"].nunique() >= 2 * FEWEST_CASES
    methods = ("pearson", "spearman") if ranked else ("pearson",)
    return len(pair) >= FEWEST_CASES and any(
        abs(pair.corr(method).to_numpy()[0, 1]) > RESTATING_CORRELATION for method in methods
    )
