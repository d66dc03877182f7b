"""Imports flow one way, private names stay private, and light parts stay light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import dgl_textssl

PACKAGE = Path(dgl_textssl.__file__).parent
ORDER = ["cli", "classifiers", "report", "training", "graphs", "text", "data", "nn", "ops"]
UNKNOWN_TO = {
    "cli": {"torch", "dgl"},
    "report": {"training", "graphs", "nn", "ops", "torch"},
    "training": {"text", "graphs"},
    "text": {"dgl", "nn"},
    "data": {"torch", "nn", "ops"},
    "ops": {"dgl"},
}
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}
TREES = {module: ast.parse(file.read_text(encoding="utf-8")) for module, file in FILES.items()}


def imports(module):
    """The full name of everything that a module imports anywhere, inside functions and for type checking too."""
    home = FILES[module].relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, source = getattr(node, "level", 0), getattr(node, "module", None)
            prefix = [*(home[: len(home) - level + 1] if level else ()), *(source.split(".") if source else ())]
            yield from (".".join([*prefix, alias.name]) for alias in node.names)


def own_imports(module):
    """The package's modules that a module imports. Of the package itself, modules take only its version."""
    names = (name for name in imports(module) if name.startswith(f"{PACKAGE.name}."))
    return {name if name in FILES else name.rpartition(".")[0] for name in names} - {PACKAGE.name, module}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def definitions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.id if isinstance(node, ast.Name) else node.attr


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_parts_below_it(part):
    forbidden = {*ORDER[: ORDER.index(part)], *UNKNOWN_TO.get(part, ())}
    modules = [module for module in FILES if module.split(".")[1:2] == [part]]
    found = {(m, name.removeprefix(f"{PACKAGE.name}.").split(".")[0]) for m in modules for name in imports(m)}
    assert found and not {pair for pair in found if pair[1] in forbidden}


def test_every_part_has_its_place():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(ORDER)


def test_imports_lead_to_modules_that_exist_and_form_no_circle():
    graph = {module: own_imports(module) for module in FILES}
    assert set().union(*graph.values()) <= set(FILES)
    graphlib.TopologicalSorter(graph).prepare()


def test_the_methods_know_nothing_of_each_other_and_their_common_part_of_neither():
    for folder in "common", "textssl", "hgat":
        home = f"{PACKAGE.name}.classifiers"
        used = {name for module in FILES if module.startswith(f"{home}.{folder}") for name in own_imports(module)}
        assert {name.split(".")[2] for name in used if name.startswith(home)} == {"common", folder}


def test_the_common_part_tests_for_no_method():
    """Only the tables of settings and rules name a method."""
    common = [module for module in FILES if module.startswith(f"{PACKAGE.name}.classifiers.common.")]
    constants = ((module, node) for module in common for node in ast.walk(TREES[module]))
    naming = {module for module, node in constants if getattr(node, "value", None) in ("textssl", "hgat")}
    assert {module.rpartition(".")[2] for module in naming} == {"settings", "rules"}


def test_no_module_uses_anothers_private_names():
    """A class may use what it inherits. Modules such as ``_files`` are private to the package, not to a module."""
    defined = {module: set(filter(is_private, definitions(tree))) for module, tree in TREES.items()}
    ours, found = set().union(*defined.values()), []
    for module, tree in TREES.items():
        imported = (name for name in imports(module) if name.startswith(PACKAGE.name) and name not in FILES)
        found += [(module, name) for name in imported if name.rpartition(".")[2] in ours]
        found += [
            (module, ast.unparse(node))
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and node.attr in ours - defined[module]
            and ast.unparse(node.value) not in ("self", "cls", "super()")
        ]
    assert not found


def test_the_package_and_the_op_import_without_the_heavy_rest():
    program = """
import sys, dgl_textssl
assert "torch" not in sys.modules
import dgl_textssl.ops
assert not {"dgl", "sklearn", "nltk"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_public_names_are_those_that_load_and_that_type_checkers_see():
    typed = {name.rpartition(".")[2]: name for name in imports(PACKAGE.name) if name.count(".") > 1}
    assert sorted(typed) == sorted(dgl_textssl.__all__)
    for name, path in typed.items():
        assert getattr(dgl_textssl, name) is getattr(sys.modules[path.rpartition(".")[0]], name)
    assert not hasattr(dgl_textssl, "TextSSLPredictor")
