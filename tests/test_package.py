"""Rules that hold for the package as a whole."""

import doctest
import importlib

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


def test_the_docker_build_gets_every_package():
    lines = (CHECKOUT / "deploy/Dockerfile.dockerignore").read_text().splitlines()

    assert {f"!{name}" for name in ("mmga", *PACKAGES)} <= set(lines)
