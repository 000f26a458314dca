"""The code generator: random graphs, each vector width, other processors, threads, the cache."""

import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from twins import (
    Formula,
    assert_compiles,
    assert_near,
    assert_twins,
    results_and_gradients,
    sequence,
)

from gatewise.backends.cpu import jit, target, workspace
from gatewise.backends.cpu.crew import Governor
from gatewise.backends.cpu.kernel import build_kernel
from gatewise.backends.cpu.program import Threads, compile_step
from gatewise.backends.cpu.routines import build_routines
from gatewise.backends.cpu.row_order import RowOrder
from gatewise.backends.plan import make_plan
from gatewise.cells import LayerNormLSTMCell
from gatewise.nn import LSTM, Recurrent
from gatewise.scan import fused, intercept, run_loop, trace


class RandomCell(nn.Module):
    """A random graph of bounded ops, over values of random widths and a matrix for each head."""

    def __init__(self, seed):
        super().__init__()
        self.seed, pick = seed, random.Random(seed).choice
        self.input_size = pick([1, 3, 20])
        self.state_sizes = tuple(pick([1, 2, 7, 16, 35]) for _ in range(pick([1, 2, 3])))
        self.shape = pick([1, 2]), pick([2, 5, 17]), pick([3, 16, 70])  # of a matrix state
        self.state_sizes += (self.shape,) if seed % 4 else ()
        self.weights = nn.ParameterDict()

    def parameter(self, *shape):
        name = f"{self.used % 5} {shape}"  # a few names recur, so some weights are shared
        self.used += 1
        if name not in self.weights:
            self.weights[name] = nn.Parameter(torch.randn(shape) / shape[0] ** 0.5)
        return self.weights[name]

    def forward(self, x, state):
        chance, values, self.used = random.Random(self.seed), [x, *state], 0
        matrices, (heads, height, depth) = [values.pop()] if self.seed % 4 else [], self.shape

        def some(width=None):
            value = chance.choice(values[-4:] if chance.random() < 0.6 else values)
            n = value.shape[1]
            if width in (None, n):
                return value
            if n > width and chance.random() < 0.5:
                return value.narrow(1, chance.randrange(n - width + 1), width)
            return value @ self.parameter(n, width)

        steps = [
            lambda a: a.tanh(),
            lambda a: a.sigmoid() * some(a.shape[1]),
            lambda a: 0.5 * (a - some(a.shape[1])),
            lambda a: a * some(1).tanh(),
            lambda a: a + self.parameter(chance.choice([1, a.shape[1]])),
            lambda a: a / (1 + (a * a).mean(1, keepdim=True)).sqrt(),
            lambda a: torch.cat([a, some()], 1),
            lambda a: a.softmax(1) + a.detach(),
            lambda a: some(chance.choice([1, 5, 24])),
            lambda a: (a[:, :, None] * some()[:, None]).tanh().mean(chance.choice([1, 2])),
            lambda a: (a[:, :4, None] - some(6)[:, None]).mT.flatten(1),
            lambda a: (some(12).view(-1, 4, 3) @ self.parameter(3, 5)).flatten(1),
        ]

        def vector(n):
            return some(heads * n).tanh().view(-1, heads, n) / n**0.5

        updates = [
            lambda m: (
                m * vector(1)[..., None] + vector(height)[..., None] * vector(depth)[:, :, None]
            ),
            lambda m: (
                torch.einsum("bhij,bhi->bhij", m, vector(height)) + chance.choice(matrices) / 2
            ),
            lambda m: m - m @ (vector(depth)[..., None] @ vector(depth)[:, :, None]),
            lambda m: torch.einsum("bhij,jhk->bhik", m, self.parameter(depth, heads, depth)) / 2,
            lambda m: m.roll(1, chance.choice([2, 3])) + vector(depth)[:, :, None],
            lambda m: (m + vector(height)[..., None]).softmax(chance.choice([1, 2, 3])),
            lambda m: (
                torch.polar(m.sigmoid(), vector(height)[..., None].expand_as(m))
                .mul(0.6 + 0.8j)
                .imag
            ),
        ]
        reads = [
            lambda m: m @ vector(depth)[..., None],
            lambda m: m.mT @ vector(height)[..., None],
            lambda m: (m.mT * vector(height)[:, :, None]).sum(3),
            lambda m: m.square().mean(chance.choice([(2, 3), (1, 2), (1, 3)])),
            lambda m: (m[:, :, :3] @ m.mT).tanh().mean(2),
        ]
        for turn in range(10):
            if matrices and turn % 3 == 1:
                matrices.append(chance.choice(updates)(matrices[-1]))
                values.append(chance.choice(reads)(chance.choice(matrices)).flatten(1))
            else:
                values.append(chance.choice(steps)(some()))
        self.used, widths = 0, [n for n in self.state_sizes if isinstance(n, int)]
        vectors = [some(n).tanh() if chance.random() < 0.8 else some(n) for n in widths]
        # The mean of a softmax has no gradient but rounding, which would leave nothing to compare.
        return some() + x[:, :1] if matrices else some(), (*vectors, *matrices[-1:])


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 9))))
def test_random_graphs_sizes_and_masks(seed, monkeypatch):
    lanes = (4, 8, 16)[seed % 3]
    pretended = replace(target.host(), lanes=lanes, registers=16 if lanes == 8 else 32)
    monkeypatch.setattr(target, "host", lambda: pretended)
    torch.manual_seed(seed)
    cell = RandomCell(seed)
    Recurrent(cell, backend="eager")(sequence(1, 2, cell.input_size))
    for parameter in list(cell.parameters())[:: 1 + seed % 4][1:2]:
        parameter.requires_grad_(False)
    options = {"batch_first": seed % 2 == 0, "checkpoint": seed % 5 == 0}
    for steps, batch in [(1, 2), (6, 19), (5, 60), (35, 3)]:
        shape = (batch, steps) if options["batch_first"] else (steps, batch)
        x, lengths = sequence(*shape, cell.input_size), torch.randint(1, steps + 1, (batch,))
        assert_compiles(cell, x, None, lengths, torch.rand(shape) < 0.2, options=options)


def test_kernels_cross_compile_for_other_processors():
    steps = []
    with intercept(lambda scan: steps.append(trace(scan).step) or run_loop(scan)):
        Recurrent(LayerNormLSTMCell(3, 5))(sequence(1, 2, 3))
    elf_machines = {
        target.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, 32): 183,
        target.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16, 32): 62,
    }
    for other, machine in elf_machines.items():
        plan = make_plan(steps[0], steps[0].leaves, target.CACHE_LINE)
        kernels = build_kernel(plan.forward, False, other), build_kernel(plan.backward, True, other)
        for module in (build_routines(other, False), *kernels):
            assert jit.compile_module(module, other)[18] == machine


@pytest.mark.usefixtures("two_threads")
def test_threads_split_the_rows_or_the_columns_and_repeat_their_bits():
    fast, plain = LSTM(7, 200), nn.LSTM(7, 200)
    plain.load_state_dict(fast.state_dict())
    for batch in (1, 3, 13, 101):
        x = sequence(6, batch, 7)
        assert_twins(fast, plain, x)
        assert torch.equal(fast(x)[0], fast(x)[0])
    lengths = torch.randint(7, (101,))
    plain = LSTM(7, 200, backend="eager")
    plain.load_state_dict(fast.state_dict())
    assert_twins(fast, plain, x, None, lengths)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (1, 70), (5, 3), (5, 40)])
def test_gradients_repeat_their_bits_and_outputs_ignore_the_threads(steps, batch):
    layer, x = LSTM(7, 200, backend="fused"), sequence(steps, batch, 7)
    first = results_and_gradients(layer, x)
    for _ in range(5):
        assert_near(results_and_gradients(layer, x), first, 0)
    torch.set_num_threads(1)
    alone = results_and_gradients(layer, x)
    assert_near(alone[0], first[0], 0)
    assert_near(alone[1], first[1])


@pytest.mark.usefixtures("two_threads")
def test_a_crew_needs_no_thread_but_its_leader(monkeypatch):
    """Torch runs every share on the calling thread when it has one, or is already in parallel."""
    monkeypatch.setattr(fused, "torch_threads", lambda: Threads(fused._parallel_for(), 5))
    fast, plain = LSTM(7, 200, backend="fused"), nn.LSTM(7, 200)
    plain.load_state_dict(fast.state_dict())
    torch.set_num_threads(1)
    for batch in (2, 90):
        assert_twins(fast, plain, sequence(6, batch, 7))


def test_helpers_rest_when_they_keep_stalling_and_not_for_one_hiccup():
    governor = Governor()
    governor.record(-0.01, now=0)
    assert governor.resumes_at == 0
    rests = []
    for _ in range(12):
        now = governor.resumes_at
        governor.record(-0.004, now)
        rests.append(governor.resumes_at - now)
    assert 0.004 / rests[-1] < 0.05
    governor.record(1, governor.resumes_at)
    governor.record(-0.03, now=100)
    assert governor.resumes_at < 100.03


class Rounded(torch.autograd.Function):
    """A product whose factors are rounded to bfloat16 in both passes."""

    @staticmethod
    def forward(ctx, x, weight):
        ctx.factors = x, weight = x.bfloat16().float(), weight.bfloat16().float()
        return x @ weight.T

    @staticmethod
    def backward(ctx, dy):
        (x, weight), dy = ctx.factors, dy.bfloat16().float()
        return dy @ weight, dy.T @ x


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_rounds_the_factors_of_products_and_nothing_else(native, monkeypatch):
    if native and not target.host().has_bf16:
        pytest.skip("the processor has no bfloat16 products")
    chosen = target.host() if native else replace(target.host(), lanes=8, has_bf16=False)
    monkeypatch.setattr(fused, "compile_step", lambda *a: compile_step(*a[:2], chosen, True))
    # Sums of these are exact, so both sides round the same numbers.
    cell = Formula(lambda cell, z, h: z.clamp(-3, 3), 37, 19)
    for parameter in cell.parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape) / 4
    for steps, batch in [(1, 3), (2, 7)]:
        x = (torch.randint(-1000, 1000, (steps, batch, 37)) / 512).requires_grad_()
        dy, leaves = torch.randint(-1000, 1000, (steps, batch, 19)) / 512, [x, *cell.parameters()]
        h, expected = torch.zeros(batch, 19), []
        for each in x:
            z = Rounded.apply(each, cell.input.weight) + Rounded.apply(h, cell.hidden.weight)
            expected.append(h := (z + cell.input.bias + cell.hidden.bias).clamp(-3, 3))
        outputs = Recurrent(cell, backend="fused")(x)[0], torch.stack(expected)
        assert_near(*outputs)
        assert_near(*(torch.autograd.grad(y, leaves, dy) for y in outputs))


def test_a_ragged_batch_visits_no_padding_and_is_shared_evenly():
    lengths = np.random.default_rng(0).integers(0, 200, 131)
    batch = RowOrder(131, 200, lengths, workers=2, reverse=False, most_rows=48)
    assert sorted(batch.rows[batch.rows >= 0]) == list(range(131))
    first, second = batch.slots[-1].reshape(2, -1).sum(1)
    assert first + second == lengths.sum()
    assert abs(first - second) < 200


def test_memory_is_reused_only_when_nothing_refers_to_it():
    view = torch.from_numpy(np.asarray(workspace.Lease(12345, 7)))[5:]
    start = view.untyped_storage().data_ptr()
    other = workspace.Lease(12345, 7)
    assert other.address != start
    del view
    assert workspace.Lease(12345, 7).address == start


def test_the_kernel_leaves_denormals_working():
    LSTM(5, 13)(sequence(3, 2, 5))[0].sum().backward()
    assert torch.tensor(1e-38) / 100 > 0


def test_the_disk_cache_is_used_and_may_be_damaged_or_unwritable(tmp_path, monkeypatch):
    layer, x, compiled = LSTM(2, 3).requires_grad_(False), torch.randn(4, 2, 2), []
    expected, compile_module = layer(x)[0], jit.compile_module
    monkeypatch.setattr(jit, "compile_module", lambda *a: compiled.append(1) or compile_module(*a))

    def compilations(folder):
        monkeypatch.setenv("GATEWISE_CACHE", str(folder))
        compile_step.cache_clear()
        compiled.clear()
        assert torch.equal(layer(x)[0], expected)
        return len(compiled)

    assert [compilations(tmp_path), compilations(tmp_path)] == [1, 0]
    (entry,) = tmp_path.iterdir()
    sound = entry.read_bytes()
    for damaged in (b"", sound[:-100], sound[:200] + bytes(50) + sound[250:]):
        entry.write_bytes(damaged)
        assert [compilations(tmp_path), compilations(tmp_path)] == [1, 0]
    assert compilations(entry / "below a file") == 1


def test_processes_may_fill_one_cache_at_once(tmp_path):
    script = (
        "import torch, gatewise.nn\n"
        "torch.manual_seed(0)\n"
        "with torch.no_grad(): print(float(gatewise.nn.RNN(2, 3)(torch.ones(4, 2, 2))[0].sum()))"
    )
    options = {"env": os.environ | {"GATEWISE_CACHE": str(tmp_path)}, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    expected = nn.RNN(2, 3)(torch.ones(4, 2, 2))[0].sum()
    for run in runs:
        assert_near(torch.tensor(float(run.communicate()[0])), expected)
    assert all(each.is_file() for each in tmp_path.iterdir())


SCATTERED = """
import mmap, torch, gatewise.nn
from llvmlite.binding import ExecutionEngine

def pages(count):
    return [mmap.mmap(-1, mmap.PAGESIZE, prot=0) for _ in range(count)]

def add_with_one_free_page_far_from_the_rest(engine, code, add=ExecutionEngine.add_object_file):
    taken = pages(20_000), mmap.mmap(-1, 2**33, mmap.MAP_PRIVATE, prot=0), pages(2000)
    taken[0][-2].close()
    add(engine, code)

ExecutionEngine.add_object_file = add_with_one_free_page_far_from_the_rest
layer, plain, x = gatewise.nn.LSTM(3, 8, backend="fused"), torch.nn.LSTM(3, 8), torch.ones(20, 2, 3)
plain.load_state_dict(layer.state_dict())
torch.testing.assert_close(layer(x)[0], plain(x)[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_a_kernel_loads_where_free_memory_is_scattered():
    subprocess.run([sys.executable, "-c", SCATTERED], check=True)
