"""Exported C on an emulated Cortex-M4, which reads and writes its files by semihosting."""

from pathlib import Path

import numpy as np
import pytest
import torch
from c_programs import assert_c_equals_predict, assert_within_scale, call, run_c
from ship_cells import TwoStage
from ship_models import pumps

import gatewise

START = str(Path(__file__).with_name("cortex_m4_start.c"))
GCC = "arm-none-eabi-gcc -O2 -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16".split()
ON_THE_BOARD = {
    "compiler": [*GCC, "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", START],
    "runner": "qemu-system-arm -M mps2-an386 -display none -nic none -semihosting -kernel".split(),
}


@pytest.fixture(scope="module")
def detector():
    return gatewise.Detector().fit(pumps(3000, channels=8).drop(columns=["unit", "down"]))


def test_a_trained_detector(detector, tmp_path):
    data = pumps(10_000, channels=8).drop(columns=["unit", "down"])
    data.loc[4000:4200, "s3"] += 4
    data.loc[7000:7010, "s5"] = np.nan
    assert detector.predict(data)["alarm"][4000:4200].mean() > 0.5
    source = gatewise.export(detector, tmp_path / "net.c").path
    assert_c_equals_predict(detector, data, source, **ON_THE_BOARD)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_detector_of_8_channels_fits_64_kb_of_flash_and_8_of_ram(precision, detector, tmp_path):
    costs = gatewise.export(detector, tmp_path / "net.c", precision=precision).costs
    # Linked with no start-up code, it is the step and all that it takes from the C library.
    linking = ["-nostartfiles", "--specs=nano.specs", "-Wl,--entry=net_step,--gc-sections"]
    call(tmp_path, *GCC, "-fstack-usage", "-c", "net.c")
    call(tmp_path, *GCC, *linking, "net.o", "-lm", "-o", "net.elf")
    code, data, zeroed = map(int, call(tmp_path, "arm-none-eabi-size", "net.elf").split()[6:9])
    stack = sum(int(line.split()[-2]) for line in (tmp_path / "net.su").read_text().splitlines())
    flash, ram = code + data, data + zeroed + stack + costs.state
    print(f"\n{precision}: {flash:,} bytes of flash and {ram:,} of RAM; {costs}")
    assert costs.weights < flash <= 64_000
    assert costs.state + costs.stack <= ram <= 8000


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.03)])
@torch.no_grad()
def test_a_custom_cell(precision, tolerance, tmp_path):
    torch.manual_seed(0)
    layer, x = gatewise.nn.Stack(TwoStage, 5, (16, 7)), torch.randn(10_000, 5)
    source = gatewise.export(layer, tmp_path / "net.c", precision=precision).path
    assert_within_scale(run_c(source, x, **ON_THE_BOARD), layer(x[:, None])[0][:, 0], tolerance)
