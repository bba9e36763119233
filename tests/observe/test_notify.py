"""Real Apprise, to a receiver on loopback."""

import asyncio
import html
import json
import logging
import re
import signal
import socket
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client import CollectorRegistry

from gpumend.api.incident import IncidentStatus, read_incident
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import GpuRemediation
from gpumend.observe import logs
from gpumend.observe.notify.notifier import DeliveryIntervals, Notifier, new_counter
from gpumend.plan.job.events import JobNotice, job_notices
from gpumend.plan.node.output.events import Notice
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cli.incidents import ago, hung
from tests.cluster import eventually

SECRET = "s3cret-token"


@pytest.fixture
def receiver(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refused = self.path == "/flaky" and server.refusals and server.refusals.pop()
            if not refused:
                server.got.setdefault(self.path, []).append(body)
            self.send_response(503 if refused else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.refusals, server.url = {}, [True], f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def deaf():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"json://127.0.0.1:{listener.getsockname()[1]}/{SECRET}?rto=60"


def notice(node, reason, message, kind="GspTimeout", person=False, component=None, joined=None):
    fault = {"id": "f", "kind": kind, "severity": "Critical", "remedy": "ResetGPU", "firstSeen": datetime.now(UTC)}
    fault["component"] = component
    workloads = [{"namespace": "ml", "kind": "JobSet", "name": "llm"}] if reason == "StuckWorkload" else None
    wait = {"reason": reason, "message": message, "workloads": workloads}
    status = {"summary": kind, "faults": [fault], "waiting": wait, "sharedIncidents": joined}
    record = GpuRemediation.model_validate({"metadata": {"name": node}, "spec": {"nodeName": node}, "status": status})
    return Notice(record, reason, message, needs_person=person)


def play(path, scene, deadline=20):
    registry = CollectorRegistry()

    async def until(look):
        async with asyncio.timeout(60):
            while not look(
                lambda outcome: registry.get_sample_value("gpumend_notifications_total", {"outcome": outcome})
            ):
                await asyncio.sleep(0.05)

    async def main():
        notifier = Notifier(
            path, new_counter(registry), "prod", DeliveryIntervals(quiet=0.2, retry=0.2, deadline=deadline)
        )

        def tell(*news):
            if len(news) > 1:
                notifier.on_policy_status(*news)
            else:
                (notifier.on_job_notice if isinstance(news[0], JobNotice) else notifier.on_notice)(*news)

        async with notifier.running():
            await scene(tell, until)

    asyncio.run(main())


@pytest.mark.promise(5)
def test_a_storm_is_one_digest_and_a_hung_job_one_line(receiver, tmp_path):
    urls = tmp_path / "urls"
    urls.write_text(f"# chat\n{receiver.url}/chat\n\nurgent={receiver.url}/pager\n")
    stuck_text = "ml/JobSet/llm looks stuck; its own time-outs get the first chance"

    async def scene(tell, until):
        for number in range(500):
            tell(notice(f"gpu-{number}", "Cordoned", "cordoned for GspTimeout"))
            tell(notice(f"rank-{number}", "StuckWorkload", stuck_text, "StuckUtilization"))
        tell(notice("gpu-7", "EvictionRefused", "<!channel> @everyone [x](https://example.invalid)\n*b*", person=True))
        await until(lambda count: count("sent") == 2)
        urls.write_text(f"{receiver.url}/rotated\n")
        tell(notice("rank-500", "StuckWorkload", stuck_text, "StuckUtilization"))
        tell(notice("gpu-1", "Succeeded", "ResetGPU worked"))
        await until(lambda count: count("sent") == 3)

    play(urls, scene)
    (chat,), (pager,), (rotated,) = (receiver.got[path] for path in ("/chat", "/pager", "/rotated"))
    first, cordoned, stuck, command = chat["message"].splitlines()
    assert first.startswith("gpu-7: EvictionRefused") and not any(mark in first for mark in ("<", "@", "[", "://", "*"))
    assert cordoned.startswith("Cordoned: 499 nodes") and stuck.startswith("ml/JobSet/llm: StuckWorkload")
    assert command == "kubectl gpumend status"
    assert (pager["title"], pager["type"]) == ("gpumend (prod): gpu-7: EvictionRefused, needs a person", "failure")
    assert (rotated["title"], rotated["type"]) == ("gpumend (prod): gpu-1: Succeeded", "success")


def test_a_job_of_a_thousand_nodes_is_one_line_that_names_the_suspect(receiver, tmp_path):
    urls = tmp_path / "urls"
    urls.write_text(f"{receiver.url}/chat\nurgent={receiver.url}/pager\n")
    waits = read_incident(hung("ml", nodes=1024))
    ended = read_incident(hung("ml", phase="Restarted", finishedAt=ago(seconds=0), message="evicted", waiting=None))

    async def scene(tell, until):
        for each in job_notices(IncidentStatus(), waits, datetime.now(UTC)):
            tell(each)
        await until(lambda count: count("sent") == 2)
        for each in job_notices(waits.status, ended, datetime.now(UTC)):
            tell(each)
        await until(lambda count: count("sent") == 3)

    play(urls, scene)
    (asked, restarted), (paged,) = receiver.got["/chat"], receiver.got["/pager"]
    line, command = asked["message"].splitlines()
    assert line.startswith("ml/Job/train: GpuJobNeedsPerson") and "train-5-x7k2p on node gpu-5" in line
    assert command == "kubectl gpumend explain job/train -n ml" and paged == asked
    assert (restarted["title"], restarted["type"]) == ("gpumend (prod): ml/Job/train: GpuJobRestarted", "success")


def test_a_failed_switch_is_one_line_when_it_fails_and_one_when_it_is_back(receiver, tmp_path):
    urls = tmp_path / "urls"
    urls.write_text(f"{receiver.url}/chat\n")
    names = [f"leaf-{number}" for number in range(8)]

    def shared(count):
        incident = {"id": "NIC/LinkError", "since": ago(seconds=1), "nodes": count, "members": names[:count]}
        return PolicyStatus(shared_incidents=[incident | {"message": f"{count} nodes"}])

    async def scene(tell, until):
        for name in (*names, "apart"):
            tell(notice(name, "Cordoned", "cordoned", "LinkError", component="NIC"))
        tell("p", PolicyStatus(), shared(3))
        tell("p", shared(3), shared(8))
        await until(lambda count: count("sent") == 1)
        tell("p", shared(8), PolicyStatus())
        for name in names:
            tell(notice(name, "Succeeded", "back", "LinkError", component="NIC", joined=["NIC/LinkError"]))
        await until(lambda count: count("sent") == 2)

    play(urls, scene)
    failed, back = (each["message"].splitlines()[:-1] for each in receiver.got["/chat"])
    assert failed[0].startswith("NIC/LinkError: SharedIncident: 8 nodes") and failed[1:] == [
        "apart: Cordoned: cordoned"
    ]
    assert len(back) == 1 and back[0].startswith("NIC/LinkError: Over")


def test_a_failure_is_tried_again_for_that_receiver_only_and_no_address_is_logged(receiver, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    urls = tmp_path / "urls"
    urls.write_text(f"nonsense-{SECRET}\n{receiver.url}/flaky?token={SECRET}\n{receiver.url}/chat\n")

    async def scene(tell, until):
        tell(notice("gpu-1", "Cordoned", "cordoned for GspTimeout"))
        await until(lambda count: count("sent") == 2)

    play(urls, scene)
    assert receiver.got["/flaky"] == receiver.got["/chat"] and len(receiver.got["/chat"]) == 1
    assert "line 1 is not a URL" in caplog.text and "line 2 failed" in caplog.text and SECRET not in caplog.text


def test_the_operator_notifies_and_logs_json_and_a_dead_receiver_delays_no_repair(cluster, pool, receiver, deaf):
    urls, usual = cluster.sandbox.directory / "urls", cluster.operator
    urls.write_text(f"{deaf}\n{receiver.url}/chat\n")
    pool.policy()
    first, second = pool.add(2)
    usual.send(signal.SIGTERM)
    notifying = cluster.wait(cluster.sandbox.start_operator("notifying", f"--notify-file={urls}", "--log-format=json"))
    try:
        pool.strike(first, Symptom.XID_119, Cure.RESET)
        eventually(lambda: receiver.got)
        # The other receiver is holding up that very digest.
        pool.strike(second, Symptom.XID_119, Cure.RESET)
        cluster.record(second.name, "Succeeded", seconds=20)
        assert "line 1 failed" not in notifying.log.read_text()
        cluster.record(first.name, "Succeeded")
    finally:
        notifying.send(signal.SIGTERM)
        cluster.start_operator()
    assert first.name in receiver.got["/chat"][0]["message"]
    lines = [json.loads(line) for line in notifying.log.read_text().splitlines()]
    assert [line["reason"] for line in lines if line.get("node") == first.name] == [
        *("FaultFound", "Cordoned", "Draining", "StepStarted", "Succeeded")
    ]
    assert SECRET not in notifying.log.read_text()


def test_a_node_cannot_write_a_line_of_its_own_into_the_text_log(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure(as_json=False, verbose=False)
    logging.getLogger("gpumend").info("%s", "name\n2026 INFO forged \x1b[2J")
    assert capsys.readouterr().err.endswith("INFO name 2026 INFO forged \\x1b[2J\n")


def test_pagerduty_gets_one_alert_for_a_node_and_its_end(receiver, tmp_path, monkeypatch):
    address = f"http://127.0.0.1:{receiver.server_port}"
    (tmp_path / "sitecustomize.py").write_text(
        f"from apprise.plugins import pagerduty\npagerduty.PAGERDUTY_API_LOOKUP['us'] = '{address}/pd'\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("https_proxy", address)  # Should that fail, the request still stays on loopback.
    # The last message goes out at shutdown, and on a busy machine its sender needs longer than that allows to start.
    monkeypatch.setattr("gpumend.observe.notify.notifier.SHUTDOWN_FLUSH_SECONDS", 60)
    urls = tmp_path / "urls"
    urls.write_text("urgent=pagerduty://integration@api\n")

    async def scene(tell, until):
        tell(notice("gpu-1", "EvictionRefused", "a budget refuses", person=True))
        tell(notice("gpu-2", "Cordoned", "not urgent"))
        await until(lambda count: count("sent") == 1)
        tell(notice("gpu-1", "Quarantined", "nothing worked", person=True))
        await until(lambda count: count("sent") == 2)

    async def under_the_next_leader(tell, until):
        tell(notice("gpu-1", "Cancelled", "released"))

    play(urls, scene)
    play(urls, under_the_next_leader)
    told = [(event["event_action"], event.get("dedup_key")) for event in receiver.got["/pd"]]
    assert told == [(action, "gpumend/prod/gpu-1") for action in ("trigger", "trigger", "resolve")]


def test_a_tenants_name_is_text_in_each_format_that_apprise_converts_to(receiver, tmp_path):
    urls, formats = tmp_path / "urls", ("text", "markdown", "html")
    urls.write_text("".join(f"{receiver.url}/{each}?format={each}\n" for each in formats))
    name = "run 7; echo $(id) <!channel> \x1b[31m @here [x](https://example.invalid) <b>\\n# forged"
    incident = read_incident(hung("ml", name, record="run-7"))

    async def scene(tell, until):
        tell(job_notices(IncidentStatus(), incident, datetime.now(UTC))[0])
        await until(lambda count: count("sent") == 3)

    play(urls, scene)
    for each in formats:
        (told,) = receiver.got[f"/{each}"]
        said = html.unescape(told["message"].replace("<br/>", "\n")).replace("\xa0", " ")
        line, command = (re.sub(r"\\(\W)", r"\1", said) if each == "markdown" else said).splitlines()
        assert not re.search(r"[<>@\x1b]|://|\]\(", told["title"] + line) and "!channel" in line
        assert command == "kubectl gpumend explain gpujobincident/run-7 -n ml"
