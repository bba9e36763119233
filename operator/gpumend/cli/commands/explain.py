"""`explain NODE`."""

from gpumend.api.vocabulary import Phase
from gpumend.cli.nodes import gpu_pods, is_drained
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.pods import read_pods
from gpumend.cli.session import Session
from gpumend.cli.views.explain import Explanation, explain
from gpumend.plan import queries


async def explain_node(session: Session, name: str) -> Explanation:
    cluster, node = await read_node(session, name)
    record = queries.active_record(node)
    if not (record and record.status.phase is Phase.QUARANTINED):
        return explain(cluster, node)
    pods = await read_pods(session.api, node.name)
    # For a user who may not list pods, the agent's report still names those with GPUs.
    running = {pod.path for pod in pods.pods if is_drained(pod, node.namespace)} if pods else gpu_pods(node)
    return explain(cluster, node).replace(running_pods=sorted(running))
