"""Which ports of a pod may be asked, and for which metrics, by its containers' ports and its annotations."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.detect.servers.kinds import KINDS, Series, ServerKind, plain
from gpumend.detect.servers.pages import parse_samples

MOST_PORTS = 8
MOST_SERIES = 8
_RANKS_PORTS = frozenset({22, 23456, 28028, 29400, 29500})
"""Where MPI, PyTorch and NCCL listen by default. A request that they do not expect can end a job."""
_RANKS_PORT_NAME = re.compile(r"job-port|master|rdzv|rendezvous|dist|nccl|bootstrap|ssh")
_SERIES = r"[a-zA-Z_:][a-zA-Z0-9_:]{0,200}(?:\{[^{}\n]{0,500}\})?"


@dataclass(frozen=True)
class Declared:
    ports: tuple[int, ...] = ()
    kinds: tuple[ServerKind, ...] = KINDS


def _sum_of_series(text: str, setting: str) -> tuple[Series, ...]:
    problem = ValueError(f'{setting} must name up to {MOST_SERIES} metrics, such as: name{{label="value"}} + other')
    if not re.fullmatch(rf"\s*{_SERIES}(?:\s*\+\s*{_SERIES}){{0,{MOST_SERIES - 1}}}\s*", text):
        raise problem
    try:
        samples = parse_samples("".join(f"{series} 0\n" for series in re.findall(_SERIES, text)))
    except ValueError:
        raise problem from None
    return tuple(Series(plain(s.name), {key: re.escape(value) for key, value in s.labels.items()}) for s in samples)


def named_kinds(progress: str | None, waiting: str | None, settings: tuple[str, str]) -> tuple[ServerKind, ...]:
    """The kind of server with these series, or without any the known kinds.

    Raises ValueError, which calls the two values by their `settings`.
    """
    if progress is None and waiting is not None:
        raise ValueError(f"{settings[1]} needs {settings[0]}")
    if progress is None:
        return KINDS
    gauges = () if waiting is None else _sum_of_series(waiting, settings[1])
    return (ServerKind(None, _sum_of_series(progress, settings[0]), gauges, gauges_freeze=not gauges),)


def _may_speak_http(port: Json) -> bool:
    for_ranks = port["containerPort"] in _RANKS_PORTS or _RANKS_PORT_NAME.search(port.get("name", ""))
    return port.get("protocol", "TCP") == "TCP" and not for_ranks


def declared(ports: Iterable[Json], annotations: Mapping[str, str]) -> Declared:
    """What a pod with these container ports and annotations declares. Raises ValueError for a wrong annotation."""
    port, settings = annotations.get(keys.SERVER_PORT), (keys.SERVER_PROGRESS, keys.SERVER_WAITING)
    if port == "never":
        return Declared()
    kinds = named_kinds(annotations.get(settings[0]), annotations.get(settings[1]), settings)
    if port is None:
        numbers = dict.fromkeys(each["containerPort"] for each in ports if _may_speak_http(each))
        return Declared(tuple(numbers)[:MOST_PORTS], kinds)
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 1 << 16):
        raise ValueError(f"{keys.SERVER_PORT} must be a port's number, or never")
    return Declared((int(port),), kinds)
