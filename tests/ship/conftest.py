from functools import cache

import pytest
from ship_models import trained

import gatewise

# These need a cross compiler and QEMU. `make test-cross` runs them.
collect_ignore = ["cross"]


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """From a kind of model to its ONNX file."""
    folder = tmp_path_factory.mktemp("exported")

    @cache
    def export(kind):
        return gatewise.export(trained(kind)[0], folder / f"{kind}.onnx").path

    return export
