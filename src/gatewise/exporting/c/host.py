"""Build and run a program with this machine's C compiler."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gatewise.backends.c.program import CProgram
from gatewise.backends.c.weights import Float32s
from gatewise.errors import GatewiseError

COMPILERS = ("cc", "gcc", "clang")
# No exported file has this name, since a stem may not start with a dot.
DRIVER = ".driver"


def find_compiler() -> str | None:
    """$CC is not asked: where firmware is built, it often names a cross compiler."""
    return next((name for name in COMPILERS if shutil.which(name) and _works(name)), None)


def run_on_host(
    compiler: str, program: CProgram, files: Mapping[str, str], inputs: Float32s
) -> Float32s:
    """The outputs for (steps, inputs)."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_text(text, "utf-8")
        inputs.tofile(folder / "inputs")
        _build_and_run(compiler, folder, program.driver(), f"./{program.stem}.c")
        return np.fromfile(folder / "outputs", np.float32).reshape(len(inputs), -1)


def _works(compiler: str) -> bool:
    """It may be a stub that offers to install one, or lack the C library's headers."""
    try:
        with TemporaryDirectory() as name:
            _build_and_run(compiler, Path(name), "#include <math.h>\nint main(void) { return 0; }")
    except (GatewiseError, OSError):
        return False
    return True


def _build_and_run(compiler: str, folder: Path, driver: str, *sources: str) -> None:
    (folder / f"{DRIVER}.c").write_text(driver, "utf-8")
    executable = str(folder / f"{DRIVER}.exe")
    build = [compiler, "-std=c99", *sources, f"./{DRIVER}.c", "-lm", "-o", executable]
    for command in (build, [executable]):
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            said = (done.stderr.strip() or f"status {done.returncode}").splitlines()[0]
            raise GatewiseError(f"The code could not be built and run with {compiler}: {said}")
