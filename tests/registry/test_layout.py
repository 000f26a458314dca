"""Rules of the source that import-linter cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import gatewise
from gatewise.registry import TASKS


def test_no_modules_import_each_other():
    graph = grimp.build_graph("gatewise", cache_dir=None)
    # A package's __init__ names its lazily loaded classes for the type checker.
    modules = [name for name in graph.modules if not graph.find_children(name)]
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    assert len(list(TopologicalSorter(imports).static_order())) > len(TASKS)


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in Path(gatewise.__file__).parent.rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
