"""An API server in memory: objects with versions, the REST calls that the operator makes, and watches that lag."""

import copy
import itertools
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.client import ApiError
from gpumend.kube.resources import Collection

NAMESPACE = keys.DEFAULT_NAMESPACE


class Conflict(ApiError):
    def __init__(self, message="the object has been modified"):
        super().__init__(409, message)


@cache
def _parse(path):
    parts = path.split("/")[1:]
    start = 2 if parts[0] == "api" else 3
    api_version, rest, namespace = "/".join(parts[1:start]), parts[start:], None
    if len(rest) > 2 and rest[0] == "namespaces":
        namespace, rest = rest[1], rest[2:]
    plural, name, subresource = [*rest, "", "", ""][:3]
    return Collection(api_version, plural), namespace, name, subresource


@dataclass(frozen=True)
class Request:
    method: str
    kind: Collection
    namespace: str | None
    name: str
    subresource: str
    body: dict | None
    params: dict
    content_type: str

    @classmethod
    def of(cls, method, path, body, params, content_type):
        return cls(method, *_parse(path), body, params or {}, content_type)

    @property
    def writes(self):
        return self.method != "GET"

    @property
    def key(self):
        """The object's key in the store: its name, after its namespace unless that is the operator's."""
        name = self.name or self.body["metadata"]["name"]
        return name if self.namespace in (None, NAMESPACE) else f"{self.namespace}/{name}"


def merge(target, patch):
    """Applies a JSON merge patch, and changes neither argument."""
    merged = dict(target)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key) or {}, value) if isinstance(value, dict) else value
    return merged


def merge_conditions(stored, changes):
    """Applies a strategic merge patch to a list of conditions."""
    by_type = {condition["type"]: condition for condition in stored}
    for change in changes:
        if change.get("$patch") == "delete":
            by_type.pop(change["type"], None)
        else:
            by_type[change["type"]] = merge(by_type.get(change["type"], {}), change)
    return list(by_type.values())


def _field(body, path):
    for part in path.split("."):
        body = (body or {}).get(part)
    return body


def _holds(selector, value_of):
    for term in filter(None, selector.split(",")):
        key, equals, value = term.partition("=")
        if not equals:
            holds = value_of(key) is not None
        elif key.endswith("!"):
            holds = value_of(key[:-1]) != value
        else:
            holds = value_of(key) == value
        if not holds:
            return False
    return True


def selected(bodies, namespace=None, fields="", labels=""):
    """The objects that a namespace, a field selector and a label selector all match."""
    return [
        body
        for body in bodies
        if namespace in (None, body["metadata"].get("namespace", NAMESPACE))
        and _holds(fields, lambda path, body=body: _field(body, path))
        and _holds(labels, (body["metadata"].get("labels") or {}).get)
    ]


class ApiServer:
    def __init__(self):
        self.now = datetime(2020, 1, 1, tzinfo=UTC)
        self.versions = itertools.count(1)
        self.store = defaultdict(dict)
        self.unseen = defaultdict(deque)
        """For each kind, the events that the operator's watch has yet to deliver."""

    def _put(self, kind, name, body):
        body["metadata"]["resourceVersion"] = str(next(self.versions))
        self.store[kind][name] = body
        self.unseen[kind].append((name, body))
        return body

    def create(self, kind, name, body):
        if name in self.store[kind]:
            raise Conflict(f"{name} already exists")
        namespace, _, short = name.rpartition("/")
        meta = {
            "name": short,
            "namespace": namespace or None,
            "uid": f"{next(self.versions):08}",
            "generation": 1,
            "creationTimestamp": timestamp(self.now),
        }
        return self._put(kind, name, merge(body, {"metadata": meta}))

    def _existing(self, kind, name):
        if name not in self.store[kind]:
            raise ApiError(404, f"{kind.plural} {name} not found")
        return self.store[kind][name]

    def patch(self, kind, name, patch, version=None):
        old = self._existing(kind, name)
        if version not in (None, old["metadata"]["resourceVersion"]):
            raise Conflict
        if merge(old, patch) == old:
            return old
        new = merge(old, copy.deepcopy(patch))
        generation = old["metadata"]["generation"] + (new.get("spec") != old.get("spec"))
        return self._put(kind, name, merge(new, {"metadata": {"generation": generation}}))

    def delete(self, kind, name):
        if self.store[kind].pop(name, None):
            self.unseen[kind].append((name, None))

    def listed(self, kind, namespace=None, fields="", labels=""):
        return selected(self.store[kind].values(), namespace, fields, labels)

    def serve(self, request):
        """Answers one REST call, or raises an ApiError."""
        kind, params = request.kind, request.params
        if request.method == "GET" and not request.name:
            selectors = params.get("fieldSelector", ""), params.get("labelSelector", "")
            items = self.listed(kind, request.namespace, *selectors)
            return {"metadata": {"resourceVersion": str(next(self.versions))}, "items": items}
        if request.method == "POST":
            return self.create(kind, request.key, request.body)
        stored = self._existing(kind, request.key)
        if request.method == "GET":
            return stored
        if request.method != "DELETE":
            return self._serve_update(request, stored)
        if request.body["preconditions"].get("uid") not in (None, stored["metadata"]["uid"]):
            raise Conflict("the UID in the precondition does not match")
        self.delete(kind, request.key)
        return {}

    def _serve_update(self, request, stored):
        to_status = request.subresource == "status"
        patch = {part: value for part, value in request.body.items() if (part == "status") == to_status}
        if "strategic" in request.content_type:
            conditions = merge_conditions(stored["status"].get("conditions", []), patch["status"]["conditions"])
            patch = {"status": {"conditions": conditions}}
        return self.patch(request.kind, request.key, patch, request.body["metadata"].get("resourceVersion"))
