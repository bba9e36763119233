"""CustomResourceDefinitions, generated from the models."""

from dataclasses import dataclass
from typing import Any

import yaml

from gpumend.api import keys
from gpumend.api.base import Json, Resource
from gpumend.api.health import GpuHealth
from gpumend.api.incident import GpuJobIncident
from gpumend.api.maintenance import GpuMaintenance
from gpumend.api.policy import GpuRemediationPolicy
from gpumend.api.remediation import GpuRemediation


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _condition(kind: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


@dataclass(frozen=True)
class Definition:
    model: type[Resource]
    plural: str
    short_name: str
    columns: list[Json]
    selectable: tuple[str, ...] = ()
    scope: str = "Cluster"


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
ALL_DEFINITIONS = [
    Definition(
        GpuHealth,
        "gpuhealths",
        "gpuh",
        [
            _column("Healthy", _condition("Healthy", "status")),
            _column("Reason", _condition("Healthy", "reason")),
            _column("GPUs", ".status.gpuCount", "integer"),
            _column("Driver", ".status.driver.version"),
            _column("Simulated", ".status.agent.simulated", "boolean"),
            _AGE,
            _column("Order", ".spec.order.action", wide=True),
            _column("Message", _condition("Healthy", "message"), wide=True),
        ],
    ),
    Definition(
        GpuRemediationPolicy,
        "gpuremediationpolicies",
        "gpupolicy",
        [
            _column("Mode", ".spec.mode"),
            _column("State", _condition("Ready", "reason")),
            _column("Nodes", ".status.nodes", "integer"),
            _column("Cordoned", ".status.cordoned", "integer"),
            _column("Repairing", ".status.repairing", "integer"),
            _column("Quarantined", ".status.quarantined", "integer"),
            _column("Queued", ".status.queued", "integer"),
            _AGE,
            _column("Priority", ".spec.priority", "integer", wide=True),
            _column("Message", _condition("Ready", "message"), wide=True),
        ],
    ),
    Definition(
        GpuRemediation,
        "gpuremediations",
        "gpur",
        [
            _column("Node", ".spec.nodeName"),
            _column("Fault", ".status.summary"),
            _column("Phase", ".status.phase"),
            _column("Step", ".status.rung"),
            _column("Why", _condition("Succeeded", "reason")),
            _column("Needs-Person", _condition("NeedsPerson", "status")),
            _AGE,
            _column("Message", _condition("Succeeded", "message"), wide=True),
        ],
        selectable=(".spec.nodeName", ".status.phase"),
    ),
    Definition(
        GpuJobIncident,
        "gpujobincidents",
        "gpujob",
        [
            _column("Kind", ".spec.workload.kind"),
            _column("Job", ".spec.workload.name"),
            _column("Reason", ".status.reason"),
            _column("Phase", ".status.phase"),
            _column("Suspect", ".status.suspects[0].pod"),
            _column("Node", ".status.suspects[0].node"),
            _column("Why", _condition("Resolved", "reason")),
            _column("Needs-Person", _condition("NeedsPerson", "status")),
            _AGE,
            _column("Summary", ".status.summary", wide=True),
        ],
        scope="Namespaced",
    ),
    Definition(
        GpuMaintenance,
        "gpumaintenances",
        "gpum",
        [
            _column("Step", ".spec.step"),
            _column("Phase", ".status.phase"),
            _column("Progress", ".status.progress"),
            _column("Needs-Person", _condition("NeedsPerson", "status")),
            _column("Reason", ".spec.reason"),
            _AGE,
            _column("Message", _condition("Succeeded", "message"), wide=True),
        ],
    ),
]


def _structural(schema: Json, models: Json, *, defaults: bool) -> Json:
    """JSON Schema as Kubernetes takes it: no references, no nulls, no titles."""
    schema = dict(schema)
    if choices := schema.pop("anyOf", None):
        (only,) = (choice for choice in choices if choice.get("type") != "null")
        schema = {**only, **schema}
    if reference := schema.pop("$ref", None):
        schema = {**models[reference.rpartition("/")[2]], **schema}
    schema.pop("title", None)
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if not defaults or schema.get("default") is None:
        schema.pop("default", None)
    elif "properties" in schema:
        schema["default"] = {}  # Its fields' own defaults fill it in.
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _structural(schema[key], models, defaults=defaults)
    if "properties" in schema:
        schema["properties"] = {
            name: _structural(field, models, defaults=defaults) for name, field in schema["properties"].items()
        }
    return schema


def schema_of(model: type[Resource]) -> Json:
    """The OpenAPI schema of one resource."""
    whole = model.model_json_schema(by_alias=True)
    fields, models = whole["properties"], whole["$defs"]
    # Defaults in a status would make every writer an owner of fields that it never set.
    status = _structural(fields["status"], models, defaults=False)
    if "observedGeneration" in status["properties"]:
        status["default"] = {"observedGeneration": -1}  # So that a new object cannot look finished.
    if model is GpuHealth:
        # A server-side apply that removes the last entry leaves a null, which is invalid unless a default replaces it.
        status["default"] = {}
        status["properties"]["faults"]["default"] = []
    return {
        "type": "object",
        "description": whole["description"],
        **({"required": ["spec"]} if "spec" in whole["required"] else {}),
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _structural(fields["spec"], models, defaults=model is not GpuHealth),
            "status": status,
        },
    }


def manifest(definition: Definition) -> Json:
    """The CustomResourceDefinition of one resource."""
    kind = definition.model.KIND
    version = {
        "name": keys.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": definition.columns,
        "schema": {"openAPIV3Schema": schema_of(definition.model)},
    }
    if definition.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in definition.selectable]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{definition.plural}.{keys.GROUP}",
            "labels": {keys.APP_LABEL: keys.APP_NAME},
            # Deleting a CRD deletes every record with it.
            "annotations": {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
        },
        "spec": {
            "group": keys.GROUP,
            "scope": definition.scope,
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": definition.plural,
                "singular": kind.lower(),
                "shortNames": [definition.short_name],
                "categories": [keys.APP_NAME],
            },
            "versions": [version],
        },
    }


class _NoAnchors(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def files() -> dict[str, str]:
    """The YAML of each CRD, by file name."""
    header = "# Generated from operator/gpumend/api by `make generate`.\n"
    return {
        f"{definition.plural}.yaml": header + yaml.dump(manifest(definition), Dumper=_NoAnchors, sort_keys=False)
        for definition in ALL_DEFINITIONS
    }
