import re

from tests.generated import ROOT


def test_every_test_that_the_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/promises.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named and named - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()
