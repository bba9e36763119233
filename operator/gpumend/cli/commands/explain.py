"""`explain NODE`."""

from gpumend.cli.reads.cluster import read_node
from gpumend.cli.session import Session
from gpumend.cli.views.explain import Explanation, explain


async def explain_node(session: Session, name: str) -> Explanation:
    cluster, node = await read_node(session, name)
    return explain(cluster, node)
