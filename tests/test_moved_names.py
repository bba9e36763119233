"""Every public name of every release still imports from where it was, and takes the same arguments."""

import ast
import inspect
import json
import subprocess
import sys
import warnings
from functools import reduce
from importlib import import_module
from unittest import mock

import pytest

from gpumend.api.health import Gpu
from gpumend.moved.table import MEMBERS, MODULES, NAMES
from gpumend.offline import files
from tests.generated import ROOT

RELEASED = [
    (module, names)
    for path in sorted((ROOT / "tests/data/names").glob("*.json"))
    for module, names in json.loads(path.read_text()).items()
]
"""Each name has its parameters, with `*` before one that is keyword-only and `=` after one that has a default."""


def takes(function, parameters):
    """Raises unless calls with all of these parameters, and with only the required ones, still bind."""
    signature, words = inspect.signature(function), parameters.split()
    by_name = {word.strip("*="): None for word in words}
    signature.bind(**by_name)
    signature.bind(**{word.strip("*"): None for word in words if not word.endswith("=")})
    positional = [word.strip("=") for word in words if not word.startswith("*")]
    assert list(signature.parameters)[: len(positional)] == positional


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("module", "names"), RELEASED, ids=[module for module, _ in RELEASED])
def test_a_released_name_imports_and_takes_the_same_arguments(module, names):
    for name, parameters in names.items():
        found = reduce(getattr, name.split("."), import_module(module))
        if parameters:
            takes(found, parameters)


def test_an_old_name_warns_at_the_line_that_uses_it_and_is_the_new_object():
    old, new = next(iter(NAMES.items()))
    gone = next(iter(MODULES))
    program = f"""
import gpumend.{gone}
from gpumend.{old.rpartition(".")[0]} import {old.rpartition(".")[2]} as old
from gpumend.{new.rpartition(".")[0]} import {new.rpartition(".")[2]} as new
assert old is new
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"<string>:2: DeprecationWarning: gpumend.{gone} is now" in done.stderr
    assert f"<string>:3: DeprecationWarning: gpumend.{old} is now gpumend.{new}" in done.stderr


def test_an_old_method_warns_and_works():
    (old,) = (path.rpartition(".")[2] for path in MEMBERS if ".Model." in path)
    with pytest.warns(DeprecationWarning, match="Model.replace"):
        assert getattr(Gpu(pci="a"), old)(pci="b").pci == "b"


def test_a_copy_with_a_misspelt_field_is_refused():
    with warnings.catch_warnings(action="error"), pytest.raises(TypeError, match="Gpu has no field pic"):
        Gpu(pci="a").replace(pic="b")


def test_no_other_source_file_uses_an_old_name():
    old_members = {path.rpartition(".")[2] for path in MEMBERS}
    for path in (ROOT / "operator").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = (node.module or "").removeprefix("gpumend.")
                used = {module, *(f"{module}.{alias.name}" for alias in node.names)}
                assert not used & (MODULES.keys() | NAMES.keys()), path
            assert not (isinstance(node, ast.Attribute) and node.attr in old_members), path


def test_a_patch_through_an_old_module_reaches_the_new_one_and_is_undone():
    with pytest.warns(DeprecationWarning):
        old = import_module("gpumend.cli.saved_file")
        before = old.CHUNK
        with mock.patch.object(old, "CHUNK", 1):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(old, "CHUNK", 2)
                assert files.CHUNK == 2
            assert files.CHUNK == 1
    assert before == files.CHUNK
