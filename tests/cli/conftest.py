import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from gpumend.api import keys
from gpumend.cli.main import app
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES, NODES, POLICIES, REMEDIATIONS
from gpumend.sandbox import manifests
from tests.cli.incidents import ago
from tests.cluster import Cluster


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def idle_cluster():
    """A sandbox with no operator, so that what a test writes stays as it is."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cli(cluster):
    """Runs a command in this process, which saves a second of imports each time."""

    def run(*words, stdin="", code=0, **environment):
        environment = {"KUBECONFIG": str(cluster.plane.kubeconfig), "COLUMNS": None, **environment}
        done = CliRunner().invoke(app, words, input=stdin, env=environment, catch_exceptions=False)
        assert code in (None, done.exit_code), done.stdout + done.stderr
        return Ran(done.exit_code, done.stdout, done.stderr)

    return run


@pytest.fixture
def user(cluster):
    """The flag that makes the caller someone with just these of the chart's roles."""

    def bound(*roles):
        name = "-".join(roles)
        for role in roles:
            binding = ("clusterrolebinding", f"test-{name}-{role}", f"--clusterrole=gpumend-{role}", f"--user={name}")
            cluster.kubectl("create", *binding)
        return f"--as={name}"

    return bound


@pytest.fixture
def unpaused_afterwards(cluster):
    yield
    cluster.api.delete(CONFIG_MAPS.within("gpumend"), keys.PAUSE_CONFIG_MAP)


@pytest.fixture
def fleet(cluster):
    """Writes a policy, and nodes with what their agents would report."""

    class Fleet:
        def __init__(self):
            self.names = []

        def policy(self, status=None, **spec):
            spec = {"mode": "Observe", "nodeSelector": {"matchLabels": {"pool": "whole"}}, **spec}
            cluster.api.patch(POLICIES, "whole", manifests.policy("whole", spec), kind="apply")
            cluster.api.patch(POLICIES, "whole", {"status": status or {}}, subresource="status")

        def node(self, name, labels=None, **status):
            self.names.append(name)
            cluster.api.create(NODES, {"metadata": {"name": name, "labels": {"pool": "whole", **(labels or {})}}})
            cluster.api.create(
                HEALTHS, {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": name}}
            )
            agent = {"version": "1", "actions": ["ResetGPU", "RebootNode"]}
            usual = {"bootID": "b", "agent": agent, "gpus": [{"pci": "0000:07:00", "state": "OK"}], "gpuCount": 1}
            cluster.api.patch(HEALTHS, name, {"status": usual | status}, subresource="status")
            cluster.api.create(LEASES.within("gpumend"), {"metadata": {"name": name}, "spec": lease})

    lease = {"holderIdentity": "operator", "leaseDurationSeconds": 600, "renewTime": ago(seconds=0)}
    cluster.api.create(LEASES.within("gpumend"), {"metadata": {"name": keys.LEADER_LEASE}, "spec": lease})
    yield (made := Fleet())
    cluster.api.delete(LEASES.within("gpumend"), keys.LEADER_LEASE)
    cluster.api.delete(POLICIES, "whole")
    for name in made.names:
        cluster.api.delete(LEASES.within("gpumend"), name)
        cluster.api.delete(HEALTHS, name)
        cluster.api.delete(NODES, name)


@pytest.fixture
def store(cluster):
    """Writes GpuRemediations as an operator would."""
    names = []

    def write(*records):
        for each in records:
            names.append(each.name)
            body = {"apiVersion": keys.API_VERSION, "kind": each.KIND, "metadata": {"name": each.name}}
            cluster.api.create(REMEDIATIONS, {**body, "spec": each.spec.wire()})
            cluster.api.patch(REMEDIATIONS, each.name, {"status": each.status.wire()}, subresource="status")

    yield write
    for name in names:
        cluster.api.delete(REMEDIATIONS, name)
