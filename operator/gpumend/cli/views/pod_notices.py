"""The part of `explain` that tells an owner which pods will be evicted and why, and what has happened to them."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Json, Model, Time
from gpumend.api.eviction_notices import NoticeReason
from gpumend.api.nodes import optional_time
from gpumend.cli.views.screen import BAD, GOOD, WARN, Screen, age, clock
from gpumend.observe.events import POD_EVICTED
from gpumend.observe.text import counted, sentence

MOST = 8


class PodStanding(Model):
    name: str
    node: str | None
    reason: str | None = None
    """Of its eviction notice, if it has one that stands."""
    evict_at: Time | None = None
    message: str | None = None


class PodEvent(Model):
    time: Time | None
    pod: str
    reason: str
    message: str


def _evict_at(pod: Json) -> datetime | None:
    try:
        return optional_time((pod["metadata"].get("annotations") or {}).get(keys.EVICT_AT))
    except ValueError:  # Its owner can edit it.
        return None


def _standing(pod: Json) -> PodStanding:
    found = PodStanding(name=pod["metadata"]["name"], node=pod["spec"].get("nodeName"))
    for each in pod["status"].get("conditions") or ():
        if each["type"] == keys.EVICTION_CONDITION and each["status"] == "True":
            return found.replace(reason=each.get("reason", ""), evict_at=_evict_at(pod), message=each.get("message"))
    return found


def standings(pods: Sequence[Json]) -> list[PodStanding]:
    """The pods that have not ended, with those that must leave soonest first."""
    alive = (pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed"))
    found = (_standing(pod) for pod in alive if "deletionTimestamp" not in pod["metadata"])
    return sorted(found, key=lambda each: (each.reason is None, each.evict_at is None, each.evict_at, each.name))


def history(events: Sequence[Json]) -> list[PodEvent]:
    """The Events, oldest first."""
    # Their times are whole seconds. Within one, the API server's counter says which was stored first.
    ordered = sorted(events, key=lambda e: (e.get("firstTimestamp") or "", e["metadata"]["resourceVersion"].zfill(20)))
    return [
        PodEvent(
            time=optional_time(each.get("firstTimestamp")),
            pod=each["involvedObject"].get("name", ""),
            reason=each.get("reason", ""),
            message=each.get("message", ""),
        )
        for each in ordered
    ]


def _when(pod: PodStanding, now: datetime) -> str:
    left = age(pod.evict_at, now) if pod.evict_at and pod.evict_at > now else None
    if pod.reason == NoticeReason.NO_DEADLINE:
        return "is waited for, and has no deadline"
    if pod.reason == NoticeReason.AFTER_OTHERS:
        return "will be evicted after the node's other pods" + (f", which have {left} left" if left else "")
    return f"will be evicted in {left}" if left else "may be evicted at any moment"


def show_pods(pods: Sequence[PodStanding], now: datetime, screen: Screen, *, everything: bool) -> None:
    """Says which pods have an eviction notice, or that none has."""
    warned = [pod for pod in pods if pod.reason is not None]
    shown = warned[: None if everything else MOST]
    for pod in shown:
        screen.say((f"{pod.name} {_when(pod, now)}.", WARN if pod.reason == NoticeReason.NO_DEADLINE else BAD))
        screen.say(pod.message or "", indent=2)
    screen.more(warned, shown)
    safe = [pod for pod in pods if pod.reason is None]
    if safe:
        several = f"Its {counted(len(safe), 'other pod' if warned else 'pod')} have"
        screen.say((f"{several if safe[1:] else safe[0].name + ' has'} no eviction notice.", GOOD))


def show_history(events: Sequence[PodEvent], screen: Screen, *, everything: bool) -> None:
    """Lists the latest Events."""
    if not events:
        return
    shown = events[None if everything else -MOST :]
    evicted = sum(each.reason == POD_EVICTED for each in events)
    screen.heading(f"What happened (UTC), with {counted(evicted, 'eviction')}" if evicted else "What happened (UTC)")
    screen.table((), [(clock(each.time), each.pod, sentence(each.message)) for each in shown])
    screen.more(events, shown)
