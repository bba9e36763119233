"""Creates, reads and deletes the Jobs of a network test."""

from collections.abc import Collection

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.maintenance import GpuMaintenance
from gpumend.api.network_test import NetworkTestStatus, Pair, PairOutcome
from gpumend.api.pods import controller_of
from gpumend.api.policy import PolicySpec
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube import resources
from gpumend.kube.client import Api, ApiError
from gpumend.kube.jobs import job_on
from gpumend.kube.resources import JOBS, PODS
from gpumend.plan.maintenance import pair_runs
from gpumend.plan.maintenance.pair_runs import Rank

_ONE_POD = {"backoffLimit": 0, "completions": 1, "parallelism": 1}


def _job(maintenance: GpuMaintenance, spec: Json, pair: Pair, rank: int, master: str | None) -> Json:
    uid = maintenance.metadata.uid
    job = job_on(pair.nodes[rank], pair_runs.job_name(uid, pair, rank), spec | _ONE_POD, maintenance, keys.NETWORK_TEST)
    template, environment = job["spec"]["template"], pair_runs.environment(rank, master)
    meta, pod = template.get("metadata") or {}, template["spec"]
    template["metadata"] = meta | {
        "labels": (meta.get("labels") or {}) | {keys.NETWORK_TEST: uid},
        "annotations": (meta.get("annotations") or {}) | {keys.STUCK_AFTER: "never"},  # It has its own time-out.
    }
    pod["restartPolicy"] = "Never"
    pod["containers"] = [each | {"env": [*environment, *each.get("env", [])]} for each in pod.get("containers") or []]
    return job


class PairJobs:
    """The Jobs of one GpuMaintenance."""

    def __init__(self, api: Api, fleet: Fleet, uid: str) -> None:
        self._api, self._fleet, self._uid = api, fleet, uid
        self._where = JOBS.within(fleet.namespace)
        self._jobs: dict[str, Json] = {}
        self._ranks: dict[str, Rank] = {}
        self._refused: dict[str, Rank] = {}

    def _policy(self, pair: Pair) -> PolicySpec:
        policy = self._fleet.policies.get(self._fleet.policy_of.get(pair.nodes[0], ""))
        return policy.spec if policy else PolicySpec()

    def _names(self, pair: Pair) -> list[str]:
        return [pair_runs.job_name(self._uid, pair, rank) for rank in (0, 1)]

    async def _list(self, where: resources.Collection) -> list[Json]:
        try:
            return await self._api.list(where, labels=f"{keys.NETWORK_TEST}={self._uid}")
        except ApiError as error:
            if error.status != 403:  # Without the right, creating the Job fails too, and that is reported.
                raise
            return []

    async def read(self, test: NetworkTestStatus, ready: Collection[str]) -> NetworkTestStatus:
        """The test with its open pairs brought up to date."""
        # The Jobs come first: one that has ended must not be held against an older state of its pod.
        self._jobs = {job["metadata"]["name"]: job for job in await self._list(self._where)}
        listed = await self._list(PODS.within(self._fleet.namespace)) if self._jobs else []
        pods = {owner.uid: pod for pod in listed if (owner := controller_of(pod))}
        self._ranks = {name: Rank.of(job, pods.get(job["metadata"]["uid"])) for name, job in self._jobs.items()}

        def progressed(pair: Pair) -> Pair:
            none_yet = Rank(message="its Job was not made")
            ranks = [self._ranks.get(name) or self._refused.pop(name, none_yet) for name in self._names(pair)]
            both = all(node in ready for node in pair.nodes)
            return pair_runs.progressed(pair, ranks, ready=both, spec=self._policy(pair), now=self._api.now())

        return test.replace(pairs=[progressed(pair) if pair.is_open else pair for pair in test.pairs])

    async def write(self, maintenance: GpuMaintenance, test: NetworkTestStatus) -> None:
        """Makes the Jobs of the stored pairs that run, and deletes all others but those that ended badly."""
        running = [pair for pair in test.pairs if pair.outcome is PairOutcome.RUNNING]
        bad = (pair for pair in test.pairs if pair.outcome in (PairOutcome.FAILED, PairOutcome.SLOW))
        for_logs = {name for pair in bad for name in self._names(pair) if self._has_ended(name)}
        for name in self._jobs.keys() - for_logs - {name for pair in running for name in self._names(pair)}:
            uid = self._jobs.pop(name)["metadata"]["uid"]
            await self._api.delete(self._where, name, uid=uid, propagationPolicy="Background")
        for pair in running:
            first, second = self._names(pair)
            if first not in self._jobs:
                await self._create(maintenance, pair, 0, None)
            elif second not in self._jobs and self._ranks[first].started:
                await self._create(maintenance, pair, 1, self._ranks[first].address)

    def _has_ended(self, name: str) -> bool:
        return name in self._ranks and self._ranks[name].succeeded is not None

    async def _create(self, maintenance: GpuMaintenance, pair: Pair, rank: int, master: str | None) -> None:
        try:
            job = _job(maintenance, self._policy(pair).network_test.job or {}, pair, rank, master)
            await self._api.create(self._where, job)
        except (TypeError, AttributeError):  # The API server takes any JSON for a policy's Job.
            self._refused[self._names(pair)[rank]] = Rank(message="networkTest.job is no Job's spec", void=True)
        except ApiError as error:
            if error.status in (400, 403, 422):
                self._refused[self._names(pair)[rank]] = Rank(message=str(error), void=True)
            elif error.status != 409:
                raise
