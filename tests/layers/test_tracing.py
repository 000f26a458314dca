"""A trace is never stale or wrong in silence: it follows the cell, or refuses with the reason."""

import array
import builtins
import ctypes
import itertools
import random
import sys
import threading
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn
from twins import Formula, assert_compiles, assert_near, assert_twins, sequence

from gatewise.backends.cpu.program import compile_step
from gatewise.cells import LSTM25Cell, LSTMCell
from gatewise.errors import CompileError, GatewiseError
from gatewise.nn import FallbackWarning, Recurrent, Stack
from gatewise.scan import dispatch, trace
from gatewise.scan.python_state import PythonState


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, dy):
        return dy / 2


def counting(cell, z, h):
    cell.steps = getattr(cell, "steps", 0) + 1
    return z / cell.steps


def behind_autograd(cell, z, h):
    z.detach().clamp_(-0.1, 0.1)
    return z.tanh()


def scripted(z):
    return torch.jit.CompilationUnit("def f(z):\n    return z.tanh()\n").f(z)


REFUSED = {
    "branches on a tensor's value": lambda cell, z, h: z if z[:, 0].tolist()[0] > 0 else -z,
    "mixes the rows": lambda cell, z, h: z - z.mean(0),
    "`roll`.*mixes the rows": lambda cell, z, h: z.roll(1, 0),
    r"`sort`.*no rule.*test_tracing.py, line \d+": lambda cell, z, h: z.sort().values,
    "`tanh`.*within `vmap`": lambda cell, z, h: torch.vmap(torch.tanh)(z),
    "`gather`.*index depends": lambda cell, z, h: z - z.gather(1, z.max(1, True).indices),
    "custom autograd.Function": lambda cell, z, h: Halved.apply(z).tanh(),
    "attribute `steps`": counting,
    "out of autograd's sight": behind_autograd,
    "outside torch's view": lambda cell, z, h: scripted(z) * 0.5,
    "only a random mask": lambda cell, z, h: F.linear(z, F.dropout(cell.hidden.weight)).tanh(),
    "draws random numbers": lambda cell, z, h: z * torch.randint(2, z.shape),
    "float64": lambda cell, z, h: z.double().tanh().float(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_compile_is_named_and_runs_in_the_loop(reason):
    x, cell, twin = sequence(4, 6, 3), Formula(REFUSED[reason]), Formula(REFUSED[reason])
    twin.load_state_dict(cell.state_dict())
    with pytest.raises(CompileError, match=reason):
        Recurrent(cell, backend="fused")(x)
    layer = Recurrent(cell)
    with pytest.warns(FallbackWarning, match=reason):
        assert_twins(layer, Recurrent(twin, backend="eager"), x)
    with warnings.catch_warnings(action="error"):
        layer(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torchscript_that_works_in_place_runs_in_the_loop(mode):
    unit = torch.jit.CompilationUnit("def f(z):\n    return z.relu_()\n")
    cell, x = Formula(lambda cell, z, h: unit.f(z).tanh()), sequence(30, 2, 3)
    with mode(), pytest.warns(FallbackWarning, match="outside torch's view"):
        assert_near(Recurrent(cell)(x), Recurrent(cell, backend="eager")(x))


@torch.no_grad()
def test_torchscript_is_noticed_when_a_cell_that_has_compiled_starts_to_use_it():
    unit, use = torch.jit.CompilationUnit("def f(z):\n    return z.relu_()\n"), []
    cell, x = Formula(lambda cell, z, h: (unit.f(z) if use else z).tanh()), sequence(30, 2, 3)
    layer = Recurrent(cell)
    layer(x)
    use.append(True)
    with pytest.warns(FallbackWarning, match="outside torch's view"):
        assert_near(layer(x), Recurrent(cell, backend="eager")(x))


SETTINGS = {"gain": 0.3}


def test_changes_to_a_users_cell_take_effect_and_numbers_compile_nothing():
    cell, x = (
        Formula(lambda cell, z, h: z.tanh() * SETTINGS["gain"] + cell.shift),
        sequence(4, 2, 3),
    )
    cell.shift = 0.7
    assert_compiles(cell, x)
    compiled = compile_step.cache_info().misses
    SETTINGS["gain"], cell.shift = 0.9, np.float64(0.1)
    cell.hidden.weight = nn.Parameter(torch.randn(6, 6))
    assert_compiles(cell, sequence(7, 5, 3))
    assert compile_step.cache_info().misses == compiled


def test_changes_to_a_built_in_cell_take_effect():
    cell, x = LSTM25Cell(5, 13), sequence(4, 2, 5)
    fast, plain = Recurrent(cell, backend="fused"), Recurrent(cell, backend="eager")
    changes = [
        lambda: None,
        lambda: setattr(cell, "gain", 0.7),
        lambda: setattr(cell.from_hidden, "weight", nn.Parameter(torch.randn(52, 13))),
        lambda: setattr(cell, "from_input", nn.Linear(5, 52)),
        lambda: cell.from_input.weight.data.mul_(3),
        lambda: cell.from_hidden.register_forward_hook(lambda module, args, result: -result),
    ]
    for change in changes:
        change()
        with torch.no_grad():
            assert_near(fast(x), plain(x))


def test_train_and_eval_take_effect():
    cell = Formula(lambda cell, z, h: F.dropout(z.tanh(), 0.5, cell.training))
    layer, x = Recurrent(cell, backend="fused"), sequence(50, 4, 3)
    dropped = layer(x)[0] == 0
    assert 0.4 < dropped.float().mean() < 0.6
    assert not torch.equal(dropped[0], dropped[1])
    assert (layer.eval()(x)[0] != 0).all()


def test_a_seed_gives_the_loops_masks_to_a_cell_with_its_own_start():
    class Dropping(nn.GRUCell):
        def forward(self, x, h=None):
            return super().forward(F.dropout(x), h)

    assert_compiles(Dropping(3, 6), sequence(8, 4, 3), None, None, torch.rand(8, 4) < 0.3)


def test_a_hook_that_collects_values_sees_every_step():
    cell, seen = LSTMCell(5, 13), []
    cell.register_forward_hook(lambda module, args, result: seen.append(result[0]))
    with pytest.warns(FallbackWarning, match="keeps a tensor"):
        outputs = Recurrent(cell)(sequence(4, 2, 5))[0]
    assert torch.equal(torch.stack(seen[-4:]), outputs)


def test_a_mask_held_for_each_row_and_a_weight_made_by_a_hook_compile():
    cell = Formula(lambda cell, z, h: z.tanh() * cell.mask)
    cell.mask = torch.randn(4, 6, requires_grad=True)
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(cell.hidden)
    assert_compiles(cell, sequence(5, 4, 3), None, [5, 2, 0, 3], leaves=[cell.mask])


def test_a_convolutional_cell_runs_in_the_loop():
    class Convolutional(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Conv2d(2, 2, 3, padding=1)

        def forward(self, x, h=None):
            return torch.tanh(x if h is None else x + self.mix(h))

    layer, x = Recurrent(Convolutional()), torch.randn(3, 2, 2, 4, 4)
    with pytest.warns(FallbackWarning, match="`conv2d`"):
        outputs, h = layer(x, lengths=[3, 1])
    assert_near(h[1], x[0, 1].tanh())
    assert_near(outputs[1, :1], layer.cell(x[1, :1], x[0, :1].tanh()))


def test_a_cell_that_breaks_the_convention_is_told_how():
    x = sequence(4, 2, 3)
    with pytest.raises(GatewiseError, match="same shapes"):
        Recurrent(Formula(lambda cell, z, h: z[:, :2]))(x)
    with pytest.raises(GatewiseError, match="its new state"):
        Recurrent(Formula(lambda cell, z, h: (z, z, z)))(x)
    cell = Formula(lambda cell, z, h: z)
    del cell.state_sizes
    with pytest.raises(GatewiseError, match="pass state_sizes"):
        Recurrent(cell)(x)


CALLS = 0


class Schedule:
    __slots__ = ("step",)
    shared = 0

    def __init__(self):
        self.step = 0

    def __call__(self):
        self.step += 1
        return 1.0 if self.step < 9 else 0.5  # the first steps all look alike


def count_in_a_global():
    global CALLS
    CALLS += 1
    return 1 / CALLS


def count_on_a_class():
    Schedule.shared += 1
    return 1 / Schedule.shared


def count_in_a_closure():
    count = 0

    def gain():
        nonlocal count
        count += 1
        return 1 / count

    return gain


def count_in(holder):
    def gain():
        holder.deep["counts"][0] += 1
        return 1 / float(holder.deep["counts"][0])

    return gain


def count_in_a_large_array(size):
    counts = np.zeros(size)

    def gain():
        counts[0] += 1
        return 1.0 if counts[0] < 9 else 0.5

    return gain


def count_through(write):
    counts = torch.zeros(1)

    def gain():
        write(counts)
        return 1 / counts

    return gain


def add_one(counts):
    return counts.add_(1)


def count_in_a_custom_op():
    schedule = Schedule()

    @torch.library.custom_op("gatewise_tests::gain", mutates_args=())
    def gain(like: torch.Tensor) -> torch.Tensor:
        return torch.full_like(like, schedule())

    return partial(gain, torch.zeros(1))


# Each makes a function that gives a gain for the next step.
PYTHON_STATE = {
    "helper": Schedule,
    "global": lambda: count_in_a_global,
    "class": lambda: count_on_a_class,
    "closure": count_in_a_closure,
    "list": lambda: count_in(SimpleNamespace(deep={"counts": [0]})),
    "array": lambda: count_in(SimpleNamespace(deep={"counts": np.zeros(1)})),
    "tensor": lambda: count_in(SimpleNamespace(deep={"counts": torch.zeros(1)})),
    "tensor through NumPy": lambda: count_through(lambda t: np.add.at(t.numpy(), 0, 1)),
    "tensor through TorchScript": lambda: count_through(torch.jit.script(add_one)),
    "array.array": lambda: count_in(SimpleNamespace(deep={"counts": array.array("i", [0])})),
    "ctypes": lambda: count_in(SimpleNamespace(deep={"counts": (ctypes.c_int * 1)()})),
    "long list": lambda: partial(lambda many: many[-1](), [Schedule() for _ in range(1001)]),
    "large array": lambda: count_in_a_large_array(1 << 17),
    "huge array": lambda: count_in_a_large_array(1 << 21),
    "iterator": lambda: itertools.cycle([1.0, 1.0, 1.0, 0.5]).__next__,
    "generator": lambda: partial(next, (1 / n for n in itertools.count(1))),
    "random": lambda: lambda: 0.5 if random.random() < 0.2 else 1.0,
    "own Random": lambda: random.Random(0).random,
    "numpy": lambda: lambda: np.random.rand(),
    "numpy by another name": lambda: lambda source=np.random: source.rand(),
    "scipy": lambda: lambda: 1 - 0.5 * stats.bernoulli.rvs(0.2),
    "computed name": lambda: partial(
        lambda holder: getattr(holder, "Unnamed".lower())(), SimpleNamespace(unnamed=Schedule())
    ),
    "numpy Generator": lambda: lambda rng=np.random.default_rng(0): rng.random(),  # noqa: B008
    "torch Generator": lambda: partial(torch.rand, 1, generator=torch.Generator().manual_seed(0)),
}


@pytest.mark.filterwarnings("ignore:checkpoint=True saves no memory")
@pytest.mark.parametrize("name", PYTHON_STATE)
def test_a_cell_with_python_state_gives_the_numbers_of_a_loop_by_hand(name):
    def fresh_cell():
        global CALLS
        CALLS = Schedule.shared = 0
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        cell = Formula(lambda cell, z, h: z.tanh() * cell.gain())
        cell.gain = PYTHON_STATE[name]()
        return cell

    x, h, cell = sequence(30, 2, 3), torch.zeros(2, 6), fresh_cell()
    expected = torch.stack([h := cell(each, h) for each in x])
    layer = Recurrent(fresh_cell(), checkpoint=True)
    with pytest.warns(FallbackWarning):
        first, state = layer(x[:12])
    outputs = torch.cat([first, layer(x[12:], state)[0]])
    assert_near(outputs, expected)
    assert_near(*(torch.autograd.grad(y.sum(), x) for y in (outputs, expected)))


@pytest.mark.parametrize(
    "line",
    [
        "from .counter import gain",
        "from late.counter import gain",
        "gain = __import__('importlib').import_module(__package__ + '.counter').gain",
    ],
)
def test_compiled_code_that_a_step_imports_gets_no_trial_step(line, tmp_path, monkeypatch):
    sources = {
        "__init__": f"def formula(cell, z, h):\n    {line}\n    return z * gain()",
        "counter": "import ctypes\ncount = ctypes.c_int()\n"
        "def gain():\n    count.value += 1\n    return 1 / (1 + count.value // 8)",
    }
    (tmp_path / "late").mkdir()
    for name, source in sources.items():
        (tmp_path / "late" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.warns(FallbackWarning, match="compiled code"):
            Recurrent(Formula(__import__("late").formula))(sequence(30, 2, 3))
        assert sys.modules["late.counter"].count.value == 30
    finally:
        for name in ("late", "late.counter"):
            sys.modules.pop(name, None)


def test_an_import_in_another_thread_may_outlast_a_trace(tmp_path, monkeypatch):
    signals = SimpleNamespace(begun=threading.Event(), may_end=threading.Event())
    monkeypatch.setitem(sys.modules, "signals", signals)
    monkeypatch.setattr(builtins, "__import__", plain := builtins.__import__)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow.py").write_text("import signals\nsignals.begun.set()\nsignals.may_end.wait()")

    def formula(cell, z, h):
        import twins

        return z if twins else h

    other = threading.Thread(target=lambda: __import__("slow"), daemon=True)
    with PythonState(Formula(formula)).watching_imports():
        other.start()
        assert signals.begun.wait(30)
    signals.may_end.set()
    other.join()
    del sys.modules["slow"]
    assert builtins.__import__ is plain


def test_a_cell_compiles_though_pytest_has_rewritten_its_assert():
    def formula(cell, z, h):
        assert z.shape == h.shape
        return z.tanh()

    assert_compiles(Formula(formula), sequence(4, 2, 3))


def test_a_custom_op_is_not_traced():
    cell = Formula(lambda cell, z, h: z * cell.gain())
    cell.gain = count_in_a_custom_op()
    with pytest.raises(CompileError, match="custom op"):
        Recurrent(cell, backend="fused")(sequence(4, 2, 3))
    assert [cell.gain().item() for _ in range(9)] == [1.0] * 8 + [0.5]


def test_compiled_code_within_a_custom_op_is_allowed_a_trial_step():
    half = ctypes.c_float(0.5)

    @torch.library.custom_op("gatewise_tests::halved", mutates_args=())
    def halved(x: torch.Tensor) -> torch.Tensor:
        return x * half.value

    layer, x = Recurrent(Formula(lambda cell, z, h: halved(z)), backend="eager"), sequence(1, 2, 3)
    assert_near(torch.tensor(layer.stream(batch=2).step(x[0].detach())), layer(x)[0][0].detach())


def test_compiled_code_runs_in_the_loop_unless_it_is_a_known_librarys():
    cell = Formula(lambda cell, z, h: z.tanh() * bool(cell.compiled))
    cell.compiled = [abs, torch.tanh, torch._C._is_tracing, np.add, np.random.rand, [].append]
    assert_compiles(cell, sequence(4, 2, 3))
    for each in (onnxruntime.get_device, onnxruntime.RunOptions()):
        cell.compiled = each
        with pytest.raises(CompileError, match="`compiled`, whose compiled code may keep a state"):
            Recurrent(cell, backend="fused")(sequence(4, 2, 3))


def test_a_huge_array_is_no_obstacle_if_it_is_read_only_or_only_shares_a_name(monkeypatch):
    table = np.ones(1 << 21)
    table.flags.writeable = False
    monkeypatch.setitem(globals(), "tanh", np.ones(1 << 21))
    assert_compiles(Formula(lambda cell, z, h: z.tanh() * float(table[0])), sequence(4, 2, 3))


def test_finding_a_cells_state_does_not_advance_its_count():
    class Annealed(nn.GRUCell):
        def forward(self, x, h=None):
            return super().forward(x, h) * self.gain()

    cell = Annealed(3, 6)
    cell.gain = Schedule()
    with pytest.warns(FallbackWarning, match="`step`"):
        Recurrent(cell)(sequence(12, 2, 3), lengths=[12, 0])
    assert cell.gain.step == 12


@pytest.mark.filterwarnings("ignore::gatewise.scan.FallbackWarning")
def test_lazy_weights_are_initialised():
    cell = Formula(lambda cell, z, h: z.tanh())
    cell.input = nn.LazyLinear(6)
    Recurrent(cell)(sequence(12, 2, 3))
    assert 0.1 < cell.input.weight.abs().max() <= 3**-0.5
    assert_compiles(cell, sequence(12, 2, 3))


def test_a_seed_gives_the_loops_masks_in_either_direction_and_layout():
    cell = Formula(lambda cell, z, h: F.dropout(z.tanh()))
    options = {"bidirectional": True, "batch_first": True}
    assert_compiles(cell, sequence(3, 8, 3), None, [5, 2, 6], options=options)
    stacks = [
        Stack("gru", 3, (6, 4), dropout=0.5, batch_first=True, backend=b)
        for b in ("fused", "eager")
    ]
    stacks[1].load_state_dict(stacks[0].state_dict())
    assert_twins(*stacks, sequence(3, 8, 3))


def test_a_cell_that_was_refused_is_tried_again(monkeypatch):
    cell, traced = Formula(REFUSED["mixes the rows"]), []
    monkeypatch.setattr(dispatch, "trace", lambda *a, **k: traced.append(1) or trace(*a, **k))
    layer, x = Recurrent(cell), sequence(dispatch.STEPS_BETWEEN_TRIES // 2, 2, 3)
    with pytest.warns(FallbackWarning):
        layer(x)
    cell.formula = lambda cell, z, h: z.tanh()
    assert [(layer(x), len(traced))[1] for _ in range(4)] == [1, 1, 2, 3]


def test_a_flag_that_alternates_is_noticed_in_a_cell_with_its_own_start():
    class Alternating(nn.GRUCell):
        def forward(self, x, h=None):
            self.is_odd = not self.is_odd
            return super().forward(x if self.is_odd else -x, h)

    cell = Alternating(3, 6)
    cell.is_odd = False
    with pytest.raises(CompileError, match="`is_odd`"):
        Recurrent(cell, backend="fused")(sequence(4, 2, 3))
