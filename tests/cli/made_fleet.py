"""A fleet with a history, as objects that no API server has to hold."""

import random
from datetime import UTC, datetime, timedelta
from itertools import count

from gpumend.api.base import timestamp
from gpumend.api.incident import read_incident
from gpumend.cli.state import Listings, cluster_state
from gpumend.cli.views import report
from gpumend.cli.views.period import Period

NOW = datetime(2026, 3, 9, 12, tzinfo=UTC)
PCI = [f"0000:{bus}7:00" for bus in range(8)]
_XIDS = {79: "Lost", 119: "GspTimeout", 48: "MemoryError", 74: "LinkError"}


def ago(hours):
    return timestamp(NOW - timedelta(hours=hours))


def fault(hours, gpu=0, xid=79, **fields):
    """A line in the kernel's log; or, without an Xid, what a probe reads."""
    usual = {"id": f"{PCI[gpu]}/{xid}", "kind": _XIDS.get(xid, "Hung"), "severity": "Critical", "remedy": "ResetGPU"}
    source = {"source": "KernelLog", "xid": xid} if xid else {"source": "Probe", "check": "nvml"}
    return {**usual, **source, "pci": PCI[gpu], "firstSeen": ago(hours), **fields}


def step(rung, hours):
    return {"rung": rung, "outcome": "Succeeded", "startedAt": ago(hours)}


class MadeFleet:
    """Times are hours ago. Every node has eight GPUs."""

    def __init__(self, **policy):
        self._policy, self._numbers = policy, count()
        self.policies, self.nodes, self.healths, self.records, self.incidents = {}, {}, {}, [], []

    def _stored(self, name, age, **parts):
        meta = {"name": name, "uid": name, "resourceVersion": "1", "generation": 1, "creationTimestamp": ago(age)}
        return {"metadata": meta | parts.pop("metadata", {}), **parts}

    def _gpus(self, node):
        return [{"pci": pci, "uuid": f"GPU-{node}-{n}", "serial": f"S{node}{n}"} for n, pci in enumerate(PCI)]

    def pool(self, name, **spec):
        spec = {"mode": "Enforce", "nodeSelector": {"matchLabels": {"pool": name}}, **self._policy, **spec}
        self.policies[name] = self._stored(name, 9000, spec=spec)

    def node(self, name, pool="train", age=9000, boot="boot", **health):
        if pool and pool not in self.policies:
            self.pool(pool)
        labels, status = {"labels": {"pool": pool or ""}}, {"nodeInfo": {"bootID": boot}}
        self.nodes[name] = self._stored(name, age, metadata=labels, status=status)
        usual = {"bootID": boot, "agent": {"version": "1"}, "gpus": self._gpus(name)}
        self.healths[name] = self._stored(name, age, status=usual | health)
        return self

    def record(self, node, start, end=None, spec=None, **status):
        """By default the node is cordoned from start to end."""
        pool = self.nodes[node]["metadata"]["labels"]["pool"] if node in self.nodes else "train"
        usual = {
            "phase": "Waiting",
            "startedAt": ago(start),
            "cordonedAt": ago(start),
            "policy": pool,
            "bootID": "boot",
        }
        usual |= {} if end is None else {"phase": "Succeeded", "finishedAt": ago(end)}
        status = {k: v for k, v in {**usual, "baseline": {"gpus": self._gpus(node)}, **status}.items() if v is not None}
        spec = {"nodeName": node, "trigger": "Fault", **(spec or {})}
        self.records.append(self._stored(f"{node}-{next(self._numbers)}", start, spec=spec, status=status))
        return self

    def planned(self, node, start, end=None, cause="Maintenance", work="RebootNode", **status):
        spec = {"trigger": "Planned", "planned": {"cause": cause, "step": work}}
        return self.record(node, start, end, spec, **{"reason": "Completed", **status})

    def observed(self, node, start, *faults, **status):
        usual = {"phase": "Observed", "cordonedAt": None, "rung": "ResetGPU", "faults": list(faults)}
        return self.record(node, start, start, **usual | status)

    def hang(self, on, start, end=None, name="train", namespace="team", **status):
        """`on` has the job's GPUs by node."""
        usual = {"reason": "Hung", "verdict": "Hung", "jobKey": name, "gpusByNode": on, "summary": "rank 3 sleeps"}
        usual |= {"members": {"gpus": sum(on.values())}} | dict.fromkeys(
            ("startedAt", "stalledSince", "hungSince"), ago(start)
        )
        usual |= {} if end is None else {"phase": "Ended", "finishedAt": ago(end)}
        body = {"spec": {"workload": {"kind": "Job", "name": name}}, "status": usual | status}
        meta = {"name": f"{name}-{next(self._numbers)}", "namespace": namespace}
        self.incidents.append(read_incident({"metadata": meta, **body}))
        return self

    def state(self):
        policies, nodes, healths = (list(each.values()) for each in (self.policies, self.nodes, self.healths))
        listed = {"records": self.records, "incidents": self.incidents, "leases": None, "leader": "operator"}
        return cluster_state(Listings(NOW, policies=policies, nodes=nodes, healths=healths, **listed))

    def report(self, since=24, until=0, unbroken_pods=()):
        return report.report(
            self.state(), Period(NOW - timedelta(hours=since), NOW - timedelta(hours=until)), unbroken_pods
        )


def busy_fleet(nodes, days, repairs, seed=1, **policy):
    """Three pools, one of them in Observe, with a bit of everything."""
    made, dice, span = MadeFleet(**policy), random.Random(seed), days * 24
    made.pool("research", mode="Observe")
    pools = {"training": [], "inference": [], "research": []}
    for number in range(nodes):
        pool = ("training", "training", "inference", "research")[number % 4]
        pools[pool].append(f"gpu-{number:03}")
        made.node(pools[pool][-1], pool)
    enforced = pools["training"] + pools["inference"]
    for number in range(repairs):
        node, start = dice.choice(enforced), dice.uniform(1, span)
        faults = [fault(start + 0.01, dice.randrange(8), dice.choice(list(_XIDS)))]
        if number % 12:
            cure = dice.choice(("ResetGPU", "RebootNode"))
            made.record(
                node, start, start - dice.uniform(0.1, 1), faults=faults, reason="Repaired", steps=[step(cure, start)]
            )
        elif (end := start - dice.uniform(6, 60)) > 0:
            made.record(node, start, end, faults=faults, reason="Released", steps=[step("Quarantine", start - 0.5)])
        else:
            made.record(node, start, faults=faults, phase="Quarantined", steps=[step("Quarantine", start - 0.5)])
    for number, node in enumerate(pools["inference"]):
        start = span * (0.6 - 0.1 * number / len(pools["inference"]))
        made.planned(node, start, start - dice.uniform(0.3, 0.8))
    for number in range(repairs // 3):
        pool, start = dice.choice(("training", "research")), dice.uniform(2, span)
        on = dict.fromkeys(dice.sample(pools[pool], min(len(pools[pool]), dice.choice((1, 4, 16)))), 8)
        job = {
            "name": f"run-{number % 7}",
            "namespace": dice.choice(("vision", "speech", "llm")),
            "jobKey": str(number),
        }
        if number % 5 == 4:
            made.hang(on, start, start - 1, hungSince=None, verdict="Idle", reason="Idle", **job)
        elif pool == "research":
            ending, would = (
                dice.choice(("Recovered", "PodsEnded", "PodsEnded")),
                {"at": ago(start - 0.6), "policy": pool},
            )
            made.hang(on, start, start - dice.uniform(0.7, 2), ending=ending, wouldRestart=would, **job)
        else:
            restart = dict.fromkeys(("startedAt", "createdBefore"), ago(start - 0.6))
            made.hang(on, start, start - 0.62, phase="Restarted", restart=restart, **job)
    for number, node in enumerate(pools["research"][: repairs // 10]):
        start = dice.uniform(1, span)
        seen = fault(start, xid=None if number % 2 else 79)
        made.observed(node, start, seen)
        made.healths[node]["status"]["faults"] = [seen] * (number % 4 == 0)
        made.nodes[node]["status"]["nodeInfo"]["bootID"] = made.healths[node]["status"]["bootID"] = (
            "new" if number % 4 == 2 else "boot"
        )
    return made
