"""Notifications. Taking a notice only adds it to a table, so no receiver can delay a repair."""

import asyncio
import json
import logging
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter

from gpumend.api.maintenance import GpuMaintenance, MaintenanceStatus
from gpumend.api.policy import PolicyStatus
from gpumend.api.vocabulary import Phase
from gpumend.api.whole_node import SharedIncident
from gpumend.observe.metrics import series
from gpumend.observe.notify import deliver, digest, pagerduty
from gpumend.observe.notify.digest import Item
from gpumend.plan import remediations
from gpumend.plan.job import events as job_events
from gpumend.plan.job.events import JobNotice
from gpumend.plan.node.output.events import Notice

log = logging.getLogger(__name__)

URGENT_ONLY = "urgent="
WORKLOAD_AGAIN_SECONDS = 3600
ATTEMPTS = 5
SHUTDOWN_FLUSH_SECONDS = 5


@dataclass(frozen=True)
class DeliveryIntervals:
    """Seconds."""

    quiet: float = 10
    """A digest goes out once nothing new has come for this long,"""
    longest: float = 60
    """or this long after its first notice."""
    deadline: float = 30
    retry: float = 60


@dataclass(frozen=True)
class Receiver:
    line: int = field(compare=False)
    """All that a log may say of it."""
    url: str = field(repr=False)
    urgent_only: bool


def parse_receivers(text: str) -> list[Receiver]:
    lines = ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1))
    wanted = ((number, line) for number, line in lines if line and not line.startswith("#"))
    return list(dict.fromkeys(Receiver(n, x.removeprefix(URGENT_ONLY), x.startswith(URGENT_ONLY)) for n, x in wanted))


@dataclass(frozen=True)
class _Delivery:
    receiver: Receiver
    attempt: int
    items: list[Item]
    message: dict[str, str]


def new_counter(registry: CollectorRegistry) -> Counter:
    attempts = series.NOTIFICATIONS.counter(registry)
    for outcome in (deliver.SENT, deliver.FAILED):
        attempts.labels(outcome)
    return attempts


class Notifier:
    def __init__(self, path: Path, attempts: Counter, cluster: str = "", pace: DeliveryIntervals | None = None) -> None:
        self._path, self._cluster, self._pace = path, cluster, pace or DeliveryIntervals()
        self._attempts = attempts
        self._news = asyncio.Event()
        self._pending: dict[str, Item] = {}
        self._alerts: dict[str, Item] = {}
        """The same for PagerDuty, which is also told when something is over."""
        self._mentioned: dict[str, set[str]] = {}
        """By node, the subjects of its repair's alerts."""
        self._workloads: dict[tuple[str, str], float] = {}
        self._shared: dict[str, list[SharedIncident]] = {}
        """By policy, its shared incidents."""
        self._owed: dict[Receiver, tuple[int, list[Item]]] = {}
        """What a receiver has missed, and how often in a row."""

    def on_notice(self, notice: Notice) -> None:
        joined = notice.record.status.shared_incidents or []
        items = [item for item in digest.items(notice) if item.needs_person or item.incident not in joined]
        self._note_alerts(notice, items)
        for item in items:
            if not item.workload or self._first_this_hour(item):
                self._pending[item.subject] = item
                self._news.set()

    def on_job_notice(self, notice: JobNotice) -> None:
        item, status = digest.job_item(notice), notice.incident.status
        ended = notice.reason in (job_events.RESTARTED, job_events.ENDED)
        self._alerts[item.subject] = replace(item, resolved=ended)
        self._news.set()
        if job_events.is_owners_matter(status):
            return
        # A job that only looks stuck, as it may at each evaluation, is mentioned once an hour, and its end never.
        if notice.reason == job_events.STUCK and not self._first_this_hour(item):
            return
        if not ended or status.hung_since or status.restart:
            self._pending[item.subject] = item

    def on_policy_status(self, policy: str, before: PolicyStatus, after: PolicyStatus) -> None:
        """Takes a change in a policy's status, which is where shared incidents and shortfalls begin and end."""
        self._shared[policy] = after.shared_incidents or []
        elsewhere = {each.name for name, listed in self._shared.items() if name != policy for each in listed}
        changed, lasting = digest.policy_items(policy, before, after)
        # One that has not gone out yet gets the newer count.
        unsent = [item for item in lasting if item.subject in self._pending]
        for item in (*unsent, *(item for item in changed if item.subject not in elsewhere)):
            self._add(item)
        self._add(digest.stopped_tests_item(policy, before, after))

    def on_maintenance(self, maintenance: GpuMaintenance, status: MaintenanceStatus) -> None:
        """Takes a GpuMaintenance as it was, and its new status."""
        self._add(digest.maintenance_item(maintenance, status))

    def on_maintenance_deleted(self, maintenance: GpuMaintenance) -> None:
        self._add(digest.deleted_maintenance_item(maintenance))

    def _add(self, item: Item | None) -> None:
        if item:
            self._pending[item.subject] = self._alerts[item.subject] = item
            self._news.set()

    def _without_members(self, items: dict[str, Item]) -> dict[str, Item]:
        """Leaves out what a shared incident says for all of its nodes. The first are cordoned before it is one."""
        incidents = [each for listed in self._shared.values() for each in listed]
        return {
            subject: item
            for subject, item in items.items()
            if not any(each.id == item.incident and each.may_include(subject) for each in incidents)
        }

    def _first_this_hour(self, item: Item) -> bool:
        """Whether the workload has not been mentioned for this reason lately. If so, it has been now."""
        now = time.monotonic()
        if self._workloads.get((item.subject, item.reason), 0) > now:
            return False
        self._workloads = {key: until for key, until in self._workloads.items() if until > now}
        self._workloads[item.subject, item.reason] = now + WORKLOAD_AGAIN_SECONDS
        return True

    def _note_alerts(self, notice: Notice, items: list[Item]) -> None:
        node = notice.record.spec.node_name
        work = remediations.planned_work(notice.record)
        if work and work.cause == "Schedule" and not (items or node in self._mentioned):
            return
        if notice.reason in (Phase.SUCCEEDED, Phase.CANCELLED):
            mentioned = self._mentioned.pop(node, set())
            elsewhere = set[str]().union(*self._mentioned.values())
            items = [item for item in digest.resolutions(notice, mentioned) if item.subject not in elsewhere]
        elif items:
            self._mentioned.setdefault(node, set()).update(item.subject for item in items)
        for item in items:
            self._alerts[item.subject] = item
            self._news.set()

    def _receivers(self) -> list[Receiver]:
        """Reads the file. It is read each time, because the kubelet replaces the file when the Secret changes."""
        try:
            return parse_receivers(self._path.read_text(errors="replace"))
        except OSError as error:
            log.warning("notifications: cannot read %s: %s", self._path, error.strerror)
            self._attempts.labels(deliver.FAILED).inc()
            return []

    async def _deliver_in_child(self, messages: list[dict[str, str]]) -> dict[int, str]:
        outcomes: dict[int, str] = {}
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-m", deliver.__name__, stdin=pipe, stdout=pipe, stderr=nowhere
        )
        assert child.stdin and child.stdout
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pace.deadline):
                    child.stdin.write(json.dumps(messages).encode())
                    child.stdin.close()
                    async for line in child.stdout:
                        index, _, outcome = line.decode(errors="replace").strip().partition(" ")
                        outcomes |= {int(index): outcome} if index.isdigit() else {}
                    await child.wait()
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.wait()
        return outcomes

    def _owe(self, receiver: Receiver, failures: int, items: list[Item]) -> None:
        earlier_failures, earlier = self._owed.get(receiver, (0, []))
        self._owed[receiver] = (max(failures, earlier_failures), [*earlier, *items])

    def _take_due(self) -> list[_Delivery]:
        news, alerts, owed = self._without_members(self._pending), self._without_members(self._alerts), self._owed
        self._pending, self._alerts, self._owed = {}, {}, {}
        due = []
        for receiver in self._receivers():
            failures, missed = owed.get(receiver, (0, []))
            pages = pagerduty.is_pagerduty(receiver.url)
            wanted = digest.latest([*missed, *(alerts if pages else news).values()])
            wanted = [
                item for item in wanted if item.needs_person or (pages and item.resolved) or not receiver.urgent_only
            ]
            if pages:
                wanted.sort(key=lambda item: not item.needs_person)
                for item in wanted[: pagerduty.MOST_AT_ONCE]:
                    message = pagerduty.message(receiver.url, item, self._cluster)
                    due.append(_Delivery(receiver, failures + 1, [item], message))
                if rest := wanted[pagerduty.MOST_AT_ONCE :]:
                    self._owe(receiver, 0, rest)
            elif wanted:
                message = {"url": receiver.url, **asdict(digest.digest(wanted, self._cluster))}
                due.append(_Delivery(receiver, failures + 1, wanted, message))
        return due

    async def _send(self) -> None:
        due = self._take_due()
        outcomes = await self._deliver_in_child([delivery.message for delivery in due]) if due else {}
        for index, delivery in enumerate(due):
            outcome, line = outcomes.get(index, deliver.FAILED), delivery.receiver.line
            self._attempts.labels(deliver.SENT if outcome == deliver.SENT else deliver.FAILED).inc()
            if outcome == deliver.INVALID:
                log.warning("notifications: line %d is not a URL that Apprise knows", line)
            elif outcome != deliver.SENT:
                log.warning("notifications: line %d failed, attempt %d of %d", line, delivery.attempt, ATTEMPTS)
                if delivery.attempt < ATTEMPTS:
                    self._owe(delivery.receiver, delivery.attempt, delivery.items)

    async def _wait_for_quiet(self) -> None:
        """Waits until there is something to send, and no more is arriving."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._pace.retry if self._owed else None):
                await self._news.wait()
            async with asyncio.timeout(self._pace.longest):
                while True:
                    self._news.clear()
                    async with asyncio.timeout(self._pace.quiet):
                        await self._news.wait()
        self._news.clear()

    async def _run(self) -> None:
        log.info("notifications: %d receiver(s)", len(self._receivers()))
        while True:
            await self._wait_for_quiet()
            try:
                await self._send()
            except Exception as error:  # Its text could hold an address.
                self._attempts.labels(deliver.FAILED).inc()
                log.error("notifications: a digest was lost to %s", type(error).__name__)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if self._pending or self._alerts:
                with suppress(TimeoutError, OSError):
                    async with asyncio.timeout(SHUTDOWN_FLUSH_SECONDS):
                        await self._send()
