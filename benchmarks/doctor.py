"""Does the doctor name a planted fault, leave healthy models alone, and give a fix that works?

The thresholds are set on the "dev" split. The "scored" split has other seeds, other data and, in
"scored-styles", other models.
"""

import logging
import time
from collections import defaultdict
from copy import deepcopy
from functools import cache, partial
from itertools import product

import doctor_dev_styles as dev_styles
import doctor_models as models
import doctor_scored_styles as scored_styles
import doctor_styles as styles
import doctor_tasks as tasks
import torch
from doctor_models import Patient
from harness import Results, parser, table

import gatewise
from gatewise.doctor import Recorder

# The seed, the short data sets with their lengths, and the one that needs a long memory.
SPLITS = {
    "dev": (0, [("waves", 40), ("etth1", 64)], ("adding", 200)),
    "scored": (1, [("vic_elec", 48), ("driven", 32), ("cmapss", 80)], ("recall", 250)),
}
STYLES = {"dev": dev_styles.STYLES, "scored": scored_styles.STYLES}
WIDTHS = (16, 32, 64)
STEPS, LONG_STEPS = 200, 400
# A fix recovers the twin's error if it comes within this share of it, plus a little.
SLACK, LITTLE = 0.15, 0.02
# Rows and steps. One batch is square, so that its shape does not tell the axes apart.
SHAPES = ((16, 40), (24, 24), (32, 96))
# What differs from the defaults.
TIMED_RUNS = {"vowels": {}, "vic_elec": {"members": 1, "max_steps": 1000}}


def told(findings):
    return [[each.code, each.severity, each.evidence] for each in findings]


def planted_in_models(split):
    seed, short, long = SPLITS[split]
    for fault, code, cells in models.FAULTS:
        sets = [long] if fault is models.vanishing else short
        for n, (cell, size) in enumerate(product(cells, range(3))):
            # Sizes, widths and data sets are crossed in turn, not in full.
            data, width = sets[(n + n // 3) % len(sets)], WIDTHS[(n + 2 * (n // 3)) % 3]

            def measure(fault=fault, shape=(cell, *data, width, seed + 10 * n), size=size, n=n):
                patient = Patient.healthy(*shape)
                fault(patient, size)
                with_loss = n % 2 == 0 or fault is models.leak
                return {"findings": told(patient.diagnose(with_loss))}

            yield f"{code} {fault.__name__} {cell} {data[0]} {size}", code, measure


def healthy_models(split):
    seed, short, long = SPLITS[split]
    cells = (*models.CELLS, "lstm", "gru", "layernorm-lstm", "slstm", "lstm-2.5")
    pairs = [*product(cells, short), *product(models.GATED, [long])]
    for n, (cell, data) in enumerate(pairs):

        def measure(train, shape=(cell, *data, WIDTHS[n % 2], seed + 10 * n)):
            patient, steps = Patient.healthy(*shape), LONG_STEPS if shape[1:3] == long else STEPS
            patient = patient.trained(steps)[0] if train else patient
            return {"findings": told(patient.diagnose(True) + patient.diagnose(False))}

        yield f"fresh {cell} {data[0]}", "plain torch, fresh", partial(measure, False)
        # These run step by step in torch, and train to the same weights as a twin that does not.
        if cell not in ("LSTMCell loop", "torch GRU", "torch RNN") or data == short[0]:
            yield f"trained {cell} {data[0]}", "plain torch, trained", partial(measure, True)

    for cell, bias in (("gatewise GRU", 3), ("gatewise GRU", 5), ("gatewise LSTM", 2)):

        def biased(cell=cell, bias=bias):
            patient = Patient.healthy(cell, long[0], long[1] // 4, 32, seed)
            patient.model.set_bias("forget", bias)
            patient = patient.trained(LONG_STEPS)[0]
            return {"findings": told(patient.diagnose(True) + patient.diagnose(False))}

        yield f"trained {cell} from a bias of {bias}", "plain torch, trained", biased


def fixes_in_models(split):
    seed, short, long = SPLITS[split]
    for fault, code, cells in models.FAULTS:
        if fault is models.bad_arithmetic:  # the fix is an edit to the model's own code
            continue
        sets = [long] * 2 if fault is models.vanishing else short
        quick = [cell for cell in cells if cell.startswith("gatewise")]
        for size, data in enumerate(sets):
            cell = quick[size % len(quick)]

            def measure(fault=fault, code=code, shape=(cell, *data, 16, seed), size=size):
                twin, patient = Patient.healthy(*shape), Patient.healthy(*shape)
                fault(patient, size)
                if fault in (models.collinear, models.leak):
                    twin.x[..., -1] = 0  # the planted column took this one's place
                steps = LONG_STEPS if shape[1:3] == long else STEPS
                cured, error = patient.fixed(patient.diagnose()[0]).trained(steps)
                errors = [patient.trained(steps)[1], error, twin.trained(steps)[1]]
                return {"findings": told(cured.diagnose()), "errors": errors}

            yield f"{code} {fault.__name__} {cell} {data[0]} {size}", code, measure


def planted_in_tasks(split):
    seed = SPLITS[split][0]
    for (fault, code), variant in product(tasks.FAULTS, range(tasks.TEXTS + 1)):
        if variant >= tasks.VARIANTS and fault not in tasks.IN_EVERY_TASK:
            continue

        def measure(fault=fault, variant=variant):
            job, twin = fault(seed * (1 + variant), variant)
            findings, error = job.run()
            result = {"findings": told(findings)}
            if twin and variant < 3 and findings:
                after, cured = job.fixed(findings[0]).run()
                result["fix"] = {"findings": told(after), "errors": [error, cured, twin.run()[1]]}
            return result

        yield f"{code} {fault.__name__} {variant}", code, measure


def healthy_tasks(split):
    seed = SPLITS[split][0]
    jobs = {
        f"synthetic {n}": tasks.usual(seed * (1 + n), n).in_full() for n in range(tasks.TEXTS + 1)
    }
    for name, job in (jobs | tasks.public(split)).items():
        for state, each in {"fresh": job.but(max_steps=1), "trained": job}.items():

            def measure(each=each):
                return {"findings": told(each.but(seed=seed).run()[0])}

            yield f"{state} {name}", f"tasks, {state}", measure


@cache
def styled(style, mistake, state):
    torch.manual_seed(0)
    return styles.trained(style(mistake)) if state == "trained" else style(mistake)


def style_case(style, mistake, state, shape, plant=None, with_loss=True):
    model = deepcopy(styled(style, mistake, state))
    torch.manual_seed(1)
    inputs, target = model.batch(*shape)
    if plant:
        plant(model, inputs)
    given = {"loss": model.loss, "target": target} if with_loss else {}
    return {"findings": told(gatewise.diagnose(model, inputs, **given).findings)}


def faults_of(style):
    """The name, the code, and the style's own mistake or else a function that plants the fault."""
    for mistake in style.mistakes:
        yield mistake, styles.MISTAKES[mistake], mistake, None
    sample = style()
    for n, _ in enumerate(sample.columns(sample.batch(4, 24)[0])):
        for code, change in {"unscaled-input": styles.unscale, "non-finite": styles.spoil}.items():
            yield f"column {n}", code, None, lambda m, x, n=n, f=change: f(m.columns(x)[n])
    for n, _ in enumerate(styles.gated_layers(sample)):
        yield (
            f"layer {n}",
            "forget-collapse",
            None,
            lambda m, _, n=n: styles.collapse(styles.gated_layers(m)[n]),
        )


def planted_in_styles(split):
    for style in STYLES[split]:
        for name, code, mistake, plant in faults_of(style):
            for state, shape in zip(("fresh", "fresh", "trained"), SHAPES, strict=True):
                key = f"{style.__name__} {code} {name} {state} {shape[0]}"
                yield key, code, partial(style_case, style, mistake, state, shape, plant)


def healthy_styles(split):
    for style, state, shape in product(STYLES[split], ("fresh", "trained"), SHAPES):

        def measure(case=(style, None, state, shape)):
            runs = [style_case(*case, with_loss=each)["findings"] for each in (True, False)]
            return {"findings": runs[0] + runs[1]}

        yield f"{style.__name__} {state} {shape[0]}", state, measure


def warned(result):
    return [code for code, severity, _ in result["findings"] if severity != "info"]


def is_first(result, code):
    first = result["findings"][:1]
    return (
        bool(first) and first[0][0] == code and (code == "unused-lookback" or bool(warned(result)))
    )


def is_gone(result, code):
    return code not in (warned(result) if code != "unused-lookback" else str(result["findings"]))


def recovers(result):
    _, cured, twin = result["errors"]
    return cured is not None and cured <= twin * (1 + SLACK) + LITTLE


def tally(title, cases, *tests):
    """Print how many cases of each group pass each test, and then those that fail."""
    counts, failures = defaultdict(list), []
    for key, group, result in cases:
        passed = [test(result, group) for _, test in tests]
        counts[group].append(passed)
        if not all(passed):
            failures.append(f"{key}: {result}")
    counts["all"] = [row for rows in counts.values() for row in rows]
    rows = [
        [group, len(each), *map(sum, zip(*each, strict=True))] for group, each in counts.items()
    ]
    print(table([title, "Cases", *(name for name, _ in tests)], rows), *failures, "", sep="\n")


def measured(results, split, *sources):
    return [
        (key, group, results.get(f"{split} {source.__name__} {key}", measure))
        for source in sources
        for key, group, measure in source(split)
    ]


def tally_findings(planted, healthy):
    tally("Planted fault", planted, ("Found first", is_first))
    tally("Healthy models", healthy, ("No warning", lambda result, _: not warned(result)))


def other_styles(results, split):
    tally_findings(
        *(measured(results, split, each) for each in (planted_in_styles, healthy_styles))
    )


def plain_models(results, split):
    """The rows of `accuracy` that no task's defaults bear on."""
    tally_findings(
        *(measured(results, split, each) for each in (planted_in_models, healthy_models))
    )
    measured(results, split, fixes_in_models)


def accuracy(results, split):
    planted = measured(results, split, planted_in_models, planted_in_tasks)
    tally_findings(planted, measured(results, split, healthy_models, healthy_tasks))
    fixes = measured(results, split, fixes_in_models)
    fixes += [(key, group, result["fix"]) for key, group, result in planted if "fix" in result]
    tests = ("Finding gone", is_gone), ("Loss recovered", lambda result, _: recovers(result))
    tally("Fix applied", fixes, *tests)


class Timed(Recorder):
    """A recorder that adds up the processor time spent in it."""

    seconds = 0.0

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if not name.startswith("on_") and name != "warn":
            return found

        def timed(*arguments):
            started = time.process_time()
            found(*arguments)
            Timed.seconds += time.process_time() - started

        return timed


def overhead(name):
    """The share of a run that the recorder takes, its closing examination included."""
    job = tasks.public("scored")[name]
    estimator = getattr(gatewise, job.kind)(**job.settings, **TIMED_RUNS[name])
    gatewise.estimator.base.Recorder, Timed.seconds = Timed, 0.0
    started = time.process_time()
    estimator.fit(job.data)
    seconds = time.process_time() - started
    steps = sum(stage.steps for stage in estimator.history)
    return [name, steps, f"{seconds:.1f}", f"{Timed.seconds / seconds:.1%}"]


def large(rows):
    torch.manual_seed(0)
    model, x = torch.nn.LSTM(8, 512), torch.randn(10_000, rows, 8)
    started = time.process_time()
    page = gatewise.diagnose(model, x).html()
    return [rows, f"{time.process_time() - started:.1f}", f"{len(page.encode()) / 1e6:.2f}"]


def cost(results):
    rows = [results.get(f"large {n}", partial(large, n)) for n in (1, 4, 8)]
    print(table(["Rows of 10,000 steps", "Seconds", "MB"], rows), "", sep="\n")
    rows = [results.get(f"overhead {n}", partial(overhead, n)) for n in TIMED_RUNS]
    print(table(["Run", "Steps", "Seconds", "Recorder"], rows))


if __name__ == "__main__":
    arguments = parser(__doc__, ["scored", "scored-styles", "cost"]).parse_args()
    logging.getLogger("gatewise").setLevel(logging.ERROR)
    saved = Results("doctor", arguments.fresh)
    for case in arguments.cases:
        if case == "cost":
            cost(saved)
        elif case.endswith("-styles"):
            other_styles(saved, case.removesuffix("-styles"))
        elif case.endswith("-plain"):
            plain_models(saved, case.removesuffix("-plain"))
        else:
            accuracy(saved, case)
