"""The largest input that gatewise takes on. `docs/limits.md` explains each figure."""

from gatewise.errors import GatewiseError

LIMITS = {
    "bytes": 2_000_000_000,
    "rows": 50_000_000,
    "columns": 100_000,
    "cells": 200_000_000,
    "series": 1_000_000,
    "steps": 50_000_000,
    "categories": 10_000,
    "lookback": 100_000,
    "horizon": 10_000,
}


def check_limit(name: str, value: int, where: str) -> None:
    """Refuse `value` if it is past the limit called `name`. `where` is a file or an option."""
    if value > LIMITS[name]:
        raise GatewiseError(f"{where}: the limit for {name} is {LIMITS[name]:,}, not {value:,}.")
