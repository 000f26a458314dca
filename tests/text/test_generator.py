import json

import numpy as np
import pandas as pd
import pytest
import torch

import gatewise
from gatewise import GatewiseError, Generator
from gatewise.tasks.generate import pipeline as generate
from gatewise.tasks.generate.training import passages as streams
from gatewise.tasks.shared.text.vocabulary import Corpus

LINE = "the cat sat, and then the dog ran.\n"


class LearnedStart(torch.nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.cell = torch.nn.GRUCell(input_size, hidden_size)
        self.start = torch.nn.Parameter(torch.ones(hidden_size))

    def forward(self, x, state=None):
        return self.cell(x, self.start.expand(len(x), -1) if state is None else state)


def test_it_learns_what_needs_a_memory(generator):
    assert generator.sample("the cat", length=63, temperature=0) == LINE * 2
    report = generator.evaluate(["and then the dog ran.\nthe cat sat, and then the dog ran."])
    assert report["loss"] < 0.6 < 2 < report.baselines["frequencies"]["loss"]


def test_rows_go_on_where_they_stopped():
    batches = streams.batches(Corpus.of([map(str, range(1000))]), rows=4, span=10)
    first, second = batches(0), batches(1)
    assert (first.continues, second.continues) == (False, True)
    assert (first.target == first.inputs["tokens"] + 1).all()
    assert (second.inputs["tokens"][:, 0] == first.target[:, -1]).all()


def test_validation_passages_are_not_trained_on():
    train, valid = streams.split(Corpus.of([map(str, range(10_000))]), 0.1)
    assert valid.lengths.sum() == 1000
    assert sorted([*train.all_positions(), *valid.all_positions()]) == list(range(10_000))


def test_sampling_reads_each_token_once(generator):
    steps = []

    def counting(inputs):
        steps.append(inputs["tokens"].shape)
        return generator.runner(inputs)

    generator.with_runner(counting).sample("the", length=20)
    assert steps == [(1, 4), *[(1, 1)] * 19]


@pytest.mark.parametrize("cell", ["lstm", LearnedStart])
def test_the_carried_memory_equals_the_whole(cell, verse, tiny):
    model = Generator(**tiny | {"max_steps": 2}, cell=cell).fit(verse)
    tokens, memory = model.pipeline.encode([LINE[:9]]).codes[None], None
    with torch.no_grad():
        whole = model.network(torch.tensor(tokens).long())[0].numpy()
    for step in range(10):
        logits, memory = model.pipeline.advance(tokens[:, [step]], model.runner, memory)
        np.testing.assert_allclose(logits[:, 0], whole[:, step], atol=1e-4)


def test_the_loss_in_passages_is_that_of_one_reading(generator, monkeypatch):
    text = LINE * 3 + "the dog sat\n" + LINE * 3
    tokens = torch.tensor(generator.pipeline.encode([text]).codes).long()[None]
    with torch.no_grad():
        plain = generator.loss(generator.network(tokens[:, :-1])[0], tokens[:, 1:]).mean().item()
    assert generator.evaluate([text])["loss"] == pytest.approx(plain, abs=1e-5)
    monkeypatch.setattr(generate, "PASSAGE", 50)
    monkeypatch.setattr(generate, "RUN_UP", 50)
    assert generator.evaluate([text])["loss"] == pytest.approx(plain, abs=2e-3)


def test_seed_temperature_and_top_k(generator):
    def sample(**options):
        return generator.sample("the", length=40, **options)

    assert sample(seed=1, temperature=5) == sample(seed=1, temperature=5)
    assert sample(seed=1, temperature=5) != sample(seed=2, temperature=5)
    assert sample(top_k=1, temperature=5) == sample(temperature=0) == sample(temperature=1e-300)
    assert set(sample(top_k=999, temperature=1e9)) <= set(LINE)


def test_an_unknown_character_in_the_prompt_is_named(generator, caplog):
    assert len(generator.sample("thé", length=5)) == 8
    assert 'does not know "é"' in caplog.text


def test_predict_scores_each_line(generator):
    table = generator.predict(["the cat s", "", "nar god eht"])
    assert table["prediction"][:2].tolist() == ["a", "t"]
    assert table["loss"][0] == pytest.approx(generator.evaluate(["the cat s"])["loss"], abs=1e-5)
    assert np.isnan(table["loss"][1])
    assert table["loss"][2] > 5 * table["loss"][0]


def test_by_word_on_the_command_line(verse, run, tmp_path):
    model = tmp_path / "m.gw"
    small = ["--hidden", 16, "--embedding", 16, "--max-steps", 60, "--learning-rate", 0.03]
    run("train", "generate", verse, "--unit", "word", *small, "-o", model)
    options = ["--prompt", "the cat sat", "--length", 10, "--top-k", 1, "--seed", 1]
    assert run("sample", model, *options) == (LINE + "the cat\n", "")
    assert json.loads(run("evaluate", model, verse, "--json").out)["metrics"]["perplexity"] < 1.5
    assert "--temperature must be" in run("sample", model, "--temperature=-1", code=1).err


def test_only_a_generator_samples(tagger, run, tmp_path):
    tagger.save(tmp_path / "m.gw")
    assert "is a tag model" in run("sample", tmp_path / "m.gw", code=1).err


def test_a_column_of_texts_and_init_from(generator, tmp_path):
    pd.DataFrame({"line": [LINE.strip()] * 20}).to_csv(tmp_path / "a.csv", index=False)
    Generator(init_from=generator, text="line", max_steps=1, learning_rate=1e-5).fit(
        tmp_path / "a.csv", output=tmp_path / "m.gw"
    )
    assert gatewise.load(tmp_path / "m.gw").evaluate(tmp_path / "a.csv")["loss"] < 0.3


def test_too_little_text_is_refused():
    with pytest.raises(GatewiseError, match="holds 2 characters"):
        Generator().fit(["hi"])
