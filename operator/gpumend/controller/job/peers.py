"""Marks the peers of a job's pod before a node's drain evicts it, so that their exits cost the job no retry."""

import logging
from collections.abc import Callable, Sequence

from gpumend.api.pods import PodFacts
from gpumend.controller.job import writes
from gpumend.controller.job.pods import JobPods
from gpumend.controller.job.tracker import JobTracker
from gpumend.kube.client import Api, ApiError
from gpumend.kube.owners import Owners
from gpumend.kube.resources import PODS
from gpumend.plan.job import marks
from gpumend.plan.job.grouping import JobRef
from gpumend.plan.job.snapshot import is_batch_job

log = logging.getLogger(__name__)


async def _mark(api: Api, tracker: JobTracker, job: JobRef, uid: str, may_act: Callable[[], bool]) -> None:
    tracked = tracker.jobs.get(job.key)
    pods = tracked.pods if tracked and tracked.pods.listed else JobPods(api, job, lambda: None)
    if not pods.listed:
        listed = await api.list(PODS.within(job.namespace), labels=job.selector or "")
        await pods.take_listing({pod["metadata"]["uid"]: pod for pod in listed})
    evicted = [member for member in pods.members.values() if member.pod.uid == uid]
    if wanted := marks.before_evicting(pods.members.values(), evicted):
        await writes.for_each(wanted, lambda mark: writes.set_pod_condition(api, mark), may_act)
        tracker.track(job)  # Its passes take the marks back in time.


async def mark_peers(api: Api, tracker: JobTracker, pods: Sequence[PodFacts], may_act: Callable[[], bool]) -> None:
    """Marks the members of these pods' jobs. A refusal is logged, and holds up no eviction."""
    owners, done = Owners(api), set[str]()
    for pod in (pod for pod in pods if pod.controller and is_batch_job(pod.controller)):
        try:
            body = await api.get(PODS.within(pod.namespace), pod.name)
            job = await owners.job_of(body) if body else None
            if job and job.key not in done:
                done.add(job.key)
                await _mark(api, tracker, job, pod.uid, may_act)
        except ApiError as error:
            log.warning("cannot mark the peers of %s: %s", pod.path, error)
