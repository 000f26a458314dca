"""The generator's defaults, chosen from the size of the text."""

from dataclasses import replace

from gatewise.tasks.generate.settings import GenerateSettings

FEWEST_STEPS = 300


def planned(settings: GenerateSettings, tokens: int) -> GenerateSettings:
    by_word = settings.data.unit == "word"
    large = tokens > 100_000
    settings = settings.with_defaults(
        truncate=min(32 if by_word else 64, tokens // 2),
        batch_size=32 if large else 16,
        min_count=2 if by_word and tokens > 1000 else 1,
    )
    in_step = settings.training.batch_size * (settings.training.truncate or 1)
    epochs, most_tokens = (6, 2_000_000) if by_word else (10, 10_000_000)
    depth = 2 if large and not by_word else 1
    return _with_short_memory(settings).with_defaults(
        embedding=128 if by_word else 64,
        hidden=(256 if large else 128,) * depth,
        dropout=0.3 if by_word else 0.15,
        max_steps=max(min(tokens * epochs, most_tokens) // in_step, FEWEST_STEPS),
        learning_rate=6e-3,
        weight_decay=0.2,
        average=0.995,
    )


def _with_short_memory(settings: GenerateSettings) -> GenerateSettings:
    """The next token depends most on the last few, so the forget gate starts half open."""
    model = settings.model
    if model.cell != "lstm":
        return settings
    options = {"forget_bias": 0.0, **model.cell_options}
    return replace(settings, model=replace(model, cell_options=options))
