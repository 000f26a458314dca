"""The text classifier's defaults, and the settings that have no meaning for it."""

from collections.abc import Iterable
from typing import Any

from gatewise.data.text.texts import is_path
from gatewise.errors import GatewiseError
from gatewise.settings.fields import flag
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.tasks.shared.training.words import steps_for

# A longer run than this has more to remember, so its weights decay more slowly.
SHORT_RUN = 400


def refuse(settings: ClassifySettings, names: Iterable[str], purpose: str) -> None:
    """Refuse any of these settings that the user changed."""
    asked, defaults = settings.keywords(), settings.from_keywords().keywords()
    for name in sorted(settings.given.intersection(names)):
        if asked[name] != defaults[name]:
            raise GatewiseError(f"{flag(name)} is for {purpose}.")


def check(settings: ClassifySettings, data: Any, y: Any) -> None:
    names = {*vars(settings.data), *vars(settings.preparation), *vars(settings.signals), "truncate"}
    refuse(settings, names - {"id", "valid_share"}, "sensor data, not for texts. Leave it out")
    if settings.texts.tune_vectors and not settings.texts.vectors:
        raise GatewiseError("--tune-vectors needs --vectors.")
    lines = settings.texts.format == "label-text"
    if y is None and not settings.labels.label and not (lines and is_path(data)):
        raise GatewiseError("name the column of labels with --label, or pass y in Python.")


def planned(settings: ClassifySettings, train: Corpus) -> ClassifySettings:
    if not train.lengths.any():
        raise GatewiseError("every text to train on is empty. Check --text.")
    settings = settings.with_defaults(batch_size=64)
    settings = settings.with_defaults(
        max_steps=steps_for(len(train), settings.training.batch_size, epochs=4),
        blend=True,
        embedding=64,
        hidden=(64,),
        bidirectional=True,
        pool="max",
        dropout=0.3,
    )
    training = settings.training
    # Strong updates would wipe out what pretrained vectors or an earlier model know.
    if (
        settings.texts.vectors
        or settings.run.init_from is not None
        or training.optimizer != "adamw"
    ):
        return settings.with_defaults(token_dropout=0.4, learning_rate=3e-3, average=0.99)
    decay = min(1.0, SHORT_RUN / training.max_steps)
    return settings.with_defaults(
        token_dropout=0.5, learning_rate=1e-2, weight_decay=decay, average=0.98
    )
