"""What a person calls a job on a command line, such as `job/train` or `lws/serve`."""

import re
from dataclasses import dataclass

from gpumend.api.incident import GpuJobIncident, Workload

BATCH = "batch"
VOLCANO = "batch.volcano.sh"
_TRAINER = "trainer.kubeflow.org"
INCIDENT = GpuJobIncident.KIND.lower()
_SHORT_NAMES = {
    "js": "jobset",
    "lws": "leaderworkerset",
    "pcsg": "podcliquescalinggroup",
    "pg": "podgroup",
    "sts": "statefulset",
    "wf": "workflow",
    "gpujob": INCIDENT,
}
_VOLCANO_NAMES = ("vcjob", "vj")
_KINDS = {*_SHORT_NAMES.values(), "label", "raycluster", "rayservice", "skypilotcluster"}
"""With these, every kind whose name ends in `job`."""
_VERSION = re.compile(r"^v\d+((alpha|beta)\d+)?\.")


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


def parse_job_name(text: str) -> JobName | None:
    """Reads KIND/NAME as kubectl spells it, or NAMESPACE/KIND/NAME as `status` prints it. None if it is no job's."""
    parts = text.split("/")
    if len(parts) not in (2, 3):
        return None
    namespace = parts[0] if len(parts) == 3 else ""
    word, _, group = parts[-2].lower().partition(".")
    kind = _SHORT_NAMES.get(word, word.removesuffix("s"))
    if kind in _VOLCANO_NAMES:
        return JobName("job", parts[-1], VOLCANO, namespace)
    if namespace or kind in _KINDS or kind.endswith("job"):
        return JobName(kind, parts[-1], _VERSION.sub("", group), namespace)
    return None


def command_arguments(incident: GpuJobIncident) -> str:
    """The words that make `explain` and `approve` find this incident's job."""
    workload = incident.spec.workload
    kind = _VOLCANO_NAMES[0] if _group_of(workload) == VOLCANO else workload.kind.lower()
    name = f"{kind}/{workload.name}"
    if workload.group or incident.status.pod_uid or parse_job_name(name) is None:
        name = f"{INCIDENT}/{incident.name}"
    return f"{name} -n {incident.metadata.namespace}"
