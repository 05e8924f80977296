"""Rules that hold for the package as a whole."""

import ast
import doctest
import importlib
import re
from collections import defaultdict

import pytest

from support.shared import CHECKOUT, PACKAGES

SOURCES = sorted(path.relative_to(CHECKOUT) for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py"))
WITH_EXAMPLES = [path for path in SOURCES if ">>>" in (CHECKOUT / path).read_text()]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=str)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(("mmga", *path.with_suffix("").parts)).removesuffix(".__init__")

    result = doctest.testmod(importlib.import_module(name), verbose=False)

    assert result.failed == 0


def type_names(source):
    """The public classes and CamelCase aliases at the top level of a module."""
    for statement in ast.parse(source).body:
        match statement:
            case (
                ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ) if re.fullmatch(r"[A-Z]\w*[a-z]\w*", name):
                yield name


def test_no_type_name_is_defined_twice():
    places = defaultdict(list)
    for path in SOURCES:
        for name in type_names((CHECKOUT / path).read_text()):
            places[name].append(str(path))

    assert {"Settings", "AETitle"} <= set(places)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_the_docker_build_gets_every_package():
    lines = (CHECKOUT / "deploy/Dockerfile.dockerignore").read_text().splitlines()

    assert {f"!{name}" for name in ("mmga", *PACKAGES)} <= set(lines)
