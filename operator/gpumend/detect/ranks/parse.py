"""Tells the two forms of an answer apart."""

import re

from gpumend.detect.ranks import json_form, text_form
from gpumend.detect.ranks.status import InvalidStatus, Status

LARGEST_ANSWER = 32 << 20
"""Characters. JSON takes about 550 for each rank of each communicator."""

# The port acknowledges each command before it answers.
_JSON_START = re.compile(r"(?:\s*(?:OK|SERVER PROTOCOL \d+)){0,8}\s*(?=\{)")


def parse_status(answer: str) -> Status:
    """Reads one answer, in JSON or as the text of NCCL 2.24 and later. Raises InvalidStatus."""
    if len(answer) > LARGEST_ANSWER:
        raise InvalidStatus(f"it is longer than {LARGEST_ANSWER >> 20} MiB")
    if start := _JSON_START.match(answer, 0, 1000):
        return json_form.parse(answer[start.end() :])
    return text_form.parse(answer)
