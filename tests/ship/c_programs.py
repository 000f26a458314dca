"""Build exported C as a user would, and run it."""

import ast
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
MAIN = """
#include <stdio.h>
#include "NAME.h"

int main(void)
{
    NAME_state state;
    float x[UPPER_INPUTS], y[UPPER_OUTPUTS];
    FILE *inputs = fopen("x.bin", "rb"), *outputs = fopen("y.bin", "wb");
    NAME_reset(&state);
    while (fread(x, sizeof x, 1, inputs) == 1) {
        NAME_step(&state, x, y);
        fwrite(y, sizeof y, 1, outputs);
    }
    return fclose(inputs) || fclose(outputs) || NAME_self_test();
}
"""

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def call(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_c(source, inputs, compiler=("cc", *SANITIZED), runner=(), libraries=()):
    """The outputs for (steps, inputs). The self-test must pass too."""
    folder, name = source.parent, source.stem
    (folder / "main.c").write_text(MAIN.replace("NAME", name).replace("UPPER", name.upper()))
    np.asarray(inputs, np.float32).tofile(folder / "x.bin")
    files = ["main.c", source.name, f"{name}_test.c", f"-D{name.upper()}_NO_MAIN"]
    call(folder, *compiler, *STRICT, *files, *libraries, "-lm", "-o", "main")
    call(folder, *runner, "./main")
    return np.fromfile(folder / "y.bin", np.float32).reshape(len(inputs), -1)


def assert_c_equals_predict(model, data, source, tolerance=1e-4, **building):
    """`data` is one sequence. The inputs go by what the header says, as a user's would."""
    lists = {
        name: [ast.literal_eval(f"b{text}").decode() for text in re.findall(r'"[ -~]*"', body)]
        for name, body in re.findall(r"#define NET_(\w+) \{(.*?)\n\}", header_of(source), re.S)
    }
    x = data[lists["INPUT_NAMES"]].copy()
    for position, name in enumerate(x):
        if categories := lists.get(f"X{position}_CATEGORIES"):
            x[name] = pd.Index(categories).get_indexer(x[name])
        else:
            x[name] = x[name].astype(np.float32)
            data = data.assign(**{name: x[name].astype(float)})
    found = pd.DataFrame(run_c(source, x, **building), columns=lists["OUTPUT_NAMES"])
    expected = model.predict_table(data)
    if len(expected) == 1:
        ends = np.unique(np.geomspace(1, len(data), 8).round().astype(int))
        expected = pd.concat([model.predict_table(data[:end]) for end in ends])
        found = found.iloc[ends - 1]
    measures = list(expected[list(found)].select_dtypes("float"))
    assert_within_scale(found[measures], expected[measures], tolerance)
    for name in set(found) - set(measures):
        choices = {"cause": lists["INPUT_NAMES"], "alarm": "01"}.get(name) or lists["CLASS_NAMES"]
        chosen = np.array(list(choices))[found[name].astype(int)]
        assert np.mean(chosen != expected[name].astype(str).to_numpy()) <= 10 * tolerance


def header_of(source):
    """With whatever is not ASCII as an escape, which a bytes literal can hold."""
    return source.with_suffix(".h").read_bytes().decode("ascii", "backslashreplace")


def assert_within_scale(found, expected, tolerance=1e-4):
    expected = np.asarray(expected, np.float64)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
