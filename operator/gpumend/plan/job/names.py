"""What a person calls a job on a command line, such as `job/train` or `lws/serve`."""

import re
from dataclasses import dataclass

from gpumend.api.incident import GpuJobIncident, Workload

BATCH = "batch"
VOLCANO = "batch.volcano.sh"
_TRAINER = "trainer.kubeflow.org"
INCIDENT = GpuJobIncident.KIND.lower()
_SHORT_NAMES = {
    "deploy": "deployment",
    "ds": "daemonset",
    "js": "jobset",
    "lws": "leaderworkerset",
    "pcsg": "podcliquescalinggroup",
    "pg": "podgroup",
    "rs": "replicaset",
    "sts": "statefulset",
    "wf": "workflow",
    "gpujob": INCIDENT,
}
_VOLCANO_NAMES = ("vcjob", "vj")
_KINDS = {*_SHORT_NAMES.values(), "label", "raycluster", "rayservice", "skypilotcluster"}
"""With these, every kind whose name ends in `job`."""
_VERSION = re.compile(r"^v\d+((alpha|beta)\d+)?\.")
_PLAIN_NAME = re.compile(r"[a-z0-9]+/[A-Za-z0-9]+([._-][A-Za-z0-9]+|--+[A-Za-z0-9]+)*")


def _group_of(workload: Workload) -> str:
    return workload.api_version.rpartition("/")[0]


@dataclass(frozen=True)
class JobName:
    kind: str
    """Singular, in lower case."""
    name: str
    group: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.kind}{'.' if self.group else ''}{self.group}/{self.name}"

    @property
    def is_of_known_kind(self) -> bool:
        return self.kind in _KINDS or self.kind.endswith("job")

    @property
    def may_be_batch_job(self) -> bool:
        return self.kind == "job" and self.group in ("", BATCH)

    def among(self, workloads: list[Workload]) -> list[Workload]:
        """The workloads that this names. A bare `job/NAME` is a batch Job or, failing that, a job of any kind."""
        named = [each for each in workloads if each.name == self.name]
        if self.kind == "trainjob" and self.group in ("", _TRAINER):
            # A TrainJob runs as a JobSet of the same name.
            return JobName("jobset", self.name).among(named)
        of_kind = [each for each in named if each.kind.lower() == self.kind]
        if self.group:
            return [each for each in of_kind if _group_of(each) == self.group]
        if self.kind == "job":
            return [each for each in of_kind if _group_of(each) == BATCH] or named
        return of_kind

    def select(self, incidents: list[GpuJobIncident]) -> list[GpuJobIncident]:
        """The incidents that this names."""
        if self.kind == INCIDENT:
            return [each for each in incidents if each.name == self.name]
        named = set(self.among([each.spec.workload for each in incidents]))
        return [each for each in incidents if each.spec.workload in named]


def _of_kind(spelling: str, name: str, namespace: str = "") -> JobName:
    word, _, group = spelling.lower().partition(".")
    kind = _SHORT_NAMES.get(word, word.removesuffix("s"))
    if kind in _VOLCANO_NAMES:
        return JobName("job", name, VOLCANO, namespace)
    return JobName(kind, name, _VERSION.sub("", group), namespace)


def parse_job_name(text: str) -> JobName | None:
    """Reads KIND/NAME as kubectl spells it, or NAMESPACE/KIND/NAME as `status` prints it. None if it is no job's.

    A pod group's name comes from an annotation, and so can hold a slash.
    """
    first, slash, rest = text.partition("/")
    second, another, name = rest.partition("/")
    short = _of_kind(first, rest) if slash else None
    full = _of_kind(second, name, first) if first and another else None
    return next((each for each in (full, short) if each and each.is_of_known_kind), full)


def command_arguments(incident: GpuJobIncident) -> str:
    """The words that make `explain`, `approve` and `restart` find this incident's job.

    A kind or a name that a shell or a chat service could misread is left out, and the incident is named instead.
    """
    workload = incident.spec.workload
    kind = _VOLCANO_NAMES[0] if _group_of(workload) == VOLCANO else workload.kind.lower()
    name = f"{kind}/{workload.name}"
    parsed = parse_job_name(name) if _PLAIN_NAME.fullmatch(name) else None
    if workload.group or incident.status.pod_uid or not (parsed and parsed.among([workload])):
        name = f"{INCIDENT}/{incident.name}"
    return f"{name} -n {incident.metadata.namespace}"
