"""What the values do."""

import json
import re

import pytest
import yaml

import gpumend
from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.policy import Requirement
from gpumend.api.vocabulary import CheckName
from gpumend.node.actions.effects import STATE
from tests.chart.helm import CHART, REPOSITORY, WITH_HOOKS, render, template
from tests.chart.test_install import EVERY_PERMISSION


def pod(objects: dict[str, Json], name: str = "DaemonSet/gpumend-agent") -> Json:
    return objects[name]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def default() -> dict[str, Json]:
    return render(WITH_HOOKS)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("polcy.create=false", "polcy"),
        ("agent.action={ResetGPU}", "action"),
        ("agent.actions={Reboot}", "actions"),
        ("agent.stuckAfter=5", "stuckAfter"),
        ("agent.driverRoot=run/nvidia", "driverRoot"),
        ("operator.permissions.deletePod=true", "deletePod"),
        ("policy.spec.mode=enforce", "mode"),
        ("policy.spec.budget.maxRepair=1", "policy.spec.budget.maxRepair is not a field"),
        ("policy.spec.rules[0].match.xid=119", "policy.spec.rules[0].match.xid is not a field"),
        ("policy.spec.escalation.replaceNode=true", "needs operator.permissions.deleteNodes"),
        ("policy.spec.drain.onTimeout=DeletePods", "needs operator.permissions.deletePods"),
        ("agent.actions=null,policy.spec.rules[0].mode=Enforce", "can only watch"),
    ],
)
def test_a_mistake_is_refused_by_name(setting, complaint):
    refused = template(f"--set={setting}")
    assert refused.returncode and complaint in refused.stderr


def test_each_check_can_be_switched_off():
    switches = ",".join(f"agent.checks.{name}=false" for name in CheckName)
    assert "--disable-check" not in str(render()["DaemonSet/gpumend-agent"])
    agent = render("--set", f"{switches},agent.ignoreRDMA={{mlx5_2}}")["DaemonSet/gpumend-agent"]
    arguments = agent["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--ignore-rdma=mlx5_2", *(f"--disable-check={name}" for name in CheckName)} <= set(arguments)


def test_free_form_parts_of_a_policy_are_not_taken_for_typos():
    spec = {"nodeSelector": {"matchLabels": {"pool": "a"}}, "checks": {"job": {"template": {"spec": {}}}}}
    objects = render(f"--set-json=policy.spec={json.dumps(spec)}", EVERY_PERMISSION)
    assert objects["GpuRemediationPolicy/default"]["spec"].items() >= spec.items()


def test_the_chart_is_the_codes_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == gpumend.__version__


def test_every_pod_pulls_from_a_private_registry():
    digest = "sha256:" + "a" * 64
    objects = render(
        WITH_HOOKS, f"--set=global.imageRegistry=mirror/ml,image.digest={digest},imagePullSecrets[0].name=s"
    )
    pods = [pod(objects, name) for name in objects if name.startswith(("DaemonSet", "Deployment", "Job"))]
    found = [(each["containers"][0]["image"], each["imagePullSecrets"]) for each in pods]
    assert found == [(f"mirror/ml/gpumend@{digest}", [{"name": "s"}])] * 4


@pytest.mark.parametrize(
    ("labels", "runs"),
    [
        ({"nvidia.com/gpu.present": "true"}, True),
        ({"nvidia.com/gpu.present": "false"}, True),
        ({"feature.node.kubernetes.io/pci-10de.present": "true"}, True),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, True),
        ({"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia"}, True),
        ({"karpenter.k8s.aws/instance-gpu-manufacturer": "amd"}, False),
        ({}, False),
    ],
)
def test_the_agent_goes_to_gpu_nodes(default, labels, runs):
    terms = pod(default)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert any(all(Requirement(**e).matches(labels) for e in term["matchExpressions"]) for term in terms) == runs


def test_a_node_selector_replaces_the_default_placement():
    agent = pod(render("--set=agent.nodeSelector.pool=gpu"))
    assert "affinity" not in agent and agent["nodeSelector"]["pool"] == "gpu"


def test_the_operator_and_its_hooks_can_start_on_a_held_node(default):
    for name in ("Deployment/gpumend-operator", "Job/gpumend-cleanup", "Job/gpumend-upgrade-crds"):
        assert {keys.TAINT, "node.kubernetes.io/unschedulable"} <= {
            each["key"] for each in pod(default, name)["tolerations"]
        }
        assert pod(default, name)["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_the_agent_gets_from_the_host_only_what_it_needs(default):
    def host_mounts(objects: dict[str, Json]) -> dict[str, bool]:
        mounts = {mount["name"]: mount for mount in pod(objects)["containers"][0]["volumeMounts"]}
        volumes = [volume for volume in pod(objects)["volumes"] if "hostPath" in volume]
        return {volume["hostPath"]["path"]: mounts[volume["name"]].get("readOnly", False) for volume in volumes}

    assert host_mounts(default) == {"/": True, STATE: False}
    assert host_mounts(render("--set-json=agent.actions=[]")) == {"/": True}
    simulated = render("--set=agent.simulatedGPUs=4")
    assert host_mounts(simulated) == {} and "hostPID" not in pod(simulated)
    assert "--simulate=4" in pod(simulated)["containers"][0]["args"]


def test_a_reboot_command_reaches_the_agent_word_for_word():
    args = pod(render('--set-json=agent.rebootCommand=["shutdown", "-r", "a: $(b)"]'))["containers"][0]["args"]
    # The kubelet turns $$ back into $.
    assert args[-3:] == ["--reboot-command=shutdown", "--reboot-command=-r", "--reboot-command=a: $$(b)"]


def test_the_manual_lists_every_rule_and_no_other():
    granted = set()
    for name, role in render(WITH_HOOKS, EVERY_PERMISSION).items():
        for rule in role.get("rules") or [] if role["kind"] in ("Role", "ClusterRole") else []:
            holder = name.partition("/gpumend-")[2]
            granted |= {(holder, resource, verb) for resource in rule["resources"] for verb in rule["verbs"]}

    documented = set()
    for row in (REPOSITORY / "docs/reference/rights.md").read_text().splitlines():
        cells = [re.findall(r"`([^`]+)`", cell) for cell in row.split("|")[1:-1]]
        if len(cells) == 6 and all(cells[:3]):
            documented |= {
                (holder, resource, verb) for holder in cells[0] for resource in cells[1] for verb in cells[2]
            }
    documented |= {(role, *rest) for role in ("on-call", "approver") for who, *rest in documented if who == "viewer"}

    assert granted == documented and granted


def test_the_manual_lists_every_value():
    manual = (REPOSITORY / "docs/reference/values.md").read_text()
    for top, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        for rest in [f".{key}" for key in value] if isinstance(value, dict) else [""]:
            assert f"`{top}{rest}" in manual
