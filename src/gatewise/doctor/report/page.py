"""The shell of every page. Whatever a template is given is escaped, unless it is a chart."""

import os
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from gatewise import __version__
from gatewise.data import check_output, replacing
from gatewise.data.outputs import PAGE
from gatewise.doctor.wording import number, share
from gatewise.keywords import phrased
from gatewise.wording import counted

HOME = "gatewise.doctor.report"


def render(template: str, package: str = HOME, **values: Any) -> str:
    """Fill a template from a package's `templates` folder. It may extend "page.html"."""
    return _environment(package).get_template(template).render(values, version=__version__)


def save(page: str, path: str | os.PathLike[str]) -> None:
    check_output(path, kind=PAGE)
    with replacing(path) as temporary:
        Path(temporary).write_text(page, encoding="utf-8", errors="replace")


def inline(page: str) -> str:
    """For a notebook. A frame keeps the page's styles and the notebook's apart."""
    style = "width:100%;height:860px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(HOME)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, share=share, counted=counted, phrased=phrased)
    return environment
