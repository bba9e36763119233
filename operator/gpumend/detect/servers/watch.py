"""One listening port of a pod: when to ask it, and for how long its server's requests have waited in vain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from gpumend.api.servers import HungServer
from gpumend.detect.servers.kinds import ServerKind
from gpumend.detect.servers.pages import Failure, Metrics

LONGEST_BETWEEN_TRIES = 600.0
"""Seconds, for a port at which no known server has answered."""
REPLY_WITHIN = 1.0
"""What a client sends this soon after the server is an acknowledgement or a pong, and no new request."""
_CONNECTIONS = "\0"
"""In place of an engine's name, for requests that only their connections show."""


class Connection(NamedTuple):
    """The server's end of an established TCP connection. The ages are in seconds."""

    has_received: bool
    has_sent: bool
    received_age: float
    sent_age: float
    backed_up: bool = False
    """The client does not read what it is sent."""

    @property
    def unanswered(self) -> bool:
        return self.has_received and (not self.has_sent or self.sent_age - self.received_age > REPLY_WITHIN)


@dataclass(frozen=True)
class Answer:
    """What one round of requests to a port brought."""

    metrics: Metrics | None = None
    failure: Failure | None = None
    """Why there are no metrics, unless the page had none that are known."""
    kind: ServerKind | None = None
    """What it is, if another page said so."""
    paused: bool = False
    can_pause: bool | None = None
    """Whether it has a pause endpoint. None if that was not found out."""


class ServerState(Enum):
    UNKNOWN = auto()
    """No known server has answered, or it is still loading."""
    IDLE = auto()
    PAUSED = auto()
    WORKING = auto()
    WAITING = auto()
    """Requests wait, and nothing has moved since the last look."""


class ServerWatch:
    def __init__(self, port: int, kinds: Sequence[ServerKind], hung_after: float) -> None:
        """Watches a port at which one of these kinds of server may answer."""
        self.port, self.kinds, self._hung_after = port, kinds, hung_after
        self.kind = kinds[0] if len(kinds) == 1 else None
        self.state = ServerState.UNKNOWN
        self.failure: Failure | None = None
        self._metrics: Metrics | None = None
        self.can_pause: bool | None = None
        self.answer_within = min(max(hung_after / 6, 1), 5)
        """Seconds for one page."""
        self._since: dict[str, float] = {}
        """Since when each engine's requests have waited with no progress."""
        self._requests = 0
        self.asked_at = self._next_try = self._prompted_at = -math.inf
        self._between_tries = hung_after / 12

    def _waiting_on(self, connections: Sequence[Connection], *, silent: bool) -> int:
        # A stream that has stalled looks like an idle connection, so it counts only while nothing answers at all.
        open_ones = (each for each in connections if each.has_received and not each.backed_up)
        least = self._hung_after / 120
        return sum((silent or each.unanswered) and min(each.received_age, each.sent_age) >= least for each in open_ones)

    @property
    def has_given_up(self) -> bool:
        return self._next_try == math.inf

    def is_due(self, t: float, connections: Sequence[Connection]) -> bool:
        """Whether the port is to be asked now."""
        if self.kind is None:
            return t >= self._next_try
        if self._since or self.failure is Failure.SILENT or self._waiting_on(connections, silent=False):
            return True
        return t - self.asked_at >= (math.inf if self.kind.scrape_keeps_awake else self._hung_after / 6)

    def take_prompt(self, t: float) -> str | None:
        """The page that would make a healthy engine take a step, if it is time to ask for it.

        A request that its client never finished looks like one that the engine never took.
        """
        since = self._since.get(_CONNECTIONS)
        if since is None or len(self._since) > 1 or self.failure or self.kind is None or self._prompted_at > since:
            return None
        if t - since < self._hung_after / 2:
            return None
        self._prompted_at = t
        return self.kind.generate_path

    def made_progress(self, t: float) -> None:
        """Takes a sign from elsewhere that the server works, such as a compiler at work."""
        self._since = dict.fromkeys(self._since, t)

    def gpus_work(self) -> None:
        self._since, self.asked_at, self.state = {}, -math.inf, ServerState.WORKING

    def _put_off(self, t: float) -> None:
        hopeless = self.failure in (Failure.NOT_FOUND, Failure.NOT_HTTP)
        self._next_try = math.inf if hopeless else t + self._between_tries
        if self.failure is not Failure.LOADING:
            self._between_tries = min(2 * self._between_tries, LONGEST_BETWEEN_TRIES)

    def feed(self, t: float, answer: Answer, connections: Sequence[Connection]) -> None:
        """Takes the answer to requests that began at `t`, and the connections as they were just before."""
        metrics, self.failure, self.asked_at = answer.metrics, answer.failure, t
        self.kind = metrics.kind if metrics else answer.kind or self.kind
        self.can_pause = self.can_pause if answer.can_pause is None else answer.can_pause
        if self.kind is None:
            self._put_off(t)
        if answer.paused or (metrics and metrics.paused):
            self._since, self.state = {}, ServerState.PAUSED
        elif metrics:
            self._feed_metrics(t, metrics, connections)
        elif self.kind and self.failure is Failure.SILENT:
            self._feed_silence(t, connections)
        else:
            self._since, self.state = {}, ServerState.UNKNOWN

    def _feed_metrics(self, t: float, metrics: Metrics, connections: Sequence[Connection]) -> None:
        before, self._metrics = self._metrics.engines if self._metrics else {}, metrics
        moved = {name for name, now in metrics.engines.items() if name not in before or now[:2] != before[name][:2]}
        waiting = {name: engine.waiting for name, engine in metrics.engines.items() if engine.waiting}
        if metrics.kind.gauges_freeze and not waiting:
            unanswered = self._waiting_on(connections, silent=False) - metrics.deferred
            waiting = {_CONNECTIONS: unanswered} if unanswered > 0 else {}
            moved |= {_CONNECTIONS} if moved else set()
        self._since = {name: t if name in moved else self._since.get(name, t) for name in waiting}
        served = any(name in before and now.progress != before[name].progress for name, now in metrics.engines.items())
        if waiting.keys() - moved or (waiting and not before):
            self.state = ServerState.WAITING
        else:
            self.state = ServerState.WORKING if waiting or served else ServerState.IDLE
        self._count(t, math.ceil(sum(waiting.values())))

    def _feed_silence(self, t: float, connections: Sequence[Connection]) -> None:
        waiting = self._waiting_on(connections, silent=True)
        # Clients that give up do not cure a hang.
        if waiting or self._has_lasted(t):
            self._since, self.state = {_CONNECTIONS: min(self._since.values(), default=t)}, ServerState.WAITING
            self._count(t, waiting or 1)
        else:
            self._since, self.state = {}, ServerState.UNKNOWN

    def _count(self, t: float, requests: int) -> None:
        # It stays once it is reported, since each change would cost a write.
        self._requests = self._requests if self._has_lasted(t) and self._requests else min(requests, 1 << 30)

    def _has_lasted(self, t: float) -> bool:
        return self.waiting_since is not None and t - self.waiting_since >= self._hung_after

    @property
    def waiting_since(self) -> float | None:
        return min(self._since.values(), default=None)

    def hung(self, t: float, since: datetime, *, worked: bool) -> HungServer | None:
        """The server's report if it hangs, dated `since`. `worked` stands for metrics that have never been read."""
        served = any(engine.progress for engine in self._metrics.engines.values()) if self._metrics else False
        silent = self.failure is Failure.SILENT
        fresh = t - self.asked_at < 6 * self.answer_within
        if not (self.kind and fresh and (served or (silent and worked)) and self._has_lasted(self.asked_at)):
            return None
        can_pause = self.kind.pause_path is not None and self.can_pause is not False
        return HungServer(
            kind=self.kind.name,
            port=self.port,
            since=since,
            requests=self._requests,
            silent=silent or None,
            may_be_paused=can_pause or (self._metrics is not None and self._metrics.was_paused) or None,
        )
