"""What a GpuRemediation has told the owners of the pods in its way."""

from enum import StrEnum

from gpumend.api.base import Model, Time


class NoticeReason(StrEnum):
    """The reasons of a pod's condition gpumend.dev/EvictionPlanned."""

    DUE = "Due"
    """It is evicted as soon as the work can go on."""
    DEADLINE = "Deadline"
    """It may run until a known time."""
    AFTER_OTHERS = "AfterOthers"
    """It is evicted once the pods that are waited for have gone."""
    NO_DEADLINE = "NoDeadline"
    """The work waits for it to end."""
    WITHDRAWN = "Withdrawn"
    """It is safe again."""


class WarnedPod(Model):
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    uid: str
    """The pod's UID."""
    since: Time
    """When it was first told. `drain.noticePeriod` counts from then."""
    reason: str
    """Due, Deadline, AfterOthers or NoDeadline, as in its condition gpumend.dev/EvictionPlanned."""
    evict_at: Time | None = None
    """When its time is up, if that is known."""


class EvictionNotices(Model):
    action: str = ""
    """What the pods have to leave for."""
    pods: list[WarnedPod] = []
    """The pods that are in its way, and were not evicted at once."""
    delivered_for: str | None = None
    """A digest of what the notices rest on, once each pod shows its own. While that stays, no pod is read for them."""
