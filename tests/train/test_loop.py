import copy
import signal
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gatewise import GatewiseError
from gatewise.nn import Stack
from gatewise.train import (
    Batch,
    Callback,
    Interrupted,
    Sampler,
    Snapshot,
    TrainSettings,
    batch_loss,
    batches_of,
    fit,
    mean_loss,
)

SQUARED = nn.MSELoss(reduction="none")


class Model(nn.Module):
    def __init__(self, dropout=0.0, **stack):
        super().__init__()
        torch.manual_seed(0)
        self.layers = Stack("lstm", 1, hidden=(6, 4), dropout=dropout, batch_first=True, **stack)
        self.head = nn.Linear(4, 1)

    def forward(self, x, lengths=None, state=None):
        outputs, state = self.layers(x, state, lengths)
        return self.head(outputs)[..., 0], state


def whole(count=24, steps=12):
    rng = np.random.default_rng(0)
    x, lengths = rng.normal(size=(count, steps, 1)), rng.integers(2, steps + 1, count)
    mask = np.arange(steps) < lengths[:, None]
    return Batch({"x": x, "lengths": lengths}, x[..., 0] / 2, mask, per_step=True).to()


def batches(size=8):
    data = whole()
    return batches_of(data.inputs, data.target, weight=data.weight, per_step=True, batch_size=size)


def train(model, valid=None, callbacks=(), snapshot=None, data=None, **settings):
    settings = TrainSettings(**{"max_steps": 12, "valid_every": 1} | settings)
    return fit(model, data or batches(), SQUARED, settings, valid, callbacks, snapshot)


def on(moment, action):
    return type("On", (Callback,), {moment: lambda self, run: action(run)})()


def scripted(*losses):
    values = iter(losses)
    return lambda model: next(values)


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize(("optimizer", "rate"), [("adam", 0.05), ("adamw", 0.05), ("sgd", 0.5)])
def test_each_optimiser_learns(optimizer, rate):
    model = Model()
    before = mean_loss(model, [whole()], SQUARED)
    train(model, optimizer=optimizer, learning_rate=rate, max_steps=120, valid_every=40)
    assert mean_loss(model, [whole()], SQUARED) < before / 4


def test_the_loop_equals_a_plain_one():
    model, twin, data = Model(), Model(), batches()
    train(model, optimizer="adam", schedule="constant", weight_decay=0, clip=0.05)
    optimizer = torch.optim.Adam(twin.parameters(), lr=3e-3)
    for batch in map(data, range(12)):
        optimizer.zero_grad()
        SQUARED(twin(**batch.inputs)[0], batch.target)[batch.weight].mean().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.05)
        optimizer.step()
    assert_close(flat(model), flat(twin), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("cosine", [1, 0.854, 0.5, 0.146]),
        ("one-cycle", [0.04, 1, 0.75, 0.25]),
        ("step", [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules(schedule, rates):
    history = train(Model(), schedule=schedule, learning_rate=1, max_steps=4)
    assert [r.learning_rate for r in history.records] == pytest.approx(rates, abs=1e-3)


def test_a_plateau_halves_the_rate_after_three_validations_with_no_gain():
    history = train(Model(), scripted(*[1] * 8), schedule="plateau", learning_rate=1, max_steps=8)
    assert [r.learning_rate for r in history.records] == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25]


def norm_of(module):
    return nn.utils.get_total_norm([w.grad for w in module.parameters()]).item()


def test_clipping_by_layer_limits_each_layer_alone():
    model, norms = Model(), []
    parts = [*model.layers.layers, model.head]
    watch = on("on_step", lambda run: norms.extend(map(norm_of, parts)))
    train(model, callbacks=[watch], clip=1e-4, clip_mode="layer", max_steps=1)
    assert norms == pytest.approx([1e-4] * 3, rel=0.01)


def test_clipping_at_a_quantile_cuts_a_spike_to_the_recent_norms():
    data, seen = batches(), []
    watch = on("on_step", lambda run: seen.append((run.gradient_norm, norm_of(run.model))))

    def spiked(step):
        return replace(data(step), target=data(step).target + 1000 * (step == 11))

    train(Model(), data=spiked, callbacks=[watch], clip_mode="quantile", clip_quantile=0.5)
    assert seen[-1][0] > 100
    assert seen[-1][1] == pytest.approx(np.median([norm for norm, _ in seen[:-1]]), rel=1e-3)


def test_early_stopping_restores_the_best_weights():
    model, weights = Model(), []
    watch = on("on_validation", lambda run: weights.append(flat(run.model)))
    history = train(model, scripted(3, 1, float("nan"), 2), [watch], patience=2)
    assert (history.steps, history.best_step, history.stopped_early) == (4, 2, True)
    assert torch.equal(flat(model), weights[1])
    assert not model.training


def test_averaging_keeps_the_moving_average():
    model, weights = Model(), []
    train(
        model, callbacks=[on("on_step", lambda run: weights.append(flat(run.model)))], average=0.5
    )
    average = weights[0]
    for step, weight in enumerate(weights):
        average = torch.lerp(weight, average, min(0.5, step / (step + 9)))
    assert_close(flat(model), average)


def test_a_bad_batch_reaches_neither_weights_nor_running_statistics():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    states = []

    def data(step):
        return Batch({"input": torch.randn(4, 2) * (np.nan if step == 1 else 1)}, torch.ones(4, 1))

    watch = on("on_step", lambda run: states.append(copy.deepcopy(run.model.state_dict())))
    assert train(model, data=data, callbacks=[watch], max_steps=3).skipped == 1
    assert_close(states[1], states[0], rtol=0, atol=0)
    assert flat(model).isfinite().all()


def test_a_bad_gradient_under_a_finite_loss_ends_in_a_message():
    model = Model()
    before = flat(model)
    model.head.bias.register_hook(lambda gradient: gradient * np.inf)
    with pytest.raises(GatewiseError, match="diverged at step 10"):
        train(model)
    assert torch.equal(flat(model), before)


def test_truncation_keeps_the_loss_and_cuts_the_gradient():
    model, twin, data = Model(), Model(), whole()
    plain = {"optimizer": "sgd", "schedule": "constant", "weight_decay": 0, "clip": 0}
    history = train(model, data=lambda _: data, truncate=5, max_steps=1, learning_rate=1, **plain)
    state, outputs = None, []
    for x in data.inputs["x"].split(5, dim=1):
        output, state = twin(x, state=state)
        state = tuple(tuple(part.detach() for part in layer) for layer in state)
        outputs.append(output)
    loss = SQUARED(torch.cat(outputs, 1), data.target)[data.weight].mean()
    loss.backward()
    assert history.records[0].loss == pytest.approx(batch_loss(twin, data, SQUARED)[0].item())
    assert_close(flat(model), flat(twin) - torch.cat([w.grad.flatten() for w in twin.parameters()]))


def test_checkpointing_gives_the_same_model():
    model, twin = Model(checkpoint=True), Model()
    train(model)
    train(twin)
    assert_close(flat(model), flat(twin))


def test_the_curriculum_lengthens_the_batches_and_holds_off_early_stopping():
    steps = []
    watch = on("on_step", lambda run: steps.append(run.batch.steps))
    train(
        Model(),
        lambda _: 1,
        [watch],
        data=lambda _: whole(),
        curriculum=(2, 4),
        max_steps=9,
        patience=1,
    )
    assert steps == [2, 2, 2, 4, 4, 4, 12]


def test_the_sampler_covers_each_epoch_with_little_padding():
    lengths = np.random.default_rng(0).integers(1, 200, 1000)
    sampler = Sampler(1000, 10, 0, lengths)
    epoch = [sampler.rows(step) for step in range(100, 200)]
    assert sorted(np.concatenate(epoch)) == list(range(1000))
    assert sum(lengths[rows].max() * len(rows) for rows in epoch) < 1.1 * lengths.sum()
    assert not np.array_equal(sampler.rows(0), epoch[0])


def kill(run):
    if run.step == 8:
        raise SystemExit


def press_ctrl_c(run):
    if run.step == 8:
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("stop", "error"), [(kill, SystemExit), (press_ctrl_c, Interrupted)])
def test_a_stopped_run_resumes_to_the_same_bits(tmp_path, stop, error):
    options = {"valid_every": 3, "average": 0.9, "clip_mode": "quantile", "max_steps": 15}
    options |= {"valid": [whole()], "data": lambda step: replace(whole(), continues=step > 0)}
    straight, resumed, snapshot = Model(0.3), Model(0.3), Snapshot(tmp_path / "run.pt")
    expected = train(straight, **options)
    with pytest.raises(error):
        train(Model(0.3), callbacks=[on("on_step", stop)], snapshot=snapshot, **options)
    with pytest.raises(GatewiseError, match="seed was 0 and is now 1"):
        train(Model(0.3), snapshot=snapshot, seed=1, **options)
    started = []
    watch = on("on_start", lambda run: started.append(run.step))
    assert train(resumed, callbacks=[watch], snapshot=snapshot, **options) == expected
    assert started[0] >= 6
    assert torch.equal(flat(resumed), flat(straight))


def test_a_state_of_the_users_own_class_resumes(tmp_path):
    Layers = namedtuple("Layers", "first second")

    class Named(Model):
        def forward(self, x, lengths=None, state=None):
            output, state = super().forward(x, lengths, state and (state.first, state.second))
            return output, Layers(*state)

    def stop(run):
        if run.step == 6:
            raise MemoryError

    options = {"data": lambda step: replace(whole(), continues=step > 0), "truncate": 5}
    straight, resumed, snapshot = Named(0.3), Named(0.3), Snapshot(tmp_path / "run.pt")
    train(straight, **options)
    with pytest.raises(MemoryError):
        train(Named(0.3), callbacks=[on("on_step", stop)], snapshot=snapshot, **options)
    train(resumed, snapshot=snapshot, **options)
    assert torch.equal(flat(resumed), flat(straight))


def test_training_leaves_the_callers_random_numbers_alone():
    model = Model(0.5)
    before = torch.get_rng_state()
    train(model)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("rule", ["adamw", "sgd"])
def test_each_optimiser_equals_torchs(rule):
    model, twin, data = Model(), Model(), batches()
    train(model, optimizer=rule, schedule="constant", weight_decay=0.5, clip=0)
    groups = [
        {"params": [w for w in twin.parameters() if w.ndim > 1], "weight_decay": 0.5},
        {"params": [w for w in twin.parameters() if w.ndim == 1], "weight_decay": 0},
    ]
    plain = torch.optim.SGD(groups, 3e-3, 0.9) if rule == "sgd" else torch.optim.AdamW(groups, 3e-3)
    for batch in map(data, range(12)):
        plain.zero_grad()
        SQUARED(twin(**batch.inputs)[0], batch.target)[batch.weight].mean().backward()
        plain.step()
    assert_close(flat(model), flat(twin), atol=1e-5, rtol=0)
