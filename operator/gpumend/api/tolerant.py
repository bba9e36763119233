"""Reads an object that a newer release wrote, such as one with an enum value that this release lacks."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gpumend.api.base import Json

M = TypeVar("M", bound=BaseModel)


def validate_tolerantly(model: type[M], body: Json, fallbacks: Mapping[str, str]) -> M:
    """Validates `body`, with each invalid value replaced by its fallback, or else left out.

    `fallbacks` is keyed by dotted path, without list indexes. An object that lacks a required field is left out whole.
    Raises ValidationError only if that object is `body` itself.
    """
    repaired = body
    while True:
        try:
            return model.model_validate(repaired)
        except ValidationError as invalid:
            # From the end, so that removing a list's entry does not move the others.
            error = invalid.errors()[-1]
            path = error["loc"][:-1] if error["type"] == "missing" else error["loc"]
            if not path:
                raise
        if repaired is body:
            repaired = copy.deepcopy(body)
        parent: Any = repaired
        for step in path[:-1]:
            parent = parent[step]
        fallback = fallbacks.get(".".join(step for step in path if isinstance(step, str)))
        if fallback is None:
            del parent[path[-1]]
        else:
            parent[path[-1]] = fallback
