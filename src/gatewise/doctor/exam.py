"""One pass forward and back through a model's twin, with all that it showed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gatewise.doctor.probe import INSIDE_A_SCAN, OUTPUT, LayerPass, Probe
from gatewise.doctor.twin import same_random_state, twin_of
from gatewise.errors import GatewiseError
from gatewise.nn import final_output
from gatewise.scan import intercept

Loss = Callable[[Any], Tensor]
# For each track, the norm of the gradient at h, and at c if it has one, as (time, batch).
Gradients = list[dict[str, Tensor]]

WEIGHING = (nn.Linear, nn.Conv1d, nn.Conv2d)
FEWEST_ROWS_TO_SHUFFLE = 8


@dataclass
class Exam:
    """What the pass showed.

    Attributes:
        inputs: The tensors among the arguments, by position or keyword.
        per_step: Whether the output has a value for each step.
        gradients: Of the loss, or without one, of the output at the last step.
        memory: The same, but always from the last step where every step has an output.
        skill: How much lower the loss is than with the outputs dealt to the wrong examples.
        first_weighed: The largest size of each feature that the first weights were given.
        bad_output, bad_gradient: The first module whose output, or the gradient arriving at whose
            output, was not finite. For the first, with the number of tracks begun by then.
    """

    model: nn.Module
    inputs: dict[str, Tensor | PackedSequence] = field(default_factory=dict)
    tracks: list[LayerPass] = field(default_factory=list)
    output: Tensor | None = None
    per_step: bool = False
    loss: float | None = None
    skill: float | None = None
    gradients: Gradients = field(default_factory=list)
    memory: Gradients = field(default_factory=list)
    input_gradients: dict[str, Tensor] = field(default_factory=dict)
    weight_gradients: dict[str, Tensor] = field(default_factory=dict)
    output_gradient: Tensor | None = None
    first_weighed: Tensor | None = None
    bad_output: tuple[str, Tensor, int] | None = None
    bad_gradient: str | None = None


def examine(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], loss: Loss | None
) -> Exam:
    """Run `model(*args, **kwargs)` on a twin. The model and the arguments are left as they were."""
    with same_random_state(), torch.inference_mode(False), torch.enable_grad():
        exam = Exam(twin_of(model))
        probe, leaves = Probe(exam.model), dict[str, Tensor]()
        for name, module in exam.model.named_modules():
            module.register_forward_hook(partial(_note_module, exam, probe, name))
        own = partial(_own_copy, exam, leaves)
        args = [own(f"argument {place}", value) for place, value in enumerate(args)]
        kwargs = {name: own(name, value) for name, value in kwargs.items()}
        with intercept(probe.run):
            result = exam.model(*args, **kwargs)
        exam.tracks = [track for track in probe.tracks if track.lengths.any()]
        if not exam.tracks:
            raise GatewiseError(
                f"{type(model).__name__} ran no recurrent layer on these inputs. The diagnosis "
                "sees torch's LSTM, GRU and RNN, their cells, and gatewise's layers. Run a cell "
                "of your own with gatewise.nn.Recurrent."
            )
        # Under torch's checkpointing, the backward pass runs the layers again.
        probe.recording = False
        with intercept(probe.run):
            _go_back(exam, result, loss, leaves)
    return exam


def is_finite(tensor: Tensor) -> bool:
    # A sum is one quick pass, and finite nearly whenever its terms are.
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def _own_copy(exam: Exam, leaves: dict[str, Tensor], name: str, value: Any) -> Any:
    if isinstance(value, PackedSequence):
        data = _own_copy(exam, leaves, name, value.data)
        exam.inputs[name] = value
        return PackedSequence(data, *value[1:])
    if isinstance(value, dict):
        return {key: _own_copy(exam, leaves, str(key), each) for key, each in value.items()}
    if type(value) in (tuple, list):
        parts = (_own_copy(exam, leaves, f"{name}[{n}]", each) for n, each in enumerate(value))
        return type(value)(parts)
    if not isinstance(value, Tensor):
        return value
    exam.inputs[name] = value.detach()
    copy = value.detach().clone()
    if not copy.is_floating_point():
        return copy
    leaves[name] = copy.requires_grad_()
    return copy.clone()


def _note_module(
    exam: Exam, probe: Probe, name: str, module: nn.Module, args: Any, result: Any
) -> None:
    output = None if INSIDE_A_SCAN.get() else _first_tensor(result)
    if output is None:
        return
    if isinstance(module, WEIGHING) and args and exam.first_weighed is None and not probe.tracks:
        x = args[0].detach() if isinstance(module, nn.Linear) else args[0].detach().movedim(1, -1)
        exam.first_weighed = x.abs().nan_to_num().reshape(-1, x.shape[-1]).amax(dim=0)
    if exam.bad_output is None and not is_finite(output.detach()):
        exam.bad_output = name, output.detach(), len(probe.tracks)

    def note_gradient(gradient: Tensor | None) -> None:
        if exam.bad_gradient is None and gradient is not None and not is_finite(gradient):
            exam.bad_gradient = name

    if output.requires_grad:
        output.register_hook(note_gradient)


def _first_tensor(result: Any) -> Tensor | None:
    if isinstance(result, Tensor):
        return result if result.is_floating_point() else None
    parts = result.values() if isinstance(result, Mapping) else result
    if not isinstance(result, Mapping | tuple | list):
        return None
    return next((found for part in parts if (found := _first_tensor(part)) is not None), None)


def _go_back(exam: Exam, result: Any, loss: Loss | None, leaves: dict[str, Tensor]) -> None:
    output = _first_tensor(result)
    exam.output = None if output is None else output.detach()
    exam.per_step = output is None or _has_steps(output, exam.tracks[-1])
    if loss is not None:
        objective = _scalar(loss, result)
        exam.loss = objective.item()
        exam.skill = _skill(exam, result, loss)
    elif output is None or exam.per_step or not output.requires_grad:
        objective = _at_last_step(exam.tracks)
    else:
        objective = _projection(output)

    weights = {name: w for name, w in exam.model.named_parameters() if w.requires_grad}
    outputs = {"": output} if output is not None and output.requires_grad else {}
    twice = loss is not None and exam.per_step
    exam.gradients, (exam.input_gradients, exam.weight_gradients, at_output) = _differentiate(
        objective, exam.tracks, [leaves, dict(weights), outputs], keep_graph=twice
    )
    exam.output_gradient, exam.memory = at_output.get(""), exam.gradients
    if twice:
        exam.memory, _ = _differentiate(_at_last_step(exam.tracks), exam.tracks, [], False)


def _scalar(loss: Loss, result: Any) -> Tensor:
    value = loss(result)
    if not isinstance(value, Tensor) or not value.requires_grad:
        raise GatewiseError(
            "the loss must return a tensor computed from the model's output that it is given, "
            "as in loss=lambda output: mse_loss(output, y)."
        )
    return value.mean()


def _has_steps(output: Tensor, last: LayerPass) -> bool:
    layouts = ((last.steps, last.rows), (last.rows, last.steps))
    # Packed, flattened and unbatched outputs have a row for each step.
    flattened = output.dim() > 0 and len(output) in (last.steps * last.rows, last.lengths.sum())
    return last.steps > 1 and (output.shape[:2] in layouts or flattened)


def _projection(values: Tensor) -> Tensor:
    """A random direction. A plain sum has no gradient after a softmax or a layer norm."""
    direction = torch.randn(values.shape, generator=torch.Generator().manual_seed(0))
    return (values * direction.to(values)).sum() / math.sqrt(values.numel())


def _at_last_step(tracks: list[LayerPass]) -> Tensor:
    """A number that depends on the top layer's output after all its steps, in each direction."""
    top = tracks[-2:] if tracks[-1].scan.reverse else tracks[-1:]
    finals = []
    for piece in (track.pieces[-1] for track in top):
        outputs = piece.values[OUTPUT].flatten(2)
        finals.append(
            outputs[0] if piece.scan.reverse else final_output(outputs, piece.scan.lengths)
        )
    return _projection(torch.cat([final.flatten() for final in finals]))


def _differentiate(
    objective: Tensor, tracks: list[LayerPass], groups: list[dict[str, Tensor]], keep_graph: bool
) -> tuple[Gradients, list[dict[str, Tensor]]]:
    taps = [tap for track in tracks for piece in track.pieces for tap in piece.taps.values()]
    wanted = [*taps, *(tensor for group in groups for tensor in group.values())]
    found: Sequence[Tensor | None] = [None] * len(wanted)
    if objective.requires_grad:
        found = torch.autograd.grad(objective, wanted, retain_graph=keep_graph, allow_unused=True)
    by_id = {
        id(tensor): torch.zeros_like(tensor) if gradient is None else gradient
        for tensor, gradient in zip(wanted, found, strict=True)
    }
    gradients = [
        {
            name: _norms(track.joined([by_id[id(piece.taps[name])] for piece in track.pieces]))
            for name in track.pieces[0].taps
        }
        for track in tracks
    ]
    return gradients, [{name: by_id[id(x)] for name, x in group.items()} for group in groups]


def _norms(gradient: Tensor) -> Tensor:
    """In float64, where the square of a fading or an exploding gradient still fits."""
    return torch.linalg.vector_norm(gradient.cpu(), dim=2, dtype=torch.float64)


@torch.no_grad()
def _skill(exam: Exam, result: Any, loss: Loss) -> float | None:
    output, *rest = result if type(result) is tuple else (result,)
    rows = exam.tracks[-1].rows
    if not isinstance(output, Tensor) or rows not in output.shape[:2]:
        return None
    if rows < FEWEST_ROWS_TO_SHUFFLE or not exam.loss or exam.loss < 0:
        return None
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(0)).to(output.device)
    shuffled = output.index_select(output.shape.index(rows), order)
    blind = loss((shuffled, *rest) if type(result) is tuple else shuffled).mean().item()
    return 1 - exam.loss / blind if blind > 0 else None
