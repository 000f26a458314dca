"""The errors that gatewise raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

from gatewise.keywords import phrased


class GatewiseError(ValueError):
    """A refusal that the user can act on: the message names the cause and the fix."""

    def __str__(self) -> str:
        return phrased(super().__str__())


class CompileError(GatewiseError):
    """A cell that cannot become a kernel. It may still run in the Python loop."""


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Around the imports of an optional feature: say what to install if one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GatewiseError(
            f'{what} needs the package {error.name}: pip install "gatewise[{extra}]"'
        ) from None
