"""The operator behind a proxy that breaks its watches."""

import json
import signal
import ssl
import sys
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

from gpumend.api import keys
from gpumend.controller.cache.watching import watched
from gpumend.kube.resources import INCIDENTS, LEASES, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.certificates import Authority
from gpumend.sandbox.hardware import Cure, Symptom
from gpumend.sandbox.processes import free_port
from tests.cluster import eventually
from tests.jobs.training import Training
from tests.kube.proxy import Proxy

# With Python 3.13's TLS flags, and as a runAsUser that /etc/passwd does not have.
LAUNCHER = """
import getpass, ssl
lenient = ssl.create_default_context
def strict(*arguments, **options):
    context = lenient(*arguments, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
ssl.create_default_context = strict
getpass.getuser = lambda: {}["uid"]
from gpumend.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def behind(cluster, tmp_path_factory):
    """Replaces the cluster's operator.

    Its first request gets a 401. The certificate has no key identifiers, and is valid only by `tls-server-name`.
    """
    home = tmp_path_factory.mktemp("proxy")
    Authority(home, key_identifiers=False).issue("server", "proxy", addresses=["127.0.0.9"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "server.crt", home / "server.key")
    proxy, port = Proxy(cluster.plane), free_port()
    cluster.wait(proxy.start(tls))
    proxy.refuse = lambda _: None if proxy.failed else 401
    config = json.loads(cluster.sandbox.operator_kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {
        "server": proxy.url,
        "certificate-authority": str(home / "ca.crt"),
        "tls-server-name": "127.0.0.9",
    }
    path = cluster.sandbox.directory / "proxied.kubeconfig"
    path.write_text(json.dumps(config))
    cluster.operator.kill()
    command = [sys.executable, "-c", LAUNCHER, "operator", "--identity=operator", "--lease-duration=6s"]
    process = cluster.plane.spawn("proxied", [*command, f"--metrics-address=127.0.0.1:{port}"], KUBECONFIG=str(path))

    def ready():
        assert process.running, process.log_tail()
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/readyz")
        except urllib.error.URLError:
            return False

    try:
        eventually(ready)
        yield SimpleNamespace(proxy=proxy, ready=ready, process=process, kubeconfig=path)
        process.send(signal.SIGTERM)  # kopf has taken the signals anew at each of its starts.
        eventually(lambda: not process.running)
        assert "Traceback" not in process.log.read_text()
    finally:
        process.kill()
        cluster.wait(proxy.stop())
        cluster.api.delete(LEASES.within("gpumend"), keys.LEADER_LEASE)
        cluster.start_operator()


def break_watch(cluster, behind, plural, fault):
    behind.proxy.watch_fault[plural] = fault
    cluster.call(behind.proxy.end_watches)
    failed = behind.proxy.failed
    eventually(lambda: behind.proxy.failed > failed + 1 and not behind.ready(), 15)


@pytest.mark.parametrize("plural", ["gpuhealths", "nodes"])
@pytest.mark.parametrize("fault", [401, 403, "error"])
def test_a_broken_watch_is_not_ready_and_is_taken_up_again(cluster, behind, pool, fault, plural):
    pool.policy()
    node = pool.node()
    break_watch(cluster, behind, plural, fault)
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    behind.proxy.watch_fault.clear()
    cluster.record(node.name, "Succeeded")
    assert behind.ready()


def test_a_token_that_is_replaced_is_used_by_every_watch(cluster, behind):
    config = json.loads(behind.kubeconfig.read_text())
    token = config["users"][0]["user"]["token"] = cluster.wait(cluster.sandbox.token("gpumend-operator"))
    behind.proxy.refuse = lambda request: None if request.headers["Authorization"] == f"Bearer {token}" else 401
    behind.kubeconfig.write_text(json.dumps(config))

    def watched_with_it():
        watches = (request for request in list(behind.proxy.requests) if "watch" in request.query)
        return {request.path for request in watches if request.headers["Authorization"] == f"Bearer {token}"}

    eventually(lambda: watched_with_it() >= {collection.path() for collection in watched("gpumend")})
    eventually(behind.ready)


def test_a_policy_that_was_deleted_while_its_watch_was_broken_cordons_nothing(cluster, behind, pool):
    pool.policy()
    node = pool.node()
    eventually(lambda: cluster.node(node.name).condition)
    break_watch(cluster, behind, "gpuremediationpolicies", "expire")
    cluster.api.delete(POLICIES, pool.name)
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)
    eventually(lambda: cluster.health(node.name).status.faults)
    behind.proxy.watch_fault.clear()

    eventually(lambda: cluster.node(node.name).condition is None, 30)  # Which shows that it has looked at the node.
    assert not cluster.node(node.name).cordoned and not cluster.records(node.name)


def test_a_policy_whose_status_is_refused_does_not_starve_the_others(cluster, behind, pool):
    name, failed = f"{pool.name}-refused", behind.proxy.failed
    behind.proxy.refuse = lambda request: 500 if request.path.endswith(f"{name}/status") else None
    cluster.api.create(POLICIES, manifests.policy(name, {"nodeSelector": {"matchLabels": {"no": "node"}}}))
    try:
        eventually(lambda: behind.proxy.failed > failed)
        pool.policy()
        assert pool.policy_status()["conditions"]
    finally:
        cluster.api.delete(POLICIES, name)


def shift_versions(proxy, offset):
    """The watches end without a failure, so only the versions can tell."""
    proxy.version_offset = offset
    proxy.end_watches()


def raise_versions(cluster, behind):
    collections = (*watched("gpumend"), INCIDENTS)
    behind.proxy.failed_paths.clear()
    behind.proxy.watch_fault = {collection.plural: "expire" for collection in collections}
    cluster.call(shift_versions, behind.proxy, 10**6)
    # Each must list again. One that went on from its old version would stay silent.
    eventually(lambda: {collection.path() for collection in collections} <= behind.proxy.failed_paths)
    behind.proxy.watch_fault.clear()


def test_an_approval_is_seen_after_resource_versions_have_gone_back(cluster, behind, pool):
    raise_versions(cluster, behind)
    pool.policy(mode="Approve", timers={"jobRestart": "1s"})
    job = Training(pool, 2)
    job.hang(job.nodes[0])
    job.incident("Approval")

    def listed():
        return {request.path for request in behind.proxy.requests[before:] if "watch" not in request.query}

    before = len(behind.proxy.requests)
    cluster.call(shift_versions, behind.proxy, 0)
    eventually(lambda: listed() >= {each.path() for each in (*watched("gpumend"), INCIDENTS)}, 30)
    assert cluster.gpumend("approve", "job/train", "-n", pool.namespace, "--yes").returncode == 0
    job.incident("Restarted")


def test_faults_are_seen_after_resource_versions_have_gone_back(cluster, behind, pool):
    raise_versions(cluster, behind)
    pool.policy()
    node = pool.node()
    eventually(lambda: cluster.node(node.name).condition)

    cluster.call(shift_versions, behind.proxy, 0)
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    assert cluster.record(node.name, "Succeeded", seconds=90).status.reason == "Repaired"
