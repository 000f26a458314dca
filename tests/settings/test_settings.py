from dataclasses import fields

import numpy as np
import pytest

from gatewise import GatewiseError
from gatewise.registry import TASKS, settings_of
from gatewise.settings import TrainSettings, read_config, to_toml
from gatewise.tasks.classify.settings import ClassifySettings


@pytest.mark.parametrize("task", TASKS)
def test_no_two_groups_share_a_name(task):
    names = [f.name for group in settings_of(task).groups().values() for f in fields(group)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("hidden", "64, 32", (64, 32)),
        ("hidden", np.int64(8), (8,)),
        ("max_steps", "1e3", 1000),
        ("id", 1, ("1",)),
        ("id", '"a,b",c', ("a,b", "c")),
        ("id", ["a,b"], ("a,b",)),
        ("optimizer", "AdamW", "adamw"),
        ("per_step", "False", False),
        ("cell_options", "clip=2.5,init=xavier,x=True", {"clip": 2.5, "init": "xavier", "x": True}),
        ("class_weight", {1: 10}, {"1": 10.0}),
        ("class_weight", "balanced", "balanced"),
    ],
)
def test_values_are_converted(name, given, expected):
    assert ClassifySettings.from_keywords(**{name: given}).keywords()[name] == expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rat": 1}, 'Did you mean "learning_rate"'),
        ({"max_steps": 2.5}, "--max-steps must be a whole number, not 2.5"),
        ({"max_steps": True}, "whole number"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"dropout": 1}, "at least 0 and below 1, not 1"),
        ({"hidden": "64,0"}, "at least 1"),
        ({"hidden": ""}, "widths"),
        ({"schedule": "linear"}, '"cosine"'),
        ({"cell_options": "bias"}, "NAME=VALUE"),
        ({"curriculum": "256,128"}, "short to long"),
        ({"log": True}, "not a setting of this task"),
    ],
)
def test_bad_settings_are_named(keywords, message):
    with pytest.raises(GatewiseError, match=message):
        ClassifySettings.from_keywords(**keywords)


def test_a_default_from_the_data_never_replaces_what_the_user_gave():
    settings = ClassifySettings.from_keywords(hidden=64).with_defaults(hidden=8, max_steps=7)
    assert (settings.model.hidden, settings.training.max_steps) == ((64,), 7)


def test_the_curriculum_ends_on_whole_sequences():
    settings = TrainSettings(max_steps=8, curriculum=(128, 256, 512))
    assert [settings.length_at(step) for step in range(0, 8, 2)] == [128, 256, 512, None]


def test_toml_round_trips(tmp_path):
    keywords = ClassifySettings.from_keywords(
        label='状态 "x"', id=["a,b"], cell_options={"clip": 3}, learning_rate=1e-5
    ).keywords()
    path = tmp_path / "run.toml"
    path.write_text(to_toml(keywords), encoding="utf-8")
    assert (
        ClassifySettings.from_keywords(**read_config(path, ClassifySettings)).keywords() == keywords
    )


def test_toml_takes_groups_hyphens_and_a_bom(tmp_path):
    path = tmp_path / "run.toml"
    path.write_text('label = "y"\n[training]\nmax-steps = 5\n', encoding="utf-8-sig")
    assert read_config(path, ClassifySettings) == {"label": "y", "max_steps": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hiden = 3", 'run.toml: "hiden" is not a setting.*"hidden"'),
        ("label = y", "not valid TOML.*line 1"),
        ("max-steps = 1\nmax_steps = 2", "twice"),
    ],
)
def test_bad_toml_is_named(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(GatewiseError, match=message):
        read_config(tmp_path / "run.toml", ClassifySettings)
