"""Build exported C as a user would, and run it."""

import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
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


def assert_within_scale(found, expected, tolerance=1e-4):
    expected = np.asarray(expected, np.float64)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
