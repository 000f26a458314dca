"""Code that a recording sees otherwise than Python does gives a right file, or one that refuses."""

import logging
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, singledispatch

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.jit import is_tracing
from torch.onnx import is_in_onnx_export

import gatewise
from gatewise import GatewiseError
from gatewise.nn import Recurrent

log = logging.getLogger(__name__)


class Formula(nn.Module):
    input_size = state_sizes = 4

    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x, h=0):
        return self.formula(x + h, x.shape[0])


def exported(module, tmp_path):
    """A function that holds the file against the module, where its first axis is so long."""
    is_layer = isinstance(module, Recurrent)

    def probe(rows, steps):
        return {"x": torch.randn(2, rows, 4) if is_layer else torch.randn(steps, 4)}

    gatewise.export(module, tmp_path / "m.onnx", probe=probe)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")

    def assert_right(size):
        x = probe(size, size)["x"]
        expected = module(x)[0] if is_layer else module(x)
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], expected, atol=1e-5)

    return assert_right


FIXED_BY_TORCH = [
    lambda y, n: F.layer_norm(y, (4,), eps=n // 64 + 0.1),
    lambda y, n: F.pad(y[:, 1:], (0, 1), value=n // 64),
]


@pytest.mark.parametrize(
    "formula",
    [
        *FIXED_BY_TORCH,
        lambda y, n: y * torch.linspace(0, n // 64 + 1, 4),
        lambda y, n: y * torch.arange(n // 64, n // 64 + 4),
        lambda y, n: y * y[:, : n // 64 + 1].sum(1, keepdim=True),
        lambda y, n: y.roll(n // 64, 1),
    ],
)
def test_a_compiled_cell_refuses_a_batch_size_that_changes_an_argument(formula, tmp_path):
    assert_right = exported(Recurrent(Formula(formula), backend="eager"), tmp_path)
    assert_right(63)
    with pytest.raises(Exception, match=r"fixed number.*test_export_habits.py"):
        assert_right(64)


def test_a_compiled_cell_that_computes_with_the_rows_numbers_is_refused(tmp_path):
    cell = Formula(lambda y, n: y * (torch.arange(n)[:, None] // 64 + 1))
    with pytest.raises(GatewiseError, match="test_export_habits"):
        exported(Recurrent(cell, backend="eager"), tmp_path)


@pytest.mark.parametrize(
    "formula",
    [
        *FIXED_BY_TORCH,
        lambda y, n: 2 * y if not is_tracing() and n > 63 else y,
        lambda y, n: 2 * y if isinstance(n, int) and n > 63 else y,
    ],
)
def test_a_module_refuses_a_length_that_its_recording_does_not_follow(formula, tmp_path):
    assert_right = exported(Formula(formula), tmp_path)
    assert_right(63)
    with pytest.raises(Exception, match=r"guard.*test_export_habits.py"):
        assert_right(64)


@lru_cache
def ramp(n):
    return torch.arange(n)[:, None] / n


def ramped(y, n):
    return y * ramp(n)


def counting_down(y, n):
    blocks = n
    blocks //= 64
    return y * (n // 64) + blocks


def reporting(y, n):
    rows = int(n)
    message = f"{rows} rows"
    log.log(logging.DEBUG, message)
    if y.dim() != 2:
        raise ValueError(message)
    return y.tanh()


@pytest.mark.parametrize(
    "formula",
    [
        ramped,
        lambda y, n: y if torch.is_tensor(n) else y * (n // 64),
        lambda y, n: y if is_in_onnx_export() else y * (n // 64),
        lambda y, n: y / n**0.5 * ((n + 63) // 64),
        counting_down,
        reporting,
    ],
)
def test_a_module_takes_any_length(formula, tmp_path):
    exported(Formula(formula), tmp_path)(100)


@pytest.mark.parametrize(
    "formula",
    [
        lambda y, n: y.view(n * 2, 2).tanh().view(n, 4) + y.new_ones(n, 4),
        lambda y, n: y * y[torch.arange(len(y))[:, None], y.argsort(1)],
        reporting,
    ],
)
def test_a_cell_takes_any_batch_size(formula, tmp_path):
    exported(Recurrent(Formula(formula), backend="eager"), tmp_path)(100)


def is_exporting():
    return is_tracing() or is_in_onnx_export()


def rescale(y, n):
    assert n > 0
    if int(n) > 4096:
        y.mul_(2)


def rescales_in_a_helper(y, n):
    if not is_tracing():
        rescale(y, n)
    return y


def rescales_after_a_return(y, n):
    def finish(y, n):
        if is_tracing():
            return
        rescale(y, n)

    finish(y, n)
    return y


def discards_a_result(y, n):
    if not is_tracing():
        _ = y.mul_(math.ceil(n / 4096))
    return y


def reads_in_a_comprehension(y, n):
    blocks = 1
    if not is_tracing():
        blocks = math.ceil(n / 4096)
        log.debug(blocks)
    return sum(y * blocks for _ in range(2))


def keeps_a_loops_variable(y, n):
    block = 0
    if not is_tracing():
        for block in range(int(n) // 4096 + 1):
            log.debug(block)
    return y * (block + 1)


@pytest.mark.parametrize(
    "formula",
    [
        lambda y, n: y if is_tracing() else y * math.ceil(n / 4096),
        lambda y, n: y if is_exporting() or int(n) < 4096 else 2 * y,
        lambda y, n: y if torch._C._get_tracing_state() else y * (n // 4096 + 1).bit_length(),
        lambda y, n: y / (n.sqrt() if is_in_onnx_export() else math.sqrt(n)),
        rescales_in_a_helper,
        rescales_after_a_return,
        discards_a_result,
        reads_in_a_comprehension,
        keeps_a_loops_variable,
    ],
)
def test_a_path_kept_for_recordings_does_not_replace_one_that_is_refused(formula, tmp_path):
    with pytest.raises(GatewiseError, match=r"asks if it is recorded \(test_export_habits.py, l"):
        exported(Formula(formula), tmp_path)
    assert not (tmp_path / "m.onnx").exists()


class Checked(nn.Module):
    """Torch cannot write `median` as ONNX, so each check must be skipped."""

    def __init__(self, check):
        super().__init__()
        self.check = check

    def forward(self, x):
        self.check(self, x)
        return x.tanh()

    def plainly(self, x):
        if not torch.jit.is_tracing():
            assert x.median() < 100

    def in_a_loop(self, x):
        if not is_tracing():
            steps, _ = map(int, x.shape)
            for step in range(steps):
                if x[step].median() > 100:
                    raise ValueError(step)
        return x

    def in_blocks(self, x):
        if not is_tracing():
            with torch.no_grad():
                limit = 100 + float(x.median())
                try:
                    if any(each > limit for each in x.flatten().tolist()):
                        raise ValueError
                except ValueError:
                    log.warning("Large.")
        return x

    def by_torch(self, x):
        if is_tracing():
            pass
        else:
            torch._check(x.shape[0] > 0)
            torch.testing.assert_close(x.median(), x.median())
        return x

    def in_a_helper(self, x):
        if not is_exporting():
            self.validate(x)
        return x

    def after_a_return(self, x):
        if is_tracing():
            return
        self.validate(x)

    @torch.no_grad()
    def validate(self, x):
        """Has no effect."""
        assert x.median() < 100


@pytest.mark.parametrize(
    "check", ["plainly", "in_a_loop", "in_blocks", "by_torch", "in_a_helper", "after_a_return"]
)
def test_a_check_that_a_recording_skips_is_left_out(check, tmp_path):
    exported(Checked(getattr(Checked, check)), tmp_path)(100)
    assert b"guard" not in (tmp_path / "m.onnx").read_bytes()


def checks_what_it_changed(y, n):
    z = y.mul_(math.ceil(n / 4096))
    if z.dim() != 2:  # pytest rewrites an `assert` so that it reads all variables
        raise ValueError
    return y


@torch.no_grad()
def scaled(y, factor):
    y *= factor
    return y


def checks_what_a_helper_changed(y, n):
    if not is_tracing():
        assert scaled(y, math.ceil(n / 4096)).dim() == 2
    return y


def sets_a_variable_in_a_check(y, n):
    if (blocks := math.ceil(n / 4096)) < 1:
        raise ValueError
    return y * blocks


def suppresses_a_check(y, n):
    rows = int(n)
    with suppress(ValueError):
        if rows > 4096:
            raise ValueError
        y = 2 * y
    return y


def applied(function, *arguments):
    return function(*arguments)


class Noting:
    def log(self, factor):
        self.factor = factor


@contextmanager
def forgiving():
    with suppress(ValueError):
        yield


scaled_without_source = eval("lambda y, factor: y.mul_(factor)")


def prints_what_has_no_source(y, n):
    print(scaled_without_source(y, math.ceil(n / 4096)).dim())
    return y


def prints_what_an_argument_changed(y, n):
    print(applied(scaled, y, math.ceil(n / 4096)).dim())
    return y


def prints_what_a_flag_changed(y, n):
    print(torch.nn.functional.leaky_relu(y, 0.1 * math.ceil(n / 4096), True).dim())
    return y


def uses_what_it_logged(y, n):
    notes = Noting()
    notes.log(math.ceil(n / 4096))
    return y * notes.factor


def forgives_a_check(y, n):
    with forgiving():
        if int(n) > 4096:
            raise ValueError
        return 2 * y
    return y


@pytest.mark.parametrize(
    "formula",
    [
        prints_what_has_no_source,
        prints_what_an_argument_changed,
        prints_what_a_flag_changed,
        uses_what_it_logged,
        forgives_a_check,
        checks_what_it_changed,
        checks_what_a_helper_changed,
        sets_a_variable_in_a_check,
        suppresses_a_check,
    ],
)
def test_a_check_with_an_effect_keeps_its_fixed_number(formula, tmp_path):
    with pytest.raises(GatewiseError, match=r"fixed number.*test_export_habits.py"):
        exported(Formula(formula), tmp_path)


def test_a_comparison_whose_error_is_caught_is_not_left_out(tmp_path):
    def formula(y, n):
        with suppress(AssertionError):
            torch.testing.assert_close(n // 4096, 0 * n)
            return -y
        return y

    with pytest.raises(GatewiseError, match=r"test_export_habits.py, line"):
        exported(Formula(formula), tmp_path)


def is_short(n):
    if not is_tracing():
        assert n < 64


@pytest.mark.parametrize(
    ("check", "in_cell"),
    [
        (is_short, False),
        (is_short, True),
        (lambda n: torch._assert(n < 64, "long"), False),
        (lambda n: torch._check(n < 64), False),
    ],
)
def test_a_check_whose_error_is_caught_is_a_branch(check, in_cell, tmp_path):
    def formula(y, n):
        try:
            check(n)
        except (AssertionError, RuntimeError):
            return -y.tanh()
        return y.tanh()

    module = Recurrent(Formula(formula), backend="eager") if in_cell else Formula(formula)
    assert_right = exported(module, tmp_path)
    assert_right(63)
    with pytest.raises(Exception, match=r"guard.*test_export_habits.py"):
        assert_right(64)


@pytest.mark.parametrize("in_cell", [False, True])
def test_checks_stay_mere_checks_though_the_exports_own_caller_catches(in_cell, tmp_path):
    def formula(y, n):
        torch._check(n > 0)
        torch.testing.assert_close(y.median(), y.median())
        try:
            peak = float(y.max())
            if peak > 100:
                raise ValueError
        except ValueError:
            log.warning("Large.")
        try:
            if (rows := int(n)) > 4096:
                raise KeyError(rows)
            return y.tanh()
        except KeyError as error:
            raise ValueError from error

    module = Recurrent(Formula(formula), backend="eager") if in_cell else Formula(formula)
    with suppress(KeyboardInterrupt):
        exported(module, tmp_path)(100)


def test_an_op_that_torch_writes_wrongly_is_found_at_far_lengths(tmp_path):
    class Miswritten(torch.autograd.Function):
        @staticmethod
        def forward(context, y):
            return y * (1 + len(y) // 128)

        @staticmethod
        def symbolic(graph, y):
            return graph.op("Identity", y)

    with pytest.raises(GatewiseError, match=r"length 130.*differs from the original"):
        exported(Formula(lambda y, n: Miswritten.apply(y)), tmp_path)


def gain(n):
    return 2 if type(n) is int and n > 1000 else 1


def matching(y, n):
    match n:
        case int():
            return y * (1 + n // 1000)
    return y


def trying(y, n):
    try:
        return y * n.clamp(max=1)
    except AttributeError:
        return y * (1 + n // 1000)


cached_gain, dispatched_gain = lru_cache(gain), singledispatch(lambda n: 1)
dispatched_gain.register(int, lambda n: 1 + n // 1000)


def cached(y, n):
    return y * cached_gain(n)


@pytest.mark.parametrize("in_cell", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        lambda y, n: 2 * y if type(n) is int and n > 1000 else y,
        lambda y, n: y if hasattr(n, "shape") else y * (1 + n // 1000),
        lambda y, n: y * math.prod([gain(each) for each in (3, n, torch.ones(()))]),
        lambda y, n: y * dispatched_gain(n),
        lambda y, n: y * (1 + n // 1000 * int(type(n) is int)),
        lambda y, n: y * (1 + n // 1000 * {int: 1}.get(n.__class__, 0)),
        lambda y, n: y * (1 + n // 1000 * int(hasattr(n, "bit_length"))),
        lambda y, n: y if is_tracing() else y * gain(n),
        matching,
        trying,
        cached,
    ],
)
def test_code_that_goes_another_way_while_recorded_is_refused(formula, in_cell, tmp_path):
    module = Recurrent(Formula(formula), backend="eager") if in_cell else Formula(formula)
    with pytest.raises(GatewiseError, match=r"another way.*test_export_habits.py, line \d+"):
        exported(module, tmp_path)


class Keeping(nn.Module):
    input_size = state_sizes = 4

    def __init__(self, use):
        super().__init__()
        self.use, self.calls, self.total, self.history = use, 0, 0.0, []

    def forward(self, x, h=0):
        y = self.use(self, (x + h).tanh())
        self.norm = y.norm().item()
        self.middle = y.median().item()  # which torch cannot write as ONNX
        self.total = 0.9 * self.total + y.mean().item() / 10
        self.history.append({"peak": y.max().item(), "rows": y.detach().numpy()})
        log.debug(f"{self.norm:.2f}")
        self.calls += 1
        return y


def taking_turns(module, y):
    if module.calls % 2:
        module.odd = True
    return y


@pytest.mark.parametrize("in_cell", [False, True])
def test_a_value_that_is_only_kept_needs_no_guard(in_cell, tmp_path):
    module = Keeping(taking_turns)
    exported(Recurrent(module, backend="eager") if in_cell else module, tmp_path)(100)
    assert b"guard" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    "use",
    [
        lambda m, y: -y if m.total > 1e6 else y,
        lambda m, y: -y if math.sqrt(abs(m.total)) > 1e6 else y,
        lambda m, y: -y if type(m.total) is float and m.total > 1e6 else y,
        lambda m, y: -y if f"{m.total}" == "nan" else y,
        lambda m, y: y * (1 + abs(m.total) // 1e6),
        lambda m, y: F.dropout(y, m.total * 0, training=False),
        lambda m, y: -y if m.history and m.history[-1]["rows"].max() > 1e6 else y,
    ],
)
def test_a_kept_value_that_reaches_a_tensor_or_a_branch_is_refused(use, tmp_path):
    with pytest.raises(GatewiseError, match=r"fixed number.*test_export_habits.py"):
        exported(Keeping(use), tmp_path)


def test_a_debuggers_tracer_is_put_back(tmp_path):
    before = sys.gettrace()
    sys.settrace(tracer := lambda *event: None)
    try:
        exported(Formula(ramped), tmp_path)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)


@pytest.mark.parametrize(
    "count",
    [
        lambda y, n: torch.ones(n).sum(),
        lambda y, n: torch.ones(n, 4).exp().sum(0),
        lambda y, n: torch.ones_like(y).sum() / 4,
    ],
)
def test_a_cell_may_count_its_rows_through_tensors(count, tmp_path):
    cell = Formula(lambda y, n: y * (1 + count(y, n) // 1000))
    exported(Recurrent(cell, backend="eager"), tmp_path)(1001)


def test_a_chaotic_cell_is_not_refused_for_its_rounding_errors(tmp_path):
    cell = Formula(lambda y, n: 1.2 * torch.sin(y + y.roll(1, 1)))
    layer = Recurrent(cell, backend="eager")
    torch.manual_seed(0)
    x = torch.randn(520, 1, 4)
    assert (layer(x)[0] - layer(x * (1 + 1e-6))[0]).abs().max() > 0.1
    gatewise.export(layer, tmp_path / "m.onnx")


def test_a_variable_that_is_logged_and_used_keeps_its_guard(tmp_path):
    def formula(y, n):
        blocks = math.ceil(n / 64)
        blocks = int(n) // 64 + blocks
        log.debug(blocks)
        return y * blocks

    with pytest.raises(GatewiseError, match="fixed number"):
        exported(Formula(formula), tmp_path)


def test_exports_from_several_threads_leave_no_patch_behind_though_one_fails(tmp_path):
    def patched():
        return isinstance, torch.Tensor.__hash__, torch._C._is_tracing

    def export(number):
        (tmp_path / str(number)).mkdir()
        formula = ramped if number else lambda y, n: y * range(n)[8 if type(n) is not int else 0]
        exported(Formula(formula), tmp_path / str(number))(100)

    before = patched()
    with ThreadPoolExecutor(3) as pool:
        failing, *others = [pool.submit(export, number) for number in range(3)]
    assert isinstance(failing.exception(), IndexError)
    assert [each.exception() for each in others] == [None, None]
    assert patched() == before


@pytest.mark.filterwarnings("ignore")
def test_other_threads_trace_and_compile_as_usual(tmp_path):
    answers = set()

    def asking(x):
        n = x.shape[0]
        answers.add((is_tracing(), isinstance(n, int), n in {1}))
        return x + 1

    @torch.compile(backend="eager", fullgraph=True)
    def compiled(x):
        return x + isinstance(x, torch.Tensor)

    def formula(y, n):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: compiled(torch.ones(1)).item()).result() == 2
            pool.submit(lambda: torch.jit.trace(asking, torch.ones(1), check_trace=False)).result()
        return y.tanh()

    exported(Formula(formula), tmp_path)
    assert answers == {(True, False, False)}


class Around(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.layer, self.offset = formula, gatewise.nn.GRU(4, 4), 0

    def forward(self, x):
        return self.formula(self, x)


@dataclass
class Boxed:
    value: torch.Tensor
    loss: None = None


def only_stores(module, x):
    module.kept = module.layer(x)[0]
    return x * 2


def keeps_an_offset(module, x):
    module.offset += x.shape[0]
    return x + module.offset


def asserts_finite(y, n):
    assert torch.isfinite(y).all()
    return y


@pytest.mark.parametrize(
    "formula",
    [
        only_stores,
        lambda module, x: module.layer(x)[1],
        lambda module, x: x + (torch.arange(len(x)).sin() + torch.ones(len(x)))[:, None],
    ],
)
def test_ordinary_code_around_a_layer_exports(formula, tmp_path):
    exported(Around(formula).requires_grad_(False), tmp_path)(70)


def test_a_layer_that_is_only_stored_is_left_out_when_quantising(tmp_path):
    def probe(rows, steps):
        return {"x": torch.randn(steps, rows, 4)}

    module = Around(lambda module, x: module.head(only_stores(module, x)))
    module.head, options = nn.Linear(4, 4), {"precision": "int8", "tolerance": 0.1}
    assert not gatewise.export(module, tmp_path / "m.onnx", probe=probe, **options).recurrences


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda module, x: {"norm": x.norm().item()}, r"result\['norm'\] is of type float"),
        (lambda module, x: None, "returns no tensor"),
        (lambda module, x: x.renorm(2, 0, 1.0), r"habits.py, line \d+.*renorm"),
        (lambda module, x: F.max_pool1d(x.T, x.shape[0]), r"fixed number.*habits.py, line"),
        (keeps_an_offset, "changes `offset`"),
    ],
)
def test_a_refusal_names_its_cause(formula, message, tmp_path):
    with pytest.raises(GatewiseError, match=message):
        exported(Around(formula), tmp_path)


def test_a_loop_over_rows_is_named(tmp_path):
    cell = Formula(lambda y, n: torch.stack([y[row] for row in range(n)]))
    with pytest.raises(GatewiseError, match=r"fixed number.*habits.py, line"):
        exported(Recurrent(cell, backend="eager"), tmp_path)


def test_a_cell_keeps_its_assert_on_a_value(tmp_path):
    exported(Recurrent(Formula(asserts_finite), backend="eager"), tmp_path)(70)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    with pytest.raises(Exception, match=r"guard.*habits.py"):
        session.run(None, {"x": np.full((2, 3, 4), np.inf, np.float32)})


def test_a_dataclass_may_be_returned_and_once_registered_taken(tmp_path):
    @dataclass
    class Batch:
        value: torch.Tensor

    def probe(rows, steps):
        return {"x": Batch(torch.randn(steps, rows, 4))}

    module, path = Around(lambda module, x: Boxed(x.value * 2)), tmp_path / "m.onnx"
    with pytest.raises(GatewiseError, match="register_dataclass"):
        gatewise.export(module, path, probe=probe)
    torch.export.register_dataclass(Batch)
    gatewise.export(module, path, probe=probe)
    ones = np.ones((5, 2, 4), np.float32)
    np.testing.assert_equal(
        onnxruntime.InferenceSession(path).run(None, {"x_value": ones}), [ones * 2]
    )


class Asking(Formula):
    LONG = 1000

    @property
    def costly(self):
        log.warning("Computed.")

    def forward(self, x):
        return self.formula(self, x.tanh(), x.shape[0])


@pytest.mark.parametrize(
    "use",
    [
        lambda m, y, n: 2 * y if n < type(m).LONG else y,
        lambda m, y, n: 2 * y if y.size(0) != m.__class__.LONG else y,
        lambda m, y, n: 2 * y if type(n) not in (list, tuple) else y,
        lambda m, y, n: 2 * y if y.device.type == "cpu" else y.type(m.costly),
        lambda m, y, n: 2 * y if m.LONG or hasattr(m, "costly") else y,
        lambda m, y, n: type([y])(2 * each for each in [y])[0].type(y.dtype),
    ],
)
def test_other_questions_about_types_are_not_refused_and_have_no_effect(use, tmp_path, caplog):
    exported(Asking(use), tmp_path)(100)
    assert "Computed" not in caplog.text
