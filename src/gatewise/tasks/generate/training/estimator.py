"""The generator: training with a carried state, scoring and sampling."""

import math
from dataclasses import asdict, replace
from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor, nn

from gatewise.arrays import Flags, Floats, Ints
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.model import CPU
from gatewise.estimator.report import Report, Scorer, with_warnings
from gatewise.notes import note
from gatewise.scan.random_state import seeded
from gatewise.tasks.generate.pipeline import START, GeneratePipeline
from gatewise.tasks.generate.settings import GenerateSettings
from gatewise.tasks.generate.training import passages
from gatewise.tasks.generate.training.network import LanguageModel
from gatewise.tasks.generate.training.plan import planned
from gatewise.tasks.shared.text.vocabulary import UNKNOWN, Corpus, Vocabulary
from gatewise.train import Batch
from gatewise.wording import counted

SHORTEST_TEXT = 20


class Generator(Estimator[GenerateSettings, GeneratePipeline]):
    """Learns to continue a text. It takes `train generate`'s settings.

    A string given as data is a path. Pass texts in a list.

    Example:
        model = Generator().fit("plays.txt")
        model.sample("ROMEO:", length=200, seed=1)
    """

    task: ClassVar[str] = "generate"

    def sample(self, prompt: str = "", **settings: Any) -> str:
        """The prompt and its continuation. Takes `length`, `temperature`, `top_k` and `seed`."""
        return prompt + "".join(self.pipeline.sample(self.runner, prompt, **settings))

    def describe(self, batch: Batch, context: Context) -> Context:
        names = self.pipeline.names
        tokens = [[names[number] for number in row] for row in batch.inputs["tokens"].tolist()]
        return replace(context, argument="tokens", tokens=tokens)

    @with_warnings
    def evaluate(self, data: Any, **reading: Any) -> Report:
        """The loss in nats a token, beside that of the tokens' frequencies alone."""
        name, corpus = self._read(data, **reading)
        learned = passages.learned(corpus, self.pipeline.unit, self.seen)
        return self._evaluation_report(self._scorer(corpus), name, learned)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        losses = nn.functional.cross_entropy(
            output.flatten(0, 1), target.flatten(), reduction="none"
        )
        return losses.view_as(target)

    def batch(self, data: Any, rows: int = 32, **reading: Any) -> Batch:
        corpus = self._read(data, **reading)[1]
        span = min(self.settings.training.truncate or 1, len(corpus.codes) - 1)
        return passages.batches(corpus, rows, span)(0)

    def build_network(self, stack: MakeStack) -> nn.Module:
        return LanguageModel(self.pipeline.vocabulary.size, self.settings.model, stack)

    def _fit(self, data: Any, y: Any) -> None:
        if y is not None:
            raise GatewiseError("a Generator learns from the text alone. Leave y out.")
        asked, source = self.settings.data, self.settings.run.valid
        self.pipeline = GeneratePipeline(unit=asked.unit, column=asked.text)
        name, text = self.pipeline.read(data, **asdict(self.settings.reading))
        whole = Corpus.of([self.pipeline.split(text)])
        if (size := len(whole.codes) - 1) < SHORTEST_TEXT:
            raise GatewiseError(
                f"{name} holds {counted(size, asked.unit)}. Training needs {SHORTEST_TEXT} or more."
            )
        share = asked.valid_share if source is None and self.seen.complete else 0
        self.settings = planned(self.settings, size)
        self._fit_vocabulary(passages.split(whole, share)[0])
        known = len(self.pipeline.vocabulary.tokens)
        note(f"{name}: {counted(size, asked.unit)}, with a vocabulary of {known:,}.")
        whole = self.pipeline.numbered(whole)
        train, valid = passages.split(whole, share)
        if source is not None:
            valid = self._read(source, **asdict(self.settings.reading))[1]
        inherited, self.seen = self.seen, passages.remembering(train, asked.unit, self.seen)
        new = np.zeros(0, bool)
        if valid is not None:
            new = passages.unlearned(valid, asked.unit, self.seen)
        if not new.any():
            if train is not whole:
                self.seen = passages.remembering(whole, asked.unit, inherited)
            train, valid = whole, None
        elif not new.all():
            note(
                f"Left {counted((~new).sum(), asked.unit)} out of validation, as the model learns "
                "the same passages."
            )

        # Choosing a device may run the network, which takes a memory of this size.
        with seeded(0, CPU):
            memory_size = cast(LanguageModel, self.untrained_network()).state_layout.width
        self.pipeline = replace(self.pipeline, memory_size=memory_size)
        self.network = self._new_network()
        training = self.settings.training
        batches = passages.batches(train, training.batch_size, training.truncate or 1)
        if valid is None:
            self._warn_unscored()
            self._train(batches)
            return
        every_token = np.ones(new.sum(), bool)
        self._train(batches, lambda _: self._scorer(valid, new)("", every_token)["loss"])
        halves = np.arange(new.sum()) * 2 // new.sum()
        self.report = self._validation_report(self._scorer(valid, new), halves)

    def _fit_vocabulary(self, train: Corpus) -> None:
        if self.parent:
            self.pipeline = replace(self.parent.pipeline, column=self.settings.data.text)
            return
        seen, asked = train.counts(), self.settings.data
        vocabulary = Vocabulary.fit(seen, asked.min_count, asked.vocabulary)
        if START not in vocabulary.tokens:
            vocabulary = Vocabulary((*vocabulary.tokens, START))
        counts = np.bincount(vocabulary.numbers(seen), list(seen.values()), vocabulary.size)
        self.pipeline = replace(
            self.pipeline, vocabulary=vocabulary, counts=tuple(map(int, counts))
        )

    def _read(self, data: Any, **reading: Any) -> tuple[str, Corpus]:
        name, text = self.pipeline.read(data, **reading)
        if not text:
            raise GatewiseError(f"{name} holds no text.")
        return name, self.pipeline.encode([text])

    def _scorer(self, corpus: Corpus, among: Flags | slice = slice(None)) -> Scorer:
        """Scores any of the predicted tokens, or of those that `among` flags."""
        losses, best, _ = self.pipeline.scores(corpus, self.runner)
        positions = replace(corpus, lengths=corpus.lengths - 1).all_positions()[among]

        def score(title: str, chosen: Flags) -> Report:
            at = positions[chosen]
            return self._report(title, corpus.codes[at + 1], losses[at], best[at])

        return score

    def _report(self, title: str, actual: Ints, losses: Floats, best: Ints) -> Report:
        unit = self.pipeline.unit
        shares = np.add(self.pipeline.counts, 1) / np.sum(np.add(self.pipeline.counts, 1))
        baseline = _metrics(-np.log(shares[actual]), actual == shares[UNKNOWN + 1 :].argmax() + 1)
        notes = [f"The loss is in nats a {unit}."]
        if unknown := np.count_nonzero(actual == UNKNOWN):
            notes.append(f'{counted(unknown, unit)} outside the vocabulary scored as "unknown".')
        return Report(
            f"{title}: {counted(len(actual), unit)}",
            _metrics(losses, best == actual),
            {"frequencies": baseline},
            notes=notes,
        )


def _metrics(losses: Floats, hits: Any) -> dict[str, float]:
    loss = float(losses.mean())
    perplexity = float(np.exp(loss))
    return {
        "loss": loss,
        "bits": loss / math.log(2),
        "perplexity": perplexity,
        "accuracy": float(hits.mean()),
    }
