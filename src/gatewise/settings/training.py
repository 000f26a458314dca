"""Settings of the training loop, and of one run of it."""

from dataclasses import dataclass
from typing import Any, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting

LARGEST_BATCH = 1_000_000


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """How the weights are fitted. Budgets count steps, so a run repeats on any machine."""

    seed: int = setting(
        0, "The same seed and thread count give the same model.", at_least=0, below=2**32
    )
    max_steps: int = setting(1000, "Updates to train for.", Trait.BASIC, Trait.ADAPTIVE, at_least=1)
    batch_size: int = setting(
        64, "Examples in each update.", Trait.ADAPTIVE, at_least=1, at_most=LARGEST_BATCH
    )
    optimizer: Literal["adamw", "adam", "sgd"] = setting("adamw", "The update rule.")
    learning_rate: float = setting(3e-3, "The peak learning rate.", Trait.ADAPTIVE, above=0)
    weight_decay: float = setting(
        0.01, "Pulls weight matrices, not biases, towards zero.", Trait.ADAPTIVE, at_least=0
    )
    momentum: float = setting(0.9, "SGD's momentum, or Adam's first beta.", at_least=0, below=1)
    schedule: Literal["one-cycle", "cosine", "step", "plateau", "constant"] = setting(
        "one-cycle", "How the learning rate changes."
    )
    clip: float = setting(1.0, "The largest gradient norm; 0 for no limit.", at_least=0)
    clip_mode: Literal["global", "layer", "quantile"] = setting(
        "global", "Clip the whole gradient, each layer's, or at a quantile of recent norms."
    )
    clip_quantile: float = setting(0.9, "The quantile for that clip mode.", above=0, at_most=1)
    patience: int = setting(
        10,
        "Stop after this many validations with no gain; 0 never stops early.",
        Trait.ADAPTIVE,
        at_least=0,
    )
    valid_every: int | None = setting(
        None, "Steps between validations; by default, a twentieth of the run.", at_least=1
    )
    average: float = setting(
        0.0,
        "Keep a moving average of the weights with this decay, such as 0.99; 0 for none.",
        Trait.ADAPTIVE,
        at_least=0,
        below=1,
    )
    curriculum: tuple[int, ...] = setting(
        (), "Train on these lengths first, such as 128,256,512, then on whole ones.", at_least=1
    )
    truncate: int | None = setting(
        None, "Backpropagate through this many steps at a time, carrying the state.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if list(self.curriculum) != sorted(self.curriculum):
            raise GatewiseError("--curriculum lists lengths from short to long, as in 128,256,512.")

    @property
    def validation_interval(self) -> int:
        return self.valid_every or max(self.max_steps // 20, min(self.max_steps, 10))

    def length_at(self, step: int) -> int | None:
        """The curriculum's length at a step, or None for whole sequences. Stages are equal."""
        stages = (*self.curriculum, None)
        return stages[min(step * len(stages) // self.max_steps, len(stages) - 1)]


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """What belongs to one run and not to the model, and so stays out of the model file."""

    valid: Any = setting(
        None,
        "Validate on this data, not on a part of the training data.",
        Trait.CHANGES_SCORE,
        Trait.NAMES_FILE,
        metavar="FILE",
    )
    init_from: Any = setting(
        None,
        "Go on from this trained model's weights, columns and scaling.",
        Trait.NAMES_FILE,
        metavar="MODEL",
    )
    resume: bool = setting(
        False, "Continue a run that was killed, to the same result.", Trait.BOOKKEEPING
    )
    tensorboard: Any = setting(
        None,
        "Write losses, gradient norms and gate statistics here.",
        Trait.BOOKKEEPING,
        metavar="DIR",
    )
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where to train.", Trait.MACHINE_SPECIFIC
    )

    @property
    def valid_data_and_y(self) -> tuple[Any, Any]:
        """In Python, `valid` may be that pair already."""
        return self.valid if isinstance(self.valid, tuple) else (self.valid, None)
