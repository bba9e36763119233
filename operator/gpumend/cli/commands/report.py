"""`report`, for the fleet or for one node. `since` is a time, or how long ago that is."""

from datetime import datetime, timedelta

from gpumend.cli.reads.cluster import read_cluster, read_node
from gpumend.cli.session import Session
from gpumend.cli.views.report import FleetReport, report
from gpumend.cli.views.ticket import Ticket, ticket
from gpumend.kube.resources import NODES


def _start(since: datetime | timedelta, now: datetime) -> datetime:
    return now - since if isinstance(since, timedelta) else since


async def fleet_report(session: Session, since: datetime | timedelta) -> FleetReport:
    cluster = await read_cluster(session)
    return report(cluster, _start(since, cluster.now))


async def node_ticket(session: Session, name: str, since: datetime | timedelta) -> Ticket:
    cluster, node = await read_node(session, name)
    body = await session.api.get(NODES, node.name) if node.node else None
    return ticket(cluster, node, body or {}, _start(since, cluster.now))
