"""One pass forward and back through a model's twin, with all that it showed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.doctor.instrument import instrument
from gatewise.doctor.nested import float_tensors, map_tensors
from gatewise.doctor.probe import INSIDE_A_SCAN, OUTPUT, LayerPass, Probe
from gatewise.doctor.trials import Trials
from gatewise.doctor.twin import same_random_state, use_batch_statistics
from gatewise.errors import GatewiseError
from gatewise.nn import final_output
from gatewise.scan import intercept

OutputLoss = Callable[[Any], Tensor]
# For each track, the norm of the gradient at h, and at c if it has one, as (time, batch).
Gradients = list[dict[str, Tensor]]

FEWEST_TO_SHUFFLE, SHUFFLES = 8, 3
# Each branch that the loss leaves out costs another pass back.
MOST_BRANCHES = 8


@dataclass
class Exam:
    """What the pass showed.

    Attributes:
        tracks: One for each recurrent layer and direction. A loop over plain layers has none.
        output: The first tensor that the model returned.
        gradients: Of the loss, or without one, of the output at the last step.
        memory: The same, but always from the last step, and for layers that the loss leaves out.
        input_gradients: For the inputs that the gradient reached.
        top_gradient: At the outputs of the last forward track, from whatever reads them.
        skill: How much lower the loss is than with the outputs given to the wrong examples.
        first_width: The number of features that the first linear or convolutional layer took.
        head_peak: The largest output of the last such layer.
        bad_output: The first module whose output was not finite, with that output and the number
            of tracks begun by then.
        bad_gradients: The modules at whose outputs a gradient arrived that was not finite, in turn.
    """

    model: nn.Module
    trials: Trials
    loss_of: OutputLoss | None
    tracks: list[LayerPass] = field(default_factory=list)
    output: Tensor | None = None
    loss: float | None = None
    skill: float | None = None
    gradients: Gradients = field(default_factory=list)
    memory: Gradients = field(default_factory=list)
    input_gradients: dict[str, Tensor] = field(default_factory=dict)
    weight_gradients: dict[str, Tensor] = field(default_factory=dict)
    output_gradient: Tensor | None = None
    top_gradient: Tensor | None = None
    first_width: int | None = None
    head_peak: Tensor | None = None
    bad_output: tuple[str, Tensor, int] | None = None
    bad_gradients: list[str] = field(default_factory=list)


@contextmanager
def examining() -> Iterator[None]:
    """Gradients work whatever the caller's mode, and the caller's random state is kept."""
    with same_random_state(), torch.inference_mode(False), torch.enable_grad():
        yield


@examining()
def examine(model: nn.Module, inputs: Any, loss: OutputLoss | None) -> Exam:
    """Run a twin of the model. The model and the inputs are left as they were."""
    trials = Trials(model, inputs)
    exam = Exam(trials.twin(), trials, loss)
    probe = Probe(exam.model)
    instrument(exam.model)
    use_batch_statistics(exam.model)
    for name, module in exam.model.named_modules():
        module.register_forward_hook(partial(_note_module, exam, probe, name))
    leaves = {
        name: tensor.clone().requires_grad_()
        for name, tensor in trials.tensors.items()
        if tensor.is_floating_point()
    }
    with intercept(probe.run):
        result = trials.call(exam.model, leaves)
        exam.tracks = [track for track in probe.tracks if track.lengths.any()]
        # Under torch's checkpointing, the backward pass runs the layers again.
        probe.recording = False
        _backward_pass(exam, result, leaves)
    return exam


def is_finite(tensor: Tensor) -> bool:
    # A sum is one quick pass, and finite nearly whenever its terms are.
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def has_steps(output: Tensor, steps: int, lengths: Tensor) -> bool:
    """Whether an output has a value for each step of sequences of these lengths."""
    is_packed = output.shape[:1] == (int(lengths.sum()),)
    return steps > 1 and (is_packed or by_step(output, steps, len(lengths), True) is not None)


def by_step(output: Tensor, steps: int, rows: int, time_first: bool) -> Tensor | None:
    """An output as (time, batch, n), if it has steps. `time_first` is for where either fits."""
    orders = [(steps, rows), (rows, steps)][:: 1 if time_first else -1]
    layouts = [output, output.movedim(-1, 1)] if output.dim() > 2 else [output]
    for layout, order in product(layouts, orders):
        if layout.shape[:2] == order or layout.shape[:1] == (steps * rows,):
            is_time_first = time_first if steps == rows else order[0] == steps
            arranged = layout.reshape(*order, -1)
            return arranged if is_time_first else arranged.transpose(0, 1)
    return None


def projection(values: Tensor) -> Tensor:
    """Along a random direction. A plain sum has no gradient after a softmax or a layer norm."""
    direction = torch.randn(values.shape, generator=torch.Generator().manual_seed(0))
    return (values * direction.to(values)).sum() / math.sqrt(values.numel())


def step_norms(gradient: Tensor) -> Tensor:
    """In float64, where the square of a fading or an exploding gradient still fits."""
    sizes = gradient.abs() if gradient.is_complex() else gradient
    return torch.linalg.vector_norm(sizes.flatten(2).cpu(), dim=2, dtype=torch.float64)


def _note_module(
    exam: Exam, probe: Probe, name: str, module: nn.Module, args: Any, result: Any
) -> None:
    output = None if INSIDE_A_SCAN.get() else next(iter(float_tensors(result)), None)
    if output is None:
        return
    if exam.first_width is None and not probe.tracks:
        exam.first_width = getattr(module, "in_features", getattr(module, "in_channels", None))
    if isinstance(module, nn.Linear | nn.Conv1d) and output.numel():
        exam.head_peak = output.detach().abs().max()
    if exam.bad_output is None and not is_finite(output.detach()):
        exam.bad_output = name, output.detach(), len(probe.tracks)
    if output.requires_grad:
        # A hook that held the exam would close a cycle through autograd, which is never collected.
        output.register_hook(partial(_note_gradient, exam.bad_gradients, name))


def _note_gradient(bad_gradients: list[str], name: str, gradient: Tensor | None) -> None:
    if gradient is not None and not is_finite(gradient):
        bad_gradients.append(name)


def _backward_pass(exam: Exam, result: Any, leaves: dict[str, Tensor]) -> None:
    """Fill in the exam's loss, skill and gradients."""
    output, tracks = next(iter(float_tensors(result)), None), exam.tracks
    exam.output = None if output is None else output.detach()
    per_step = bool(tracks) and (
        output is None or has_steps(output, tracks[-1].steps, tracks[-1].lengths)
    )
    if exam.loss_of is not None:
        objective = _scalar(exam.loss_of, result)
        exam.loss = objective.item()
        exam.skill = _skill(exam, result, exam.loss_of)
    elif output is not None and output.requires_grad and not per_step:
        objective = projection(output)
    else:
        objective = _at_last_step(tracks)

    weights = {name: w for name, w in exam.model.named_parameters() if w.requires_grad}
    top = next((t.pieces[0].values[OUTPUT] for t in tracks[::-1] if not t.scan.reverse), None)
    ends = {"model": output, "top": top}
    outputs = {name: x for name, x in ends.items() if x is not None and x.requires_grad}
    groups: list[dict[str, Tensor]] = [leaves, dict(weights), outputs]
    exam.gradients, found = _differentiate(objective, tracks, groups)
    exam.memory = exam.gradients
    if exam.loss is not None and per_step:
        objective = _at_last_step(tracks)
        exam.memory, _ = _differentiate(objective, tracks, [])
    # Layers side by side, such as an actor's and a critic's, each have a last step of their own.
    waiting = list(range(len(tracks)))
    for _ in range(MOST_BRANCHES):
        waiting = [place for place in waiting if not exam.memory[place][OUTPUT].any()]
        if not waiting:
            break
        objective = objective + _at_last_step([tracks[place] for place in waiting])
        waiting.pop()
        exam.memory, again = _differentiate(objective, tracks, groups)
        if exam.loss is None:
            exam.gradients, found = exam.memory, again
    exam.input_gradients, reached, at_output = found
    exam.weight_gradients = {
        name: reached[name] if name in reached else torch.zeros_like(weight)
        for name, weight in weights.items()
    }
    exam.output_gradient, exam.top_gradient = at_output.get("model"), at_output.get("top")


def _scalar(loss: OutputLoss, result: Any) -> Tensor:
    value = loss(result)
    if not isinstance(value, Tensor) or not value.requires_grad:
        raise GatewiseError(
            "the loss must return a tensor computed from the model's output that it is given, "
            "as in loss=lambda output: mse_loss(output, y)."
        )
    return value.mean()


def _at_last_step(tracks: list[LayerPass]) -> Tensor:
    """A number that depends on the top layer's output after all its steps, in each direction."""
    if not tracks:
        return torch.zeros(())
    top = tracks[-2:] if tracks[-1].scan.reverse else tracks[-1:]
    finals = []
    for piece in (track.pieces[-1] for track in top):
        outputs = piece.values[OUTPUT].flatten(2)
        finals.append(
            outputs[0] if piece.scan.reverse else final_output(outputs, piece.scan.lengths)
        )
    return projection(torch.cat([final.flatten() for final in finals]))


def _differentiate(
    objective: Tensor, tracks: list[LayerPass], groups: list[dict[str, Tensor]]
) -> tuple[Gradients, list[dict[str, Tensor]]]:
    """The gradient at each track's states, and at those tensors of each group that it reaches."""
    taps = [tap for track in tracks for piece in track.pieces for tap in piece.taps.values()]
    wanted = [*taps, *(tensor for group in groups for tensor in group.values())]
    found: Sequence[Tensor | None] = [None] * len(wanted)
    if objective.requires_grad:
        found = torch.autograd.grad(objective, wanted, retain_graph=True, allow_unused=True)
    by_id = {id(x): each for x, each in zip(wanted, found, strict=True) if each is not None}

    def norms(track: LayerPass, name: str) -> Tensor:
        taps = (piece.taps[name] for piece in track.pieces)
        parts = [by_id[id(tap)] if id(tap) in by_id else torch.zeros_like(tap) for tap in taps]
        return step_norms(track.joined(parts))

    gradients = [{name: norms(track, name) for name in track.pieces[0].taps} for track in tracks]
    reached = [{n: by_id[id(x)] for n, x in group.items() if id(x) in by_id} for group in groups]
    return gradients, reached


@torch.no_grad()
def _skill(exam: Exam, result: Any, loss: OutputLoss) -> float | None:
    output = next(iter(float_tensors(result)), None)
    if output is None or not output.dim() or not exam.loss or exam.loss < 0:
        return None
    # The examples are shuffled, or where they are few, the steps.
    sizes = [exam.tracks[-1].rows, exam.tracks[-1].steps] if exam.tracks else []
    sizes = [size for size in sizes if size in output.shape[:2]] + [len(output)]
    size = next((size for size in sizes if size >= FEWEST_TO_SHUFFLE), None)
    if size is None:
        return None
    generator = torch.Generator().manual_seed(0)

    def shuffled_loss() -> float:
        order = torch.randperm(size, generator=generator).to(output.device)
        shuffled = output.index_select(output.shape.index(size), order)
        return loss(map_tensors(lambda _, x: shuffled if x is output else x, result)).mean().item()

    # The best of a few, so that a lucky batch does not pass for skill.
    blind = min(shuffled_loss() for _ in range(SHUFFLES))
    return 1 - exam.loss / blind if blind > 0 else None
