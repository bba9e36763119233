"""`report`: for the fleet, for one namespace, or for one node or card."""

from functools import partial

import typer

from gpumend.api import keys
from gpumend.cli.options import ReportOutput
from gpumend.cli.problems import Problem, explain_error
from gpumend.cli.reads.cluster import read_cluster, read_node
from gpumend.cli.reads.incidents import list_incidents
from gpumend.cli.reads.observed_pods import unbroken_pods
from gpumend.cli.reads.optional import if_allowed
from gpumend.cli.session import Session
from gpumend.cli.views import namespace_report, report, report_csv, report_html, ticket
from gpumend.cli.views.namespace_report import NamespaceReport
from gpumend.cli.views.period import Moment, Period
from gpumend.cli.views.report import FleetReport
from gpumend.cli.views.screen import WARN
from gpumend.kube.client import ApiError
from gpumend.kube.resources import NAMESPACES, NODES, POLICIES


async def _is_operators(session: Session, namespace: str) -> bool:
    """Whether -n says where gpumend runs, as it does for the other commands, and not whose jobs to report."""
    policies = await if_allowed(session.api.list(POLICIES))
    if policies is None:
        return False
    named = {(policy.get("status") or {}).get("operatorNamespace") for policy in policies} - {None}
    if named:
        return namespace in named
    return namespace == keys.DEFAULT_NAMESPACE or bool(await if_allowed(session.leader()))


async def _of_namespace(session: Session, namespace: str, since: Moment, until: Moment) -> NamespaceReport:
    api = session.api
    try:
        incidents = await list_incidents(api, namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        raise Problem(f"you may not list gpujobincidents in {namespace}, which the role view allows there.") from None
    if incidents is None:
        raise Problem("this cluster does not record the incidents of jobs. Check --context, or upgrade the chart.")
    if not incidents and await if_allowed(api.list(NAMESPACES, fields=f"metadata.name={namespace}")) == []:
        raise Problem(f"there is no namespace {namespace}.")
    now = api.now()
    return namespace_report.report(namespace, incidents, Period.of(since, until, now), now)


async def _of_fleet(session: Session, since: Moment, until: Moment) -> FleetReport:
    try:
        cluster = await read_cluster(session)
    except ApiError as error:
        if error.status != 403:
            raise
        raise Problem(
            f"for your own jobs, name their namespace with -n. For the fleet, {explain_error(error)}"
        ) from None
    return report.report(cluster, Period.of(since, until, cluster.now), await unbroken_pods(session.api, cluster))


async def summary(session: Session, since: Moment, until: Moment, output: ReportOutput, *, everything: bool) -> bool:
    """Shows the report for the fleet, or for the namespace that -n names."""
    namespace = session.flags.namespace
    if namespace and not await _is_operators(session, namespace):
        own = await _of_namespace(session, namespace, since, until)
        as_csv, as_html = partial(report_csv.of_namespace, own), partial(report_html.of_namespace, own)
        show, doubts = partial(session.show, own, partial(namespace_report.render, everything=everything)), own.warnings
    else:
        fleet = await _of_fleet(session, since, until)
        as_csv, as_html = partial(report_csv.of_fleet, fleet), partial(report_html.of_fleet, fleet)
        show = partial(session.show, fleet, partial(report.render, everything=everything))
        doubts = [*fleet.warnings, *fleet.errors]
    if output is ReportOutput.CSV:
        typer.echo(as_csv(), nl=False)
        for doubt in doubts:
            session.tell(f"! {doubt}", WARN)
    elif output is ReportOutput.HTML:
        typer.echo(as_html(everything=everything), nl=False)
    else:
        show()
    return True


async def hardware_ticket(session: Session, name: str, since: Moment, until: Moment) -> ticket.Ticket:
    """For the node of this name; or else for the card with this serial number or UUID."""
    card = None
    try:
        cluster, node = await read_node(session, name)
    except Problem:
        cluster = await read_cluster(session)
        if (card := ticket.find_card(cluster, name)) is None:
            raise
        node = cluster.nodes[card.node]
    body = await session.api.get(NODES, node.name) if node.node else None
    period = Period.of(since, until, cluster.now)
    of_node = ticket.ticket(cluster, node, body or {}, period)
    return ticket.of_card(of_node, card, cluster, period) if card else of_node
