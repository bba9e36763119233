"""Reads a server's pages. They are a tenant's input, so only numbers and flags come out of here."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from gpumend.detect.servers.kinds import Series, ServerKind, plain

LARGEST_PAGE = 8 << 20
MOST_PARSED = 256 << 10
"""Bytes of the lines that matter. The parser is slow, so it is not given the others."""


class Failure(Enum):
    """Why a request brought no page."""

    SILENT = auto()
    """No answer began in time."""
    NOT_FOUND = auto()
    NOT_HTTP = auto()
    LOADING = auto()
    """Status 503."""
    OTHER = auto()
    """Any other status, a redirect, a refused connection, or an answer that is too long or too slow."""


Page = bytes | Failure


class Engine(NamedTuple):
    progress: float
    signs_of_life: tuple[float, ...]
    waiting: float


@dataclass(frozen=True)
class Metrics:
    kind: ServerKind
    engines: Mapping[str, Engine]
    deferred: float = 0
    paused: bool = False
    was_paused: bool = False


def parse_samples(text: str) -> list[Sample]:
    """The samples of some lines in Prometheus's text format. Raises ValueError."""
    try:
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    except (IndexError, OverflowError) as error:
        raise ValueError(error) from None


def _samples(page: bytes, kinds: Sequence[ServerKind]) -> dict[str, list[Sample]]:
    names = {series.name.replace("_", "[_:]") for kind in kinds for series in kind.series}
    lines = b"\n".join(re.findall(rf"^(?:{'|'.join(names)})[{{ \t].*".encode(), page, re.MULTILINE))
    if len(lines) > MOST_PARSED:
        raise ValueError("too many series")
    found = defaultdict(list)
    for sample in parse_samples(lines.decode(errors="replace")):
        if not 0 <= float(sample.value) < math.inf:
            raise ValueError("not a count")
        found[plain(sample.name)].append(sample)
    return found


def _metrics(kind: ServerKind, samples: Mapping[str, Sequence[Sample]]) -> Metrics:
    def by_engine(wanted: Sequence[Series]) -> defaultdict[str, float]:
        sums = defaultdict[str, float](float)
        for series in wanted:
            for sample in (each for each in samples.get(series.name, ()) if series.matches(each.labels)):
                sums[sample.labels.get(kind.engine_label, "")] += sample.value
        return sums

    progress, waiting, accepted, deferred = map(by_engine, (kind.progress, kind.waiting, kind.accepted, kind.deferred))
    signs = [by_engine([series]) for series in kind.signs_of_life]
    engines = {
        name: Engine(
            progress[name],
            tuple(sign[name] for sign in signs),
            max(0, max(waiting[name], accepted[name]) - deferred[name]),
        )
        for name in {*progress, *waiting, *accepted}
    }
    return Metrics(
        kind,
        engines,
        deferred=sum(deferred.values()),
        paused=any(by_engine(kind.paused).values()) or not all(by_engine(kind.awake).values()),
        was_paused=any(by_engine(kind.was_paused).values()),
    )


def read_metrics(page: bytes, kinds: Sequence[ServerKind]) -> Metrics | None:
    """The metrics of the first of these kinds that the page has. None if it has none, or cannot be read."""
    try:
        samples = _samples(page, kinds)
    except (ValueError, OverflowError):
        return None
    return next((found for kind in kinds if (found := _metrics(kind, samples)).engines), None)


def read_flag(page: Page, name: str) -> bool | None:
    """The boolean with this name in a page of JSON. None if there is none."""
    try:
        body = json.loads(page) if isinstance(page, bytes) and len(page) <= MOST_PARSED else None
    except (ValueError, RecursionError):
        return None
    flag = body.get(name) if isinstance(body, dict) else None
    return flag if isinstance(flag, bool) else None
