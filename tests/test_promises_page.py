"""Each promise of docs/promises.md has tests, and `--promise N` runs them."""

import re
import subprocess
import sys
from collections import Counter

from tests.generated import ROOT


def test_every_promise_has_tests_and_every_marker_has_a_promise():
    promised = re.findall(r"^## (\d+)\. ", (ROOT / "docs/promises.md").read_text(), re.M)
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    markers = re.findall(r"^@pytest\.mark\.promise\((.*)\)$", sources, re.M)
    tests = Counter(number for marker in markers for number in marker.split(", "))
    assert len(promised) == 13
    assert set(tests) == set(promised)
    assert min(tests.values()) >= 3


def test_one_promise_can_be_picked(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import pytest\n"
        "@pytest.mark.promise(3)\ndef test_three(): ...\n"
        "@pytest.mark.promise(1, 3)\ndef test_both(): ...\n"
        "@pytest.mark.promise(13)\ndef test_thirteen(): ...\n"
        "def test_none(): ...\n"
    )
    options = ["-c", "pyproject.toml", "-p", "tests.conftest", "--collect-only", "--quiet", "--promise", "3"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert re.findall(r"::(\w+)", done.stdout) == ["test_three", "test_both"], done.stdout + done.stderr
