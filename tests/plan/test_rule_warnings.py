"""A policy's warnings are true of the real matcher, on the faults that the real detectors raise."""

import re
from datetime import timedelta
from itertools import product

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpumend.api.network_test import Conviction
from gpumend.api.policy import PolicySpec
from gpumend.api.vocabulary import Severity
from gpumend.plan import convictions, rejected_pods, signals, triage
from gpumend.plan.rule_warnings import rule_warnings
from tests.generated import ROOT
from tests.plan.real_faults import NOW, real_faults

LINKS = {"match": {"kinds": ["LinkError"]}, "steps": ["ResetGPU"]}
PORTS = {"match": {"components": ["NIC"], "codes": ["port-down"]}, "steps": ["RebootNode"]}
SIGNALS = [{"name": "due", "label": {"key": "a"}}, {"name": "sick", "label": {"key": "b"}, "remedy": "ResetGPU"}]


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


REAL = real_faults()
XIDS = (13, 48, 79)
FAULTS = [
    fault.replace(count=count, first_seen=NOW - timedelta(hours=hours))
    for fault in (
        *(fault for fault in REAL if fault.xid in (None, *XIDS)),
        rejected_pods.as_fault(NOW),
        convictions.as_fault(Conviction(node="a", time=NOW, message="slow")),
        *(signals.as_fault(signal, NOW) for signal in PolicySpec(node_signals=SIGNALS).node_signals),
    )
    for count, hours in product((1, 3), (0, 1))
]
FIELDS = {
    "kinds": some("LinkError", "Lost", "Other", "GspTimeout", "Hung"),
    "xids": some(*XIDS),
    "components": some("GPU", "NIC", "NVSwitch", "Host"),
    "sources": some("KernelLog", "Probe", "NodeSignal"),
    "codes": some("port-down", "port-errors", "nic-firmware", "bus", "pcie", "due"),
    "minCount": st.just(3),
    "minDuration": st.just("1h"),
}
matches = st.lists(st.sampled_from(list(FIELDS)), max_size=2).flatmap(
    lambda names: st.fixed_dictionaries({name: FIELDS[name] for name in names})
)
steps = st.none() | st.just([]) | some("ResetGPU", "RebootNode", "Quarantine") | some("RebootNode", "WaitForRecovery")
severities = st.sampled_from([None, None, None, "Critical", "Info"])
rule_lists = st.lists(st.fixed_dictionaries({"match": matches, "steps": steps, "severity": severities}), max_size=4)


def warnings(*rules):
    return rule_warnings(PolicySpec(rules=rules))


@settings(max_examples=400, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(rule_lists)
def test_each_warning_is_true_and_no_ignored_steps_go_unsaid(rules):
    spec = PolicySpec(rules=rules, node_signals=SIGNALS)
    matching = [
        (fault, [index for index, rule in enumerate(spec.rules) if triage._matches(rule.match, fault, NOW)])
        for fault in FAULTS
    ]
    ignored = [(fault, found) for fault, found in matching if found and spec.rules[found[0]].steps]
    ignored = [(fault, found) for fault, found in ignored if not triage._rule_for(fault, spec, NOW).steps]
    warned = set()
    for warning in rule_warnings(spec):
        first, *others = map(int, re.findall(r"rules\[(\d)\]", warning))
        named = set(re.findall(r"([\w-]+) \((\w+)\)", warning))
        taken = [triage.choose_response(fault, spec, NOW) for fault, found in matching if found[:1] == [first]]
        warned.add(others[0] if "it takes" in warning else first)
        if "it takes" in warning:
            exempt = [Severity.INFO] if "above Info" in warning else []
            assert all(
                first in found for fault, found in matching if others[0] in found and fault.severity not in exempt
            )
        elif "severity is Info" in warning:
            assert not any(taken)
        elif "step ResetGPU" in warning:
            assert not any("ResetGPU" in response.ladder for response in filter(None, taken))
        else:
            witnesses = [fault for fault, found in ignored if first == found[0] and set(others) <= set(found)]
            assert named and named <= {(fault.code, fault.component) for fault in witnesses}
    assert {found[0] for _, found in ignored} <= warned


def test_a_rule_whose_steps_are_ignored_hides_one_whose_steps_would_apply():
    ignored, hidden = warnings(LINKS | {"name": "links"}, PORTS)
    assert ignored.startswith("The steps of rules[0] (links) are ignored for ")
    assert ignored.endswith("because it names no component. Add match.components.")
    assert hidden == "rules[0] (links) hides rules[1]: it takes every fault that rules[1] matches. Put rules[1] first."
    assert warnings(LINKS, PORTS | {"match": {"components": ["NIC"]}})[1] == (
        "rules[0] hides rules[1] for network-test (NIC), port-down (NIC), port-flapping (NIC) and 1 more, so the"
        " steps of neither apply. Put rules[1] first."
    )


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ([{"match": {"xids": [48, 79]}}, {"match": {"xids": [79], "minCount": 2}}], "takes every fault that"),
        ([{"mode": "Approve"}, {"match": {"xids": [79]}}], "takes every fault above Info"),
        ([{"match": {"components": ["GPU"]}}, {"match": {"xids": [79]}}], "takes every fault above Info"),
        ([{"match": {"kinds": ["LinkError"]}, "steps": []}, PORTS], "takes every fault that"),
        ([{"match": {"codes": ["port-down"]}, "steps": ["RebootNode"]}], "ignored for port-down (NIC), because"),
        ([{"match": {"components": ["GPU"], "sources": ["Expect"]}, "steps": ["RebootNode"]}], "the source Expect"),
        ([{"match": {"components": ["NIC"]}, "steps": ["ResetGPU"]}], "step ResetGPU"),
        ([{"match": {"xids": [79]}, "steps": ["RebootNode"], "severity": "Info"}], "severity is Info"),
    ],
)
def test_a_rule_that_does_less_than_it_says_gets_one_warning(rules, words):
    (warning,) = warnings(*rules)
    assert words in warning


@pytest.mark.parametrize(
    "rules",
    [
        [PORTS, LINKS | {"match": {"components": ["GPU"], "kinds": ["LinkError"]}}],
        [{"match": {"xids": [79]}, "steps": ["RebootNode"]}, {"mode": "Approve"}],
        [{"match": {"kinds": ["GspTimeout", "StuckUtilization"]}, "steps": ["ResetGPU"]}],
        [{"match": {"xids": [79], "minCount": 3}, "steps": ["Quarantine"]}, {"match": {"xids": [79]}}],
        [{"match": {"codes": ["port-slow"]}, "steps": []}, PORTS | {"match": {"components": ["NIC"]}}],
        [{"mode": "Approve"}, {"match": {"components": ["NIC"], "codes": ["port-errors"]}, "severity": "Degraded"}],
    ],
)
def test_sound_rules_get_no_warning(rules):
    assert warnings(*rules) == ()


def test_the_manuals_policies_get_no_warning():
    text = "".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    blocks = [block for block in re.findall(r"^```yaml\n(.*?)^```", text, re.M | re.S) if "RemediationPolicy" in block]
    specs = [PolicySpec.model_validate(yaml.safe_load(block)["spec"]) for block in blocks]
    assert sum(len(spec.rules) for spec in specs) >= 4
    assert [warning for spec in specs for warning in rule_warnings(spec)] == []
