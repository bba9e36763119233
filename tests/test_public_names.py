"""The modules that programs may import keep their names, and take the same arguments."""

import inspect
import json
import warnings
from functools import reduce
from importlib import import_module

import pytest

from gpumend.api.health import Gpu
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


@pytest.mark.parametrize(("module", "names"), RELEASED, ids=[module for module, _ in RELEASED])
def test_a_released_name_imports_and_takes_the_same_arguments(module, names):
    for name, parameters in names.items():
        found = reduce(getattr, name.split("."), import_module(module))
        if parameters:
            takes(found, parameters)


def test_a_copy_with_a_misspelt_field_is_refused():
    with warnings.catch_warnings(action="error"), pytest.raises(TypeError, match="Gpu has no field pic"):
        Gpu(pci="a").replace(pic="b")
