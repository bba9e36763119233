"""`preflight`: reads the workloads that a repair would meet. It changes nothing."""

import asyncio
from collections import defaultdict
from dataclasses import replace

from gpumend.api.pods import PodFacts
from gpumend.cli.nodes import reported
from gpumend.cli.problems import explain_error
from gpumend.cli.reads.cluster import read_cluster
from gpumend.cli.reads.disruption_budgets import budgets_by_namespace
from gpumend.cli.reads.observed_pods import unbroken_pods
from gpumend.cli.reads.optional import if_allowed
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views import fragile_jobs, local_data, observed
from gpumend.cli.views.period import Period
from gpumend.cli.views.preflight import (
    FALSE_ALARMS,
    Preflight,
    holder_findings,
    judge,
    pod_findings,
    unstoppable_holders,
)
from gpumend.kube.client import Api, ApiError
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.resources import JOBS, PERSISTENT_VOLUMES, PODS
from gpumend.plan.job.retries import Controllers
from gpumend.plan.maintenance.questions import is_server

_NAMESPACES_AT_ONCE = 8


async def _fragile_jobs(api: Api, pods: list[tuple[str, PodFacts]]) -> list[fragile_jobs.JobFinding]:
    listed = await if_allowed(api.list(JOBS))
    jobs = {job["metadata"]["uid"]: job for job in listed or []}
    members, owners, slots = fragile_jobs.gpu_job_pods(jobs, pods), Owners(api), asyncio.Semaphore(_NAMESPACES_AT_ONCE)

    async def controllers_in(namespace: str) -> tuple[str, Controllers]:
        async with slots:
            return namespace, await owners.controllers(namespace, (owner for _, owner in members[namespace]), jobs)

    found = list(fragile_jobs.find(jobs, members, dict(await asyncio.gather(*map(controllers_in, members)))))
    if listed is None:
        found.append(("Attention", "Jobs were not checked, because you may not list them.", set()))
    return found


async def _holders(
    api: Api, cluster: ClusterState, pods: list[tuple[str, PodFacts]]
) -> list[tuple[str, str, set[str]]]:
    by_node, found = defaultdict(list), list[tuple[str, str, set[str]]]()
    for name, pod in pods:
        by_node[name].append(pod)
    for name, here in by_node.items():
        node = cluster.nodes[name]
        if any(gpu.opened_by for gpu in reported(node).gpus):
            # Claims are read only where they can change the answer.
            in_doubt = unstoppable_holders(node, here)
            read = [await with_claimed_gpus(api, pod) if pod in in_doubt else pod for pod in here]
            found += [(reason, message, {name}) for reason, message in holder_findings(node, read)]
    return found


async def _false_alarms(api: Api, cluster: ClusterState) -> list[tuple[str, str, set[str]]]:
    period = Period.of(None, None, cluster.now)
    actions = observed.find(cluster, period, await unbroken_pods(api, cluster))
    found = [(FALSE_ALARMS, message, nodes) for message, nodes in observed.false_alarms(actions)]
    return found + [("Attention", doubt, set()) for doubt in observed.unjudged_jobs(cluster.incidents, period)]


async def preflight(session: Session) -> Preflight:
    api, cluster = session.api, await read_cluster(session)
    pods, budgets, errors = [], None, set(cluster.errors)
    found: list[tuple[str, str, set[str]]] = []
    try:
        budgets = await budgets_by_namespace(api)
    except ApiError as error:
        errors.add(explain_error(error))
    try:
        volumes = await if_allowed(api.list(PERSISTENT_VOLUMES))
        local_claims = None if volumes is None else local_data.local_claims(volumes)
        async for page in api.pages(PODS, fieldSelector="spec.nodeName!="):
            for body in (body for body in page["items"] if body["spec"]["nodeName"] in cluster.fleet.policy_of):
                node, pod = body["spec"]["nodeName"], PodFacts.of(body)
                if pod.claims and not pod.gpus and is_server(replace(pod, gpus=1)):
                    pod = await if_allowed(with_claimed_gpus(api, pod)) or pod
                pods.append((node, pod))
                own_budgets = None if budgets is None else budgets.get(pod.namespace, ())
                of_pod = pod_findings(cluster, body, pod, own_budgets, local_claims)
                found += [(reason, message, {node}) for reason, message in of_pod]
        found += await _holders(api, cluster, pods)
        found += await _fragile_jobs(api, pods)
        found += await _false_alarms(api, cluster)
    except ApiError as error:
        errors.add(explain_error(error))
    return judge(replace(cluster, errors=sorted(errors)), found)
