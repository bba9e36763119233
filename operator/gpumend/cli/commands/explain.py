"""`explain`, for a node or for a tenant's pod or workload."""

from gpumend.api.vocabulary import Phase
from gpumend.cli.nodes import gpu_pods, is_drained
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.pods import read_pods
from gpumend.cli.reads.workloads import ANY_KIND, NothingFound, find_workload, parse_workload_name
from gpumend.cli.session import Session
from gpumend.cli.views import explain_job
from gpumend.cli.views.explain import Explanation, explain
from gpumend.cli.views.explain import render as render_node
from gpumend.cli.views.explain_job import JobExplanation
from gpumend.cli.views.screen import Screen
from gpumend.kube.client import ApiError
from gpumend.plan import queries
from gpumend.plan.job.names import JobName

_OF_NODES = ("no", "node", "nodes", "gpuhealth", "gpuhealths", "gpuremediation", "gpuremediations")


async def explain_node(session: Session, name: str) -> Explanation:
    cluster, node = await read_node(session, name)
    record = queries.active_record(node)
    if not (record and record.status.phase is Phase.QUARANTINED):
        return explain(cluster, node)
    pods = await read_pods(session.api, node.name)
    # For a user who may not list pods, the agent's report still names those with GPUs.
    running = {pod.path for pod in pods.pods if is_drained(pod, node.namespace)} if pods else gpu_pods(node)
    return explain(cluster, node).replace(running_pods=sorted(running))


async def _explain_workload(session: Session, name: JobName) -> JobExplanation:
    return explain_job.explain_workload(await find_workload(session, name))


async def explain_named(session: Session, text: str) -> Explanation | JobExplanation:
    """A name of no known kind is a node's or a repair's. Failing that, it is that of a pod or a workload."""
    if name := parse_workload_name(text):
        return await _explain_workload(session, name)
    kind, _, bare = text.rpartition("/")
    if not bare or kind.lower().partition(".")[0] in _OF_NODES:
        return await explain_node(session, text)
    no_node = None
    try:
        return await explain_node(session, text)
    except ApiError as error:
        if error.status != 403:
            raise
    except Problem as problem:
        no_node = problem
    try:
        return await _explain_workload(session, JobName(ANY_KIND, bare))
    except NothingFound as nothing:
        raise no_node or Problem(f"{nothing} If you mean a node, write node/{bare}.") from None


def render(found: Explanation | JobExplanation, screen: Screen, *, everything: bool) -> None:
    if isinstance(found, Explanation):
        render_node(found, screen, everything=everything)
    else:
        explain_job.render(found, screen, everything=everything)
