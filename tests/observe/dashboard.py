"""The chart's Grafana dashboard. `make generate` writes it."""

import json

SOURCE = {"type": "prometheus", "uid": "${source}"}
POLICY, NODE = 'policy=~"$policy"', 'node="$node"'
SHARED = "max by (incident, domain, cordoned) (gpumend_shared_incident_nodes)"
STATS_IN_A_ROW = 7


def _fleet(metric, more="", by=""):
    """`max` first, because for a moment after a change of leader two replicas report."""
    return f"sum{by} (max without (instance, pod) (gpumend_{metric}{{{POLICY}{more}}}))"


# Title, query, and whether any value but zero is trouble.
STATS = [
    ("Operator", "max(gpumend_leader) or vector(0)", False),
    ("Needs a person", _fleet("open_repairs", ',needs_person="true"') + " or vector(0)", True),
    ("Out of service", _fleet("held_nodes"), True),
    ("Quarantined", _fleet("quarantined_nodes"), True),
    ("Single GPUs out", _fleet("tainted_gpus"), True),
    ("Faulty, in service", _fleet("faulty_schedulable_nodes"), True),
    ("Silent agents", _fleet("silent_nodes"), True),
    ("Policies stopped", _fleet("policy_stopped"), True),
    ("Fleet paused", "max(gpumend_fleet_paused)", True),
    ("GPUs in hung jobs", "max(gpumend_hung_job_gpus)", True),
    ("In a shared incident", f"sum({SHARED}) or vector(0)", True),
    ("Short of expect", _fleet("pool_shortfall_nodes") + " or vector(0)", True),
    ("Faults to accept", _fleet("preexisting_fault_nodes"), True),
]
# Title, unit, and each query's legend.
GRAPHS = [
    ("Nodes", "short", {_fleet("nodes", by=" by (health)"): "{{health}}"}),
    ("Open repairs", "short", {_fleet("open_repairs", by=" by (phase, reason)"): "{{phase}}: {{reason}}"}),
    (
        "Budgets",
        "short",
        {
            _fleet("budget_used_nodes", by=" by (budget)"): "{{budget}}",
            _fleet("budget_limit_nodes", by=" by (budget)"): "{{budget}} limit",
            _fleet("queued_nodes"): "queued",
        },
    ),
    ("Faults in an hour", "short", {"sum by (kind) (increase(gpumend_faults_total[1h])) > 0": "{{kind}}"}),
    (
        "Steps in an hour",
        "short",
        {"sum by (step, outcome) (increase(gpumend_repair_steps_total[1h])) > 0": "{{step}} {{outcome}}"},
    ),
    (
        "From cordon to return, over a day",
        "s",
        {
            f"histogram_quantile({share}, sum by (le) (rate(gpumend_repair_duration_seconds_bucket[1d])))": legend
            for share, legend in ((0.5, "median"), (0.9, "90th percentile"))
        },
    ),
    (
        "Stuck workloads, in nodes",
        "short",
        {"max by (workload_namespace, workload) (gpumend_stuck_workload_nodes)": "{{workload_namespace}}/{{workload}}"},
    ),
    (
        "Faults on GPUs",
        "short",
        {'topk(20, sum by (node, pci, kind) (gpumend_gpu_faults{severity!="Info"}))': "{{node}} {{pci}} {{kind}}"},
    ),
    (
        "Operator",
        "short",
        {
            "max(gpumend_work_queue_depth)": "nodes to look at",
            "sum(increase(gpumend_reconcile_errors_total[5m]))": "errors in 5 minutes",
        },
    ),
    (
        "Open incidents of jobs",
        "short",
        {"sum by (phase, reason) (max without (instance, pod) (gpumend_open_job_incidents))": "{{phase}}: {{reason}}"},
    ),
    (
        "Jobs in a day",
        "short",
        {
            "sum by (reason) (increase(gpumend_job_incidents_total[1d]))": "{{reason}}",
            "sum(increase(gpumend_job_restarts_total[1d]))": "restarts",
            "sum(increase(gpumend_hung_gpu_seconds_total[1d])) / 3600": "GPU-hours hung",
        },
    ),
    ("Shared incidents, in nodes", "short", {f"sum by (incident) ({SHARED})": "{{incident}}"}),
    (
        "Faults on NICs, switches and hosts",
        "short",
        {
            'topk(20, sum by (node, component, device, kind, code) (gpumend_component_faults{severity!="Info"}))': (
                "{{node}} {{component}} {{device}} {{kind}} {{code}}"
            )
        },
    ),
    (
        "Planned work, in nodes",
        "short",
        {_fleet("planned_nodes", by=" by (cause, reason)"): "{{cause}}: {{reason}}"},
    ),
    (
        "Progress of GpuMaintenances",
        "short",
        {"max by (maintenance, state) (gpumend_maintenance_nodes)": "{{maintenance}} {{state}}"},
    ),
    (
        "Lemons, over 28 days",
        "short",
        {f"topk(20, {_fleet('lemon_incidents', by=' by (node, pci, reason)')})": "{{node}} {{pci}} {{reason}}"},
    ),
    ("RDMA ports that are down", "short", {"topk(20, 1 - gpumend_rdma_port_active > 0)": "{{node}} {{device}}"}),
    ("Checks that cannot run, in nodes", "short", {"count by (check) (gpumend_check_running == 0)": "{{check}}"}),
    ("Temperature on $node", "celsius", {f"gpumend_gpu_temperature_celsius{{{NODE}}}": "{{pci}}"}),
    ("RDMA link rates on $node", "bps", {f"8 * gpumend_rdma_port_rate_bytes_per_second{{{NODE}}}": "{{device}}"}),
    ("Utilization on $node", "percentunit", {f"gpumend_gpu_utilization_ratio{{{NODE}}}": "{{pci}}"}),
    ("Memory activity on $node", "percentunit", {f"gpumend_gpu_memory_utilization_ratio{{{NODE}}}": "{{pci}}"}),
    ("Power on $node", "watt", {f"gpumend_gpu_power_watts{{{NODE}}}": "{{pci}}"}),
]


def _panel(kind, title, place, queries, defaults, **target):
    return {
        "type": kind,
        "title": title,
        "datasource": SOURCE,
        "gridPos": dict(zip("xywh", place, strict=True)),
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "targets": [
            {"refId": "ABC"[index], "expr": query, "legendFormat": legend, **target}
            for index, (query, legend) in enumerate(queries.items())
        ],
    }


def _stat(index, title, query, trouble):
    row, column = divmod(index, STATS_IN_A_ROW)
    in_row = min(STATS_IN_A_ROW, len(STATS) - row * STATS_IN_A_ROW)
    left, right = (24 * edge // in_row for edge in (column, column + 1))
    low, high = ("green", "orange") if trouble else ("red", "green")
    steps = [{"color": low, "value": None}, {"color": high, "value": 1}]
    defaults = {"thresholds": {"mode": "absolute", "steps": steps}}
    return _panel(
        "stat",
        title,
        (left, 4 * row, right - left, 4),
        {query: ""},
        defaults,
        instant=True,
    )


def _variable(name, metric, **more):
    query = f"label_values(gpumend_{metric}, {name})"
    return {"name": name, "type": "query", "datasource": SOURCE, "query": query, "refresh": 2, "sort": 1, **more}


def text():
    panels = [_stat(index, *stat) for index, stat in enumerate(STATS)]
    for index, (title, unit, queries) in enumerate(GRAPHS):
        place = (8 * (index % 3), 8 + 8 * (index // 3), 8, 8)
        panels.append(_panel("timeseries", title, place, queries, {"unit": unit, "min": 0}))
    variables = [
        {"name": "source", "type": "datasource", "query": "prometheus"},
        _variable("policy", "policy_info", includeAll=True, multi=True, allValue=".*"),
        _variable("node", "driver_ready"),
    ]
    dashboard = {
        "uid": "gpumend",
        "title": "gpumend",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-24h", "to": "now"},
        "templating": {"list": variables},
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, 1)],
    }
    return json.dumps(dashboard, indent=1) + "\n"
