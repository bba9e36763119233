"""What the resources have in common."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetJsonSchemaHandler, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema

from gpumend.api.docstrings import field_docstrings
from gpumend.api.vocabulary import DURATION_PATTERN, parse_duration

Json = dict[str, Any]
_EARLIEST, _LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def _field_name(name: str) -> str:
    camel = to_camel(name)
    for word in ("Id", "Uid"):
        if camel.endswith(word):
            return camel.removesuffix(word) + word.upper()
    return camel


def timestamp(moment: datetime) -> str:
    """Formats a time as RFC 3339 in UTC."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def usable_time(moment: datetime) -> datetime:
    """The time with a zone, and so far from the ends of the calendar that any duration can be added or taken away."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return zoned if _EARLIEST.year < zoned.year < _LATEST.year - 1 else min(max(zoned, _EARLIEST), _LATEST)


Time = Annotated[datetime, AfterValidator(usable_time), PlainSerializer(timestamp, when_used="json")]
Duration = Annotated[str, Field(pattern=DURATION_PATTERN, max_length=72)]
JobSpec = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]


@lru_cache(256)
def span(duration: str) -> timedelta:
    """Parses a duration such as `1h30m`."""
    return timedelta(seconds=parse_duration(duration))


def cel(*rules: tuple[str, str]) -> Json:
    """Schema extras for (rule, message) pairs."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


def keyed_by(key: str) -> Json:
    """Schema extras that make a list a map by this field, so that several managers can each own entries."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


class Model(BaseModel):
    """Frozen. It ignores unknown fields, so that components one release apart can read each other."""

    model_config = ConfigDict(
        alias_generator=_field_name,
        populate_by_name=True,
        frozen=True,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        """Describes each field by its docstring."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for base in (base for base in reversed(cls.__mro__) if issubclass(base, Model)):
            for name, text in field_docstrings(base).items():
                properties.get(_field_name(name), {})["description"] = text
        return schema

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        if not changes.keys() <= self.__pydantic_fields__.keys():
            unknown = ", ".join(sorted(changes.keys() - self.__pydantic_fields__.keys()))
            raise TypeError(f"{type(self).__name__} has no field {unknown}")
        return self.model_copy(update=changes)

    def wire(self) -> Json:
        """The JSON that the API server stores."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Meta(Model):
    name: str
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None


class Resource(Model):
    KIND: ClassVar[str]
    metadata: Meta

    @property
    def name(self) -> str:
        return self.metadata.name


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one CamelCase word."""
    message: str = ""
    """Why, for a person."""
    last_transition_time: Time | None = None
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation that it was worked out from."""


Conditions = Annotated[list[Condition], Field(json_schema_extra=keyed_by("type"))]


def find_condition(conditions: list[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


def stamped(
    earlier: list[Condition], current: list[Condition], now: datetime, generation: int | None = None
) -> list[Condition]:
    """`current` with transition times, which move only when a status does, and with the generation if one is given."""
    times = {(condition.type, condition.status): condition.last_transition_time for condition in earlier}
    observed = {} if generation is None else {"observed_generation": generation}
    whole_second = now.replace(microsecond=0)
    return [
        condition.replace(
            last_transition_time=times.get((condition.type, condition.status)) or whole_second, **observed
        )
        for condition in current
    ]


def merge_diff(old: Json, new: Json) -> Json:
    """The JSON merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if value != before:
            patch[key] = merge_diff(before, value) if isinstance(value, dict) and isinstance(before, dict) else value
    return patch
