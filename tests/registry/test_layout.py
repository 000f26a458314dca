"""Rules of the source that import-linter cannot state."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import gatewise
from gatewise.registry import TASKS

TYPE_NAME = re.compile(r"(?<=^class )\w+|^[A-Z][a-z]\w*(?= = )", re.MULTILINE)


def test_no_modules_import_each_other():
    graph = grimp.build_graph("gatewise", cache_dir=None)
    # A package's __init__ names its lazily loaded classes for the type checker.
    modules = [name for name in graph.modules if not graph.find_children(name)]
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    assert len(list(TopologicalSorter(imports).static_order())) > len(TASKS)


def test_no_two_classes_or_type_aliases_share_a_name():
    sources = (path.read_text("utf-8") for path in Path(gatewise.__file__).parent.rglob("*.py"))
    names = Counter(name for source in sources for name in TYPE_NAME.findall(source))
    assert names["Floats"] == names["Estimator"] == 1
    assert [name for name, count in names.items() if count > 1] == []
