"""All that the operator should be asking and telling the agents about one job."""

from collections import defaultdict
from datetime import timedelta

from gpumend.api.activity import ActivityQuery
from gpumend.api.incident import IncidentStatus
from gpumend.api.ranks import Verdict
from gpumend.plan.job import nccl, rounds, stacks, timers
from gpumend.plan.job.evidence import JobFinding, Unjudged
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member, QueryRound

TELL_AGENTS_AFTER = timedelta(minutes=2)
"""An agent puts off a shorter pause that recurs without being told how long it may."""

Queries = dict[str, dict[str, ActivityQuery]]
"""By node, and then by key."""


def _with_news(query: ActivityQuery, stored: ActivityQuery | None, news: ActivityQuery | None) -> ActivityQuery:
    told = news or stored
    return query.replace(job_works=told.job_works, stuck_after=told.stuck_after) if told else query


def _news(job: Membership, finding: JobFinding | Unjudged) -> ActivityQuery | None:
    """What the agents are told of the job. None if what they have been told stands."""
    if not isinstance(finding, JobFinding):
        return None if finding is Unjudged.ASKING else ActivityQuery(id="")
    works = finding.verdict is Verdict.WORKING
    may_recur = works or (not finding.judgement.proven and job.snapshot.now >= finding.since + TELL_AGENTS_AFTER)
    return ActivityQuery(id="", job_works=works or None, stuck_after=timers.stuck_after(job) if may_recur else None)


def wanted_queries(
    job: Membership,
    finding: JobFinding | Unjudged,
    asked: QueryRound | None,
    status: IncidentStatus | None,
    *,
    tells: bool,
) -> Queries:
    """The queries that should stand. `tells` says that the job has an incident, or is about to."""
    snapshot = job.snapshot
    if status and status.phase.closed:
        return {}
    if finding is Unjudged.ASKING and asked is None:
        # An earlier leader's questions stay until it is known whether they are still needed.
        ours = (snapshot.key, stacks.key(snapshot), nccl.key(snapshot))
        return {name: {k: q for k, q in node.queries.items() if k in ours} for name, node in snapshot.nodes.items()}
    found: defaultdict[str, dict[str, ActivityQuery]] = defaultdict(dict)
    by_node: defaultdict[str, list[Member]] = defaultdict(list)
    for member in job.judged if asked else ():
        by_node[member.node].append(member)
    news = _news(job, finding)
    for node, members in by_node.items():
        stored = snapshot.node_of(members[0]).queries.get(snapshot.key)
        if asked and any(member.pod.uid in asked.pods for member in members):
            query = rounds.query_for(members, asked.id).replace(
                asked_at=asked.started_at, final=asked.final or None, server_hangs=job.server is not None or None
            )
            found[node][snapshot.key] = _with_news(query, stored, news)
        elif any(member.pod.uid in job.stalls for member in members):
            told = _with_news(rounds.query_for(members, ""), stored, news)
            told = told.replace(server_hangs=job.server is not None or None)
            found[node] |= {snapshot.key: told} if told.stuck_after or (told.server_hangs and job.judged[1:]) else {}
    for name, summary in snapshot.nodes.items() if finding is Unjudged.ASKING else ():
        found[name] |= {key: query for key, query in summary.queries.items() if key == stacks.key(snapshot)}
    if isinstance(finding, JobFinding) and tells and not (status and status.restart):
        for node, query in stacks.queries(job, finding, (status.stacks if status else None) or []).items():
            found[node][stacks.key(snapshot)] = query
    if status and (question := nccl.query(job, status)):
        found[question[0]][nccl.key(snapshot)] = question[1]
    return dict(found)
