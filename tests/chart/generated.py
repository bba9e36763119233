"""The parts of the chart's values and schema that follow the code: the agent's checks and its actions."""

import json
import re
import textwrap

from gpumend.api.vocabulary import CheckName, OrderAction
from tests.chart.helm import CHART
from tests.docs.markdown import docstrings


def _filled(path, *parts):
    """The file with each part's text in place of the one group of its pattern."""
    text = path.read_text()
    for pattern, filling in parts:
        (found,) = re.finditer(pattern, text, re.M)
        text = text[: found.start(1)] + filling + text[found.end(1) :]
    return text


def values():
    meanings, lines = docstrings(CheckName), []
    for check in CheckName:
        lines += [*(f"# {line}" for line in textwrap.wrap(meanings[check.name], 114)), f"{check}: true"]
    return _filled(CHART / "values.yaml", (r"^  checks:\n((?:    .*\n)+)", "".join(f"    {line}\n" for line in lines)))


def schema():
    return _filled(
        CHART / "values.schema.json",
        (r'^ +"checks": .*"enum": (\[.*?\])', json.dumps(list(CheckName))),
        (r'^ +"actions": .*"enum": (\[.*?\])', json.dumps(list(OrderAction))),
    )
