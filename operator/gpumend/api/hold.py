"""The Node annotations that record what gpumend changed, so that it undoes that and nothing else."""

import json
from functools import lru_cache

from gpumend.api import keys
from gpumend.api.base import Json, Model
from gpumend.api.tolerant import validate_tolerantly
from gpumend.api.vocabulary import StepKind


class Change(Model):
    was: str | None = None
    """The earlier value; absent if there was none."""
    set: str


class _Annotation(Model):
    def text(self) -> str:
        return json.dumps(self.model_dump(mode="json", by_alias=True, exclude_defaults=True), separators=(",", ":"))


class Card(Model):
    pci: str
    """The card's PCI address when it was taken out."""
    uuid: str | None = None
    """Its UUID, by which it is found again under another name."""


class HeldGpu(Card, _Annotation):
    remediation: str
    quarantined: bool = False
    """So that deleting the GpuRemediation does not end the quarantine."""


class Hold(_Annotation):
    remediation: str
    was_cordoned: bool = False
    in_service: bool = False
    """Only a GPU is out, so any cordon is someone else's."""
    tried: StepKind | None = None
    """The strongest step so far, so that deleting the GpuRemediation does not start the ladder again."""
    labels: dict[str, Change] = {}
    """Labels that keep other controllers off."""
    annotations: dict[str, Change] = {}
    monitors: dict[str, Change] = {}
    """Labels that stop monitors for a reset."""

    @property
    def owns_cordon(self) -> bool:
        return not (self.was_cordoned or self.in_service)


def read_held_gpu(annotations: dict[str, str]) -> HeldGpu | None:
    """None also if it was spoiled by hand. Its record then writes it again."""
    try:
        return HeldGpu.model_validate_json(annotations[keys.HELD_GPU]) if keys.HELD_GPU in annotations else None
    except ValueError:
        return None


def read_hold(annotations: dict[str, str]) -> Hold | None:
    return _parsed(annotations[keys.HOLD]) if keys.HOLD in annotations else None


@lru_cache(64)  # One decision asks for it many times.
def _parsed(text: str) -> Hold:
    try:
        # A step that this release does not know may have been the last one, so it reads as a quarantine.
        return validate_tolerantly(Hold, json.loads(text), {"tried": StepKind.QUARANTINE})
    except ValueError:
        # Edited by hand. Whose cordon it is cannot be known any more, so it will be left on.
        return Hold(remediation="", was_cordoned=True)


def undo(changes: dict[str, Change], current: dict[str, str]) -> Json:
    """A merge patch that puts back earlier values, except where someone has written their own since."""
    patch: Json = {}
    for key, change in changes.items():
        value = current.get(key)
        if value == change.set:
            patch[key] = change.was
        elif value and change.was and value.startswith(f"{change.set}_paused-for-"):
            # NVIDIA's driver manager appends to the value that it finds, and strips its suffix later.
            patch[key] = change.was + value.removeprefix(change.set)
    return patch
