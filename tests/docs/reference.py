"""The pages under docs/reference, made from the code."""

import inspect
import json
import re
from enum import Enum

import typer
import yaml
from pydantic.alias_generators import to_camel

from gpumend.api import crds, keys
from gpumend.api.remediation import WaitReason
from gpumend.api.topology import TopologyLabels
from gpumend.api.vocabulary import DURATION_PATTERN
from gpumend.cli import completion, options
from gpumend.cli.main import app
from gpumend.observe import events as pod_events
from gpumend.observe.metrics import series
from gpumend.plan import transitions
from gpumend.plan.job import events as job_events
from gpumend.plan.waits import AT_ONCE, LONGEST_WAIT, WAITS
from tests.docs.chart_reference import alerts, rights, values
from tests.docs.fault_reference import checks, faults
from tests.docs.markdown import code, docstrings, page, table


def _type(schema):
    if "enum" in schema:
        return ", ".join(map(code, schema["enum"]))
    if schema.get("x-kubernetes-int-or-string"):
        return "count or percentage"
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}"
    if schema.get("format") == "date-time":
        return "time"
    if schema.get("pattern") == DURATION_PATTERN:
        return "duration"
    return "map" if "additionalProperties" in schema else schema.get("type", "object")


def _fields(schema, path, described):
    for name, field in schema.get("properties", {}).items():
        inner, here = field.get("items", field), f"{path}.{name}"
        default = field.get("default", "")
        shown = "" if default in ({}, [], "") else default if isinstance(default, str) else json.dumps(default)
        shown = "required" if name in schema.get("required", ()) else "see the CRD" if len(shown) > 60 else code(shown)
        shape = json.dumps(inner.get("properties"), sort_keys=True)
        # A shape that was spelled out once, such as a fault, is referred to from then on.
        first = described.setdefault(shape, here) if "properties" in inner else here
        same = f" Fields as in `{first}`." if first != here else ""
        yield code(here), _type(field), shown, field.get("description", "") + same
        if not same:
            yield from _fields(inner, here + "[]" * (inner is not field), described)


def _keys():
    """Each constant of api.keys that has a docstring."""
    for name, meaning in docstrings(keys).items():
        yield code(getattr(keys, name)), re.sub(r" See `api\.\w+`\.", "", meaning)


def resources():
    blocks = [f"They are in `{keys.API_VERSION}`, and only a GpuJobIncident has a namespace."]
    for crd in map(yaml.safe_load, crds.files().values()):
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        blocks += [f"## {crd['spec']['names']['kind']}", schema.get("description", "")]
        described = {}
        rows = [row for part in ("spec", "status") for row in _fields(schema["properties"][part], part, described)]
        blocks.append(table(("Field", "Type", "Default", "Meaning"), rows))
    levels = [(code(level), ", ".join(map(code, labels))) for level, labels in TopologyLabels()]
    blocks += ["## Racks and switches", "By default, the first of these labels that a Node has applies."]
    blocks.append(table(("Field of `topology`", "Labels"), levels))
    return page("Resources", *blocks, "## Labels, taints and annotations", table(("Name", "Meaning"), _keys()))


def metrics():
    sources = {
        "leader": "## The fleet\n\nOnly the replica that leads reports these.",
        "operator": "## The operator\n\nEvery replica reports these. Counters move only while it leads, so sum them.",
        "agent": "## The agent\n\nA reading that the GPU does not give is absent.",
        "both": "## Both\n\nThey also report the standard `process_*` metrics.",
    }
    blocks = []
    for source, heading in sources.items():
        own = (each for each in series.ALL if each.source == source)
        rows = [(code(each.name), each.kind, ", ".join(map(code, each.labels)), each.help) for each in own]
        blocks += [heading, table(("Metric", "Type", "Labels", "Meaning"), rows)]
    return page("Metrics", *blocks)


def _options(command, wanted):
    rows = []
    for each in command.params:
        if each.opts[0].startswith("-") and wanted(each.name):
            default = each.default.value if isinstance(each.default, Enum) else each.default
            choices = ", ".join(map(code, completion.choices(command, each.name)))
            meaning = (each.help or "") + (f" One of {choices}." if choices else "")
            shown = "required" if each.required else "" if default is None or default is False else code(default)
            rows.append((", ".join(map(code, [*each.opts, *each.secondary_opts])), shown, meaning))
    return table(("Option", "Default", "Meaning"), rows) if rows else ""


def commands():
    tree = typer.main.get_command(app).commands
    blocks = [
        "The program is installed as `gpumend` and as the kubectl plugin `kubectl gpumend`.",
        "## Flags of the on-call commands",
        "These commands exit 0, or 1 when the answer is no (a release that fails its checks, a blocker in `preflight`),"
        " or 2 when they could not be carried out. `status` exits 0 whatever it finds; its JSON has `needsPerson`.",
        _options(tree["status"], lambda name: name in options.NAMES),
    ]
    for name, command in tree.items():
        shared = options.NAMES if set(options.NAMES) <= {each.name for each in command.params} else ()
        arguments = [each for each in command.params if not each.opts[0].startswith("-")]
        words = [each.name.upper() if each.required else f"[{each.name.upper()}]" for each in arguments]
        blocks += [f"## {name}", code(" ".join(["gpumend", name, *words])), inspect.cleandoc(command.help)]
        blocks.append(_options(command, lambda name, shared=shared: name not in shared))
    return page("Commands", *blocks)


def _asks_after(row):
    if row.asks_after == AT_ONCE:
        return "at once"
    return row.asks_after if row.asks_after[0].isdigit() else code(".".join(map(to_camel, row.asks_after.split("."))))


def waits():
    rows = [(code(reason), WAITS[reason].meaning, _asks_after(WAITS[reason])) for reason in sorted(WaitReason)]
    return page(
        "Waits",
        "These are the `WHY` of `kubectl gpumend status`, and the `status.waiting.reason` of a repair or of a job's"
        " incident. `kubectl gpumend explain` says what to do about one that asks for a person.",
        f"A repair that has begun no step for {LONGEST_WAIT} asks for a person, even if its waits take turns."
        " So does a hung job after a day, unless it is only reported.",
        table(("Reason", "Meaning", "Asks for a person after"), rows),
    )


def events():
    named = [(getattr(each, name), why) for each in (job_events, pod_events) for name, why in docstrings(each).items()]
    rows = [(code(reason), why) for reason, why in named if isinstance(reason, str)]
    return page("Events", "These are the Events on a workload and on its pods.", table(("Reason", "Meaning"), rows))


def phases():
    return page("Phases", "These are the moves of a GpuRemediation.", f"```mermaid\n{transitions.diagram()}\n```")


def pages():
    makers = (resources, metrics, commands, phases, waits, events, faults, checks, values, rights, alerts)
    return {f"{make.__name__}.md": make() for make in makers}
