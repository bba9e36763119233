"""Keeps GpuHealths and GpuRemediations as compressed JSON, and parses them for one node at a time.

As models, those of 5,000 nodes would take most of a gigabyte.
"""

from dataclasses import dataclass
from functools import lru_cache

from isal import isal_zlib
from pydantic_core import from_json, to_json

from gpumend.api.base import Json
from gpumend.api.health import GpuHealth, read_health
from gpumend.api.remediation import GpuRemediation, read_remediation


@dataclass(frozen=True, slots=True)
class Packed:
    version: int
    """Differs whenever the resourceVersion does."""
    data: bytes
    notable: bool
    """A GpuHealth with a fault that may call for a cordon, or a GpuRemediation that is open."""

    @classmethod
    def of(cls, body: Json, notable: bool) -> "Packed":
        meta = body["metadata"]
        kept = {key: meta[key] for key in ("name", "uid", "resourceVersion", "generation", "creationTimestamp")}
        slim: Json = {"metadata": kept, **{part: body[part] for part in ("spec", "status") if part in body}}
        version = meta["resourceVersion"]
        data = isal_zlib.compress(to_json(slim), 1)
        return cls(int(version) if version.isdecimal() else hash(version), data, notable)

    def body(self) -> Json:
        body: Json = from_json(isal_zlib.decompress(self.data))
        return body


# A node under repair is looked at dozens of times, and most of its objects have not changed in between.
@lru_cache(128)
def record_of(packed: Packed) -> GpuRemediation:
    return read_remediation(packed.body())


@lru_cache(32)
def health_of(packed: Packed) -> tuple[GpuHealth, list[str]]:
    """The GpuHealth, and the ids of the faults that cannot be read."""
    return read_health(packed.body())
