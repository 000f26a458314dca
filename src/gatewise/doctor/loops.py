"""A model with no layer that can be instrumented, such as a loop over `Linear` layers.

Its state is out of sight, so the gradient is taken at each step of its input instead.
"""

import torch
from torch import Tensor, nn

from gatewise.doctor.exam import Exam, examining, projection, step_norms
from gatewise.doctor.layers import LayerStats, by_lag, reach_of
from gatewise.doctor.nested import float_tensors
from gatewise.doctor.series import InputSeries, keeps_apart, no_sequences
from gatewise.doctor.twin import use_batch_statistics


@examining()
def measure_loop(exam: Exam, series: InputSeries) -> LayerStats:
    if series.steps == 1 or keeps_apart(exam.trials, series, 0):
        raise no_sequences(exam)
    result, sources = _run(exam, series)

    def norms_of(objective: Tensor) -> Tensor:
        if not sources or not objective.requires_grad:
            return torch.zeros(series.steps, series.rows, dtype=torch.float64)
        found = torch.autograd.grad(objective, sources, retain_graph=True, materialize_grads=True)
        return step_norms(series.arranged(found[0]) if len(found) == 1 else torch.stack(found))

    finals = [projection(_last_step(each, series)) for each in float_tensors(result)[:1]]
    memory = norms_of(sum(finals, torch.zeros(())))
    gradient = memory if exam.loss_of is None else norms_of(exam.loss_of(result).mean())
    whole = torch.full_like(series.lengths, series.steps)
    memory_by_lag = by_lag(memory, memory != 0, whole)
    return LayerStats(
        name=type(exam.model).__name__,
        units=None,
        steps=int(series.lengths[series.lengths > 0].median()),
        gates={},
        cell=None,
        half_lives=None,
        hidden_gradient=gradient.numpy(),
        cell_gradient=None,
        hidden_by_lag=by_lag(gradient, gradient != 0, whole),
        cell_by_lag=None,
        memory_by_lag=memory_by_lag,
        reach=reach_of(memory_by_lag),
    )


def _run(exam: Exam, series: InputSeries) -> tuple[object, list[Tensor]]:
    """The result, and where the input takes a gradient: as one tensor, or one for each step."""
    model = exam.trials.twin()
    use_batch_statistics(model)
    if series.given.is_floating_point():
        leaf = series.given.clone().requires_grad_()
        return exam.trials.call(model, {series.argument: leaf}), [leaf]

    calls: list[tuple[nn.Module, Tensor]] = []
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda layer, _, output: calls.append((layer, output)))
    result = exam.trials.call(model, {})
    embedded = [output for layer, output in calls if layer is calls[0][0]]
    if embedded and embedded[0].shape[:-1] == series.given.shape:
        return result, embedded[:1]
    stepwise = embedded[: series.steps]
    fits = len(stepwise) == series.steps and all(x.shape[:-1] == (series.rows,) for x in stepwise)
    return result, stepwise if fits else []


def _last_step(output: Tensor, series: InputSeries) -> Tensor:
    """Each row's last real step, if the output has steps."""
    steps = series.by_step(output)
    return output if steps is None else steps[series.lengths - 1, torch.arange(series.rows)]
