"""What the platforms in docs/install.md need from the chart."""

import asyncio
import re
import socket

import pytest
from prometheus_client import CollectorRegistry

from gpumend.observe.metrics.endpoints import serving
from tests.chart.helm import REPOSITORY, WITH_HOOKS, render

QUOTA = "ResourceQuota/gpumend-critical-pods"
GKE_BY_ARGO_CD = (WITH_HOOKS, "--api-versions=networking.gke.io/v1")


def pod(objects, name):
    return objects[name]["spec"]["template"]["spec"]


@pytest.mark.parametrize("workload", ["DaemonSet/gpumend-agent", "Deployment/gpumend-operator"])
def test_the_probes_are_answered_on_both_address_families(workload, monkeypatch):
    (flag,) = (arg for arg in pod(render(), workload)["containers"][0]["args"] if arg.startswith("--metrics-address="))
    families = set()

    def bind(self, address):
        """Notes the family, and stays on loopback."""
        families.add(self.family)
        super(socket.socket, self).bind(("::1" if self.family == socket.AF_INET6 else "127.0.0.1", 0))

    async def serve():
        async with serving(flag.partition("=")[2], CollectorRegistry(), lambda: True):
            assert families == {socket.AF_INET, socket.AF_INET6}

    monkeypatch.setattr(socket.socket, "bind", bind)
    asyncio.run(serve())


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (GKE_BY_ARGO_CD, True),
        ((WITH_HOOKS, "--kube-version=1.34.1-gke.100"), True),
        ((), True),
        ((WITH_HOOKS,), False),
        (("--set=priorityQuota=false",), False),
    ],
)
def test_the_quota_is_made_wherever_the_cluster_may_be_gke(arguments, wanted):
    assert (QUOTA in render(*arguments)) == wanted


def test_the_hook_that_runs_before_the_quota_does_not_need_it():
    objects = render(*GKE_BY_ARGO_CD)
    assert "priorityClassName" not in pod(objects, "Job/gpumend-upgrade-crds")
    assert pod(objects, "Deployment/gpumend-operator")["priorityClassName"] == "system-cluster-critical"


def test_the_agent_takes_selinux_options():
    agent = pod(render("--set=agent.seLinuxOptions.type=super_t"), "DaemonSet/gpumend-agent")
    assert agent["containers"][0]["securityContext"]["seLinuxOptions"] == {"type": "super_t"}


def test_no_github_action_needs_node_20():
    first_on_node_24 = {
        "actions/checkout": 5,
        "actions/setup-python": 6,
        "azure/setup-helm": 5,
        "docker/build-push-action": 7,
        "docker/login-action": 4,
        "docker/setup-buildx-action": 4,
        "docker/setup-qemu-action": 4,
    }
    text = "".join(path.read_text() for path in (REPOSITORY / ".github/workflows").iterdir())
    used = re.findall(r"uses: (\S+)@v(\d+)", text)
    assert used and not [name for name, major in used if int(major) < first_on_node_24.get(name, 0)]
