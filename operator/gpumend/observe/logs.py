"""Logs as text, or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

from gpumend.api.base import timestamp
from gpumend.observe.text import plain

_FIELDS = ("node", "remediation", "job", "incident", "phase", "reason", "actions")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{field: getattr(record, field) for field in _FIELDS if hasattr(record, field)},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Formats one line, in which text from a node can neither start another nor control a terminal."""
        return plain(super().formatMessage(record))


def configure(*, as_json: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gpumend").setLevel(logging.DEBUG if verbose else logging.INFO)
