"""Names that a package offers without importing their modules until they are used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


def lazy_names(package: str, **homes: str) -> Callable[[str], Any]:
    """A `__getattr__` for a package. Each keyword gives a name's place, as "module:name"."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(homes[name])

    return find
