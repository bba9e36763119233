"""Whatever the API server refuses is told within a minute, and holds up no other node."""

import base64
import json
import re
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpumend.kube.client import ApiError
from gpumend.kube.resources import PODS, Collection
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import assert_nothing_left, did, eventually, steps

ADMISSION = "admissionregistration.k8s.io/v1"
WRITES = 22
"""About as many as a repair by reset makes."""


def needing_a_person(cluster):
    status = json.loads(cluster.gpumend("status", "-o", "json").stdout)
    return {node["node"]: node["message"] for node in status["nodes"] if node["state"] == "NeedsPerson"}


@pytest.mark.promise(11)
@pytest.mark.timeout(900)
def test_each_write_of_a_repair_is_refused_in_turn(cluster, pool, replace_operator, tmp_path):
    switch = tmp_path / "refusing"
    operator = replace_operator("refused", accident=f"refuse-nth-write={switch}")
    pool.policy(budget={"maxRepairing": 4, "maxQuarantined": "100%", "maxCordoned": 6, "maxRepairsPerHour": 99})
    nodes = pool.add(WRITES)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda node: pool.deploy(node, f"job-{node.name}"), nodes))
    eventually(lambda: all(cluster.node(node.name).condition == ("True", "NoFault", "no GPU fault") for node in nodes))
    # The last node is spared by name: on a slow machine a repair makes more writes, for its waits and lost races.
    switch.write_text(" ".join(node.name for node in nodes[:-1]))
    for node in nodes:
        pool.strike(node, Symptom.XID_119, Cure.RESET)

    # The last node goes on, though the others would have used up both budgets. It waits in line behind them all.
    assert steps(cluster.record(nodes[-1].name, "Succeeded", seconds=400)) == ["ResetGPU Succeeded"]

    def refused():
        return dict(re.findall(r"^refusing (\S+) \S+ (\S+)", operator.log.read_text(), re.M))

    def at_rest(node):
        return node.name in refused() or any(each.status.phase == "Succeeded" for each in cluster.records(node.name))

    for node in nodes:
        eventually(lambda node=node: at_rest(node), 120)
    assert len(refused()) >= 14 and nodes[-1].name not in refused()

    def told():
        messages = needing_a_person(cluster)
        return all("refused by the test" in messages.get(name, "") or mended(name) for name in refused())

    def mended(name):
        """A repair can do without one write: the condition that it would have taken back at its end."""
        return cluster.node(name).condition[:2] == ("True", "NoFault") and did(cluster.sandbox.nodes[name], "reset")

    eventually(told, 60)
    for name, path in refused().items():
        if not (mended(name) or (path.startswith("/api/v1/nodes/") and path.endswith("/status"))):
            assert (
                cluster.node(name).condition[0] == "False" and "refused by the test" in cluster.node(name).condition[2]
            )

    switch.unlink()
    for node in nodes:
        assert steps(cluster.record(node.name, "Succeeded", seconds=400)) == ["ResetGPU Succeeded"]
        assert len(did(node, "reset")) == 1
        assert_nothing_left(cluster, node)
    eventually(lambda: not needing_a_person(cluster))


def test_a_taint_that_admission_refuses_is_told_and_gives_the_budget_to_the_next_node(cluster, pool):
    pool.policy(budget={"maxRepairing": 1, "maxCordoned": 1})
    refused, other = pool.add(2)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    check = {"expression": "!has(object.spec.taints)", "message": "no taints here"}
    policies = Collection(ADMISSION, "validatingadmissionpolicies")
    spec = {"matchConstraints": {"resourceRules": [{**rule, "resourceNames": [refused.name]}]}, "validations": [check]}
    cluster.api.create(policies, {"metadata": {"name": pool.name}, "spec": spec})
    binding = {"metadata": {"name": pool.name}, "spec": {"policyName": pool.name, "validationActions": ["Deny"]}}
    cluster.api.create(Collection(ADMISSION, "validatingadmissionpolicybindings"), binding)
    taint = ("taint", "node", refused.name, "a:NoSchedule", "--dry-run=server")
    eventually(lambda: cluster.kubectl(*taint).returncode)

    pool.strike(refused, Symptom.XID_119, Cure.RESET)
    wait = cluster.record(refused.name, "WriteRefused").status.waiting
    assert wait.needs_person and "no taints here" in wait.message
    eventually(lambda: cluster.node(refused.name).condition[:2] == ("False", "WriteRefused"))
    pool.strike(other, Symptom.XID_119, Cure.RESET)
    cluster.record(other.name, "Succeeded")

    cluster.api.delete(policies, pool.name)
    cluster.record(refused.name, "Succeeded")
    eventually(lambda: cluster.node(refused.name).condition[:2] == ("True", "NoFault"))


@pytest.fixture
def webhook(cluster, pool):
    """Denies each eviction in the pool's namespace with the status in `answer`, or hangs. Counts them in `calls`."""
    over = threading.Event()

    class Deny(BaseHTTPRequestHandler):
        answer, calls = 409, 0

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            Deny.calls += 1
            if Deny.answer == "hang" and not review["request"].get("dryRun"):
                over.wait(31)
                return
            code = 409 if Deny.answer == "hang" else Deny.answer
            response = {
                "uid": review["request"]["uid"],
                "allowed": False,
                "status": {"code": code, "message": "not now"},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({**review, "request": None, "response": response}).encode())

        def log_message(self, *_):
            pass

    directory, server = cluster.sandbox.directory, ThreadingHTTPServer(("127.0.0.1", 0), Deny)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.crt", directory / "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hook = {
        "name": "evictions.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode((directory / "ca.crt").read_bytes()).decode(),
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": pool.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    hooks = Collection(ADMISSION, "validatingwebhookconfigurations")
    cluster.api.create(hooks, {"metadata": {"name": pool.name}, "webhooks": [hook]})
    yield Deny
    cluster.api.delete(hooks, pool.name)
    over.set()
    server.shutdown()


@pytest.mark.parametrize("answer", [409, 404, "hang"])
def test_an_eviction_that_a_webhook_stops_is_told_tried_slowly_and_never_forced(cluster, pool, webhook, answer):
    webhook.answer = answer
    pool.policy(drain={"blockedAfter": "4s", "timeout": "1s", "onTimeout": "DeletePods", "retryAfter": "5s"})
    node = pool.node()
    (pod,) = pool.deploy(node, "job")

    def in_force():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        try:
            cluster.api.request(
                "POST", PODS.within(pool.namespace).path(pod, "eviction"), eviction, params={"dryRun": "All"}
            )
        except ApiError as error:
            return "not now" in str(error)

    eventually(in_force)
    began = time.monotonic()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    eventually(lambda: cluster.record(node.name, "EvictionRefused").status.waiting.needs_person)
    assert pool.running(node) == [pod] and webhook.calls < 5 + 3 * (time.monotonic() - began)
    eventually(lambda: "cannot evict" in cluster.node(node.name).condition[2])
