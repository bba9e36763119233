"""The reference pages that are made from the chart: its values, its rights and its alerts."""

import json
import re

import yaml

from tests.chart import generated
from tests.chart.helm import CHART
from tests.docs.markdown import code, page, table

# The names of the templates' lists of rules that are not also the names of their roles.
_ROLES = {"crd": "upgrade-crds"}
_IN_NAMESPACE = {"agentRules", "operatorRules", "cleanupRules"}


def _comment_above(lines, number):
    comment = []
    while (line := lines[number - 1].strip()).startswith("#"):
        comment.insert(0, line.removeprefix("# "))
        number -= 1
    return " ".join(comment)


def _values(node, defaults, path, lines):
    for key, value in node.value:
        name, default = path + key.value, defaults[key.value]
        is_group = isinstance(value, yaml.MappingNode) and not value.flow_style
        comment = _comment_above(lines, key.start_mark.line)
        if comment or not is_group:
            yield code(name), "" if is_group else code(json.dumps(default)), comment
        if is_group:
            yield from _values(value, default, f"{name}.", lines)


def _gpu_labels():
    helpers = (CHART / "templates/_helpers.tpl").read_text()
    for each in yaml.safe_load(re.search(r'define "gpumend.gpuLabels" -}}(.*?){{- end', helpers, re.S)[1]):
        yield code(each["key"]), ", ".join(map(code, each.get("values", ()))) or "any"


def values():
    text = generated.values()
    rows = _values(yaml.compose(text), yaml.safe_load(text), "", text.splitlines())
    return page(
        "Chart values",
        "A key that is not listed here is an error.",
        table(("Value", "Default", "Meaning"), rows),
        "## GPU labels",
        "By default, the agent runs on nodes that have one of these. The GPU Operator, Node Feature Discovery, GKE,"
        " EKS, Karpenter and AKS set them.",
        table(("Label", "Value"), _gpu_labels()),
    )


def _rules(name, body):
    role = re.sub(r"(Cluster)?Rules", "", name)
    conditions = []
    for line in body.splitlines():
        if line.startswith("{{- if"):
            conditions.append(re.findall(r"\.Values\.([\w.]+)", line))
        elif line.startswith("{{- end"):
            conditions.pop()
        elif line.startswith("- {"):
            written, _, why = line.partition("  # ")
            if not why:
                raise ValueError(f"end this rule of the chart with its reason, as a comment: {line}")
            (rule,) = yaml.safe_load(written)
            where = "gpumend's namespace" if name in _IN_NAMESPACE else "cluster"
            where = "where `view` is bound" if role == "job-owner" else where
            if names := rule.get("resourceNames"):
                where += re.sub(r"{{ \.Values\.([\w.]+) }}", r"`\1`", f", only {', '.join(names)}")
            needs = [value for condition in conditions for value in condition]
            cells = ([_ROLES.get(role, role)], rule["resources"], rule["verbs"], needs)
            yield *(" ".join(map(code, cell)) for cell in cells), where, why


def rights():
    templates = "".join(path.read_text() for path in sorted((CHART / "templates").rglob("*.yaml")))
    lists = re.findall(r'^{{- define "gpumend\.([\w-]+Rules)" }}\n(.*?)\n{{- end }}\n\n', templates, re.M | re.S)
    rows = [row for name, body in lists for row in _rules(name, body)]
    return page(
        "Rights",
        "Each role's name is the release's name followed by the first column. `on-call` and `approver` also have the"
        " rights of `viewer`, and `cleanup` those of `operator`."
        " [Privileges](../install.md#privileges) has the overview.",
        table(("Role", "Resources", "Verbs", "Only with", "Where", "Why"), rows),
    )


def alerts():
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    rows = [
        (
            f"[{rule['alert']}](../runbook.md#{rule['alert'].lower()})",
            rule["labels"]["severity"],
            rule["for"],
            re.sub(r"{{ \$(?:labels\.)?(\w+) }}", lambda found: found[1].upper(), rule["annotations"]["summary"]),
        )
        for rule in rules
    ]
    return page("Alerts", table(("Alert", "Severity", "After", "Summary"), rows))
