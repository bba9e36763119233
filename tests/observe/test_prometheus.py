"""A real Prometheus scrapes the real operator and agent, and judges every query that the chart ships."""

import json
import re
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest
import yaml

from gpumend.observe.metrics import series
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from gpumend.sandbox.processes import free_port
from gpumend.sandbox.tools import fetch_package
from tests.chart.helm import CHART, render
from tests.cluster import eventually

RULES = CHART / "files" / "alerts.yaml"
ALERTS = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(port, path):
    with DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
        return answer.read().decode()


def promtool(*arguments, stdin=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH, and conda-forge's Prometheus comes without it")
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def scraped(cluster, pool, tmp_path):
    """The port of a Prometheus that scrapes the operator, and an agent in a process of its own."""
    name, agent, port = f"{pool.name}-real", free_port(), free_port()
    cluster.wait(cluster.sandbox.add_node(name, Machine(2), agent=False))
    pool.nodes.append(name)
    targets = [f"127.0.0.1:{each}" for each in (cluster.sandbox.metrics_ports["operator"], agent)]
    job = {"job_name": "gpumend", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(RULES)]}))
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    commands = {
        "prometheus": [fetch_package("prometheus") / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"],
        "agent": [
            *(sys.executable, "-m", "gpumend", "agent"),
            *(f"--node={name}", "--simulate=2", f"--metrics-address=127.0.0.1:{agent}"),
        ],
    }
    processes = [cluster.plane.spawn(each, command) for each, command in commands.items()]
    yield port
    for process in processes:
        process.kill()


def test_prometheus_sees_repairs_and_every_shipped_query_names_what_exists(cluster, pool, scraped):
    port = scraped

    def values(query):
        answer = json.loads(fetch(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query})))
        return [float(each["value"][1]) for each in answer["data"]["result"]]

    def becomes(query, *expected):
        def look():
            with suppress(OSError):
                return values(query) == list(expected)

        eventually(look)

    before = fetch(cluster.sandbox.metrics_ports["operator"], "/metrics")
    resets = 'gpumend_repair_steps_total{outcome="Succeeded",step="ResetGPU"}'
    resets_before = float(before.partition(resets)[2].split()[0])
    pool.policy(timers={"stuckAfter": "1h"}, limits={"reboots": 0})
    mended, dead, hung = pool.add(3)
    pool.strike(mended, Symptom.XID_119, Cure.RESET)
    pool.strike(dead, Symptom.XID_119, Cure.NOTHING)
    pool.deploy(hung, "job")
    pool.strike(hung, Symptom.SPIN, Cure.EVICTION)
    cluster.record(mended.name, "Succeeded")

    ours = f'policy="{pool.name}"'
    becomes(resets, resets_before + 1)
    becomes(f"gpumend_quarantined_nodes{{{ours}}}", 1)
    becomes(f'gpumend_open_repairs{{{ours},reason="Release",needs_person="true"}}', 1)
    becomes(f'gpumend_nodes{{{ours},health="healthy"}}', 2)
    becomes(f'gpumend_stuck_workload_nodes{{workload_namespace="{pool.namespace}",workload="Deployment/job"}}', 1)
    becomes("gpumend_gpu_power_watts", 87, 87)
    pool.write_fault(cluster.sandbox.nodes[pool.nodes[0]], bootID=cluster.health(pool.nodes[0]).status.boot_id)
    becomes('gpumend_gpu_faults{kind="GspTimeout"}', 1)
    becomes("sum(gpumend_gpu_healthy)", 1)

    stored = json.loads(fetch(port, "/api/v1/series?" + urllib.parse.urlencode({"match[]": '{job="gpumend"}'})))["data"]
    labels = {}
    for each in stored:
        labels.setdefault(each["__name__"], set()).update(each)
    # These need a hung job, a failed switch, a NIC or a load test. Other tests see them filled.
    for each in (
        series.OPEN_INCIDENTS,
        series.LEMONS,
        series.PLANNED,
        series.MAINTENANCE,
        series.SHARED,
        series.SHORTFALL,
        series.COMPONENT_FAULTS,
        series.CHECK,
        series.PORT_ACTIVE,
        series.PORT_RATE,
        series.LOAD_OUTCOME,
        series.LOAD_TIME,
        series.LOAD_PASSED,
        series.LOAD_FLOPS,
        series.LOAD_COPIES,
    ):
        labels[each.name] = set(each.labels)
    assert {each.name for each in series.ALL} == {
        re.sub("_(bucket|sum|count)$", "", name) for name in labels if name.startswith("gpumend_")
    }

    dashboard = json.loads((CHART / "files" / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in [*queries, *(alert["expr"] for alert in ALERTS)]:
        values(query.replace("$policy", ".*").replace("$node", pool.nodes[0]))  # A query that does not parse is a 400.
        names = re.findall(r"gpumend_\w+", query)
        assert names and set(names) <= labels.keys(), query
        grouped = [label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")]
        matched = re.findall(r'(\w+)[=!][~=]?"', query)
        assert {*matched, *grouped} <= {label for name in names for label in labels[name]}, query
    for variable in dashboard["templating"]["list"][1:]:
        name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert label in labels[name]


def test_metric_names_follow_the_rules():
    declared = (f"# HELP {each.name} {each.help}\n# TYPE {each.name} {each.kind}\n" for each in series.ALL)
    labels = (",".join(f'{label}="x"' for label in each.labels) for each in series.ALL)
    samples = (f"{each.name}{'_count' * (each.kind == 'histogram')}" for each in series.ALL)
    promtool("check", "metrics", stdin="".join(map("{}{}{{{}}} 1\n".format, declared, samples, labels)))


def test_each_alert_fires_when_it_should_and_not_before():
    cases = CHART.parents[1] / "tests" / "observe" / "alerts_test.yaml"
    promtool("test", "rules", cases)
    checks = [check for test in yaml.safe_load(cases.read_text())["tests"] for check in test["alert_rule_test"]]
    for firing in (True, False):
        tested = {check["alertname"] for check in checks if ("exp_alerts" in check) == firing}
        assert tested == {alert["alert"] for alert in ALERTS}


def test_the_chart_adds_monitoring_only_when_asked():
    assert not [name for name in render() if name.startswith(("PodMonitor", "PrometheusRule", "ConfigMap"))]
    switches = [f"--set=monitoring.{part}.enabled=true" for part in ("podMonitor", "alerts", "dashboard")]
    objects = render(*switches, "--set=monitoring.alerts.runbookURL=/runbook,monitoring.alerts.labels.release=prom")

    rule, monitor = objects["PrometheusRule/gpumend"], objects["PodMonitor/gpumend"]["spec"]
    assert rule["metadata"]["labels"]["release"] == "prom"
    for shipped, alert in zip(rule["spec"]["groups"][0]["rules"], ALERTS, strict=True):
        assert shipped["annotations"].pop("runbook_url") == f"/runbook#{alert['alert'].lower()}"
        assert shipped == alert
    for workload in ("Deployment/gpumend-operator", "DaemonSet/gpumend-agent"):
        pod = objects[workload]["spec"]["template"]
        (component,) = monitor["selector"]["matchExpressions"]
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert pod["metadata"]["labels"][component["key"]] in component["values"]
        assert pod["spec"]["containers"][0]["ports"][0]["name"] == monitor["podMetricsEndpoints"][0]["port"]
    assert json.loads(objects["ConfigMap/gpumend-dashboard"]["data"]["gpumend.json"])["uid"] == "gpumend"
