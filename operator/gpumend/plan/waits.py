"""The table of waits, for nodes and jobs: what each means, when it asks for a person, and what that person can do."""

from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter

from gpumend.api.base import Condition, span
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import WaitReason

LONGEST_WAIT = "8d"
"""No wait lasts longer without a call for a person. A weekly maintenance window fits."""
AT_ONCE = "0s"
NEEDS_PERSON = "NeedsPerson"


@dataclass(frozen=True)
class Advice:
    text: str
    command: str | None = None
    """`{subject}` stands for a node's name or the arguments that name a job, and `{namespace}` for the job's."""


@dataclass(frozen=True)
class WaitType:
    meaning: str
    advice: Advice
    asks_after: str = LONGEST_WAIT
    """A duration, or the path of the policy's field that has one. A phase that knows more may ask sooner."""
    job_advice: Advice | None = None
    """In place of `advice`, if it is a job that waits."""
    routine: bool = False
    """It is part of every repair, so it makes no Event."""
    shown_on_node: bool = False
    """gpumend is unable to go on, so the Node's condition says so once a person is asked."""
    only_reported: bool = False
    """A job with this wait is not on its way to a restart."""
    offers_restart: bool = False
    """A job's owner is shown the advice before anyone is asked."""

    def patience(self, policy: PolicySpec) -> timedelta:
        """How long the wait may last before it asks for a person."""
        written = self.asks_after if self.asks_after[0].isdigit() else attrgetter(self.asks_after)(policy)
        return min(span(written), span(LONGEST_WAIT))


_RELEASE = "kubectl gpumend release {subject}"
_HEALTH = "kubectl describe gpuhealth {subject}"
_NODE = "kubectl describe node {subject}"
_PODS = "kubectl get pods --all-namespaces --field-selector spec.nodeName={subject}"
_POLICIES = "kubectl get gpuremediationpolicies"
_RESTART = "kubectl gpumend restart {subject}"
_BY_HAND = "If you have seen enough, restart it yourself."
_NO_RESTART = Advice(f"gpumend will not restart it. {_BY_HAND}", _RESTART)
_BUDGET = Advice("Wait for other repairs to end, or raise the policy's budget.")
_ASK_OWNER = Advice("Ask the pod's owner whether it hangs. gpumend will not evict it.")
_SEE_AGENT = Advice(
    "See whether the node is up, and why its agent is not.", f"{_PODS} -l app.kubernetes.io/name=gpumend"
)

WAITS: dict[str, WaitType] = {
    # The gates
    WaitReason.WORKLOAD_PROTECTED: WaitType(
        "The stuck pod hosts other people's work, or its annotation forbids the eviction."
        " One that has no owner, or cannot be told from the node's other pods, asks for a person at once.",
        _ASK_OWNER,
        job_advice=Advice("gpumend will not restart it. If it does hang, its owner has to."),
        only_reported=True,
    ),
    WaitReason.NO_POLICY: WaitType(
        "No policy allows the step. A node that is held asks for a person at once.",
        Advice("Let a policy cover the node again, or give it back.", _RELEASE),
        job_advice=Advice("Let a policy cover all of the job's nodes, or have its owner restart it."),
        only_reported=True,
    ),
    WaitReason.INVALID_POLICY: WaitType(
        "The policy allows nothing until it is corrected. `kubectl describe` on it names the field.",
        Advice("Correct the policy.", _POLICIES),
        AT_ONCE,
        shown_on_node=True,
    ),
    WaitReason.PAUSED: WaitType(
        "A node or the fleet is paused, or the policy is suspended.",
        Advice("Lift the pause, if its reason is gone."),
        "1d",
    ),
    WaitReason.OTHER_CONTROLLER: WaitType(
        "A driver upgrade, an autoscaler, kured or medik8s has the node.",
        Advice("See why the other controller has not finished.", _NODE),
        "timers.waiting",
    ),
    WaitReason.SHARED_INCIDENT: WaitType(
        "Three or more nodes of one domain got the same fault together. The incident has one alert of its own.",
        Advice("Mend the switch or the power that the nodes share."),
    ),
    WaitReason.OBSERVING: WaitType(
        "A node of the job is in Observe mode.", _NO_RESTART, only_reported=True, offers_restart=True
    ),
    WaitReason.FAILURE_BRAKE: WaitType(
        "Repairs or tests failed in a row on different nodes.",
        Advice("Find what the failed repairs have in common, then lift the brake.", "kubectl gpumend resume"),
        AT_ONCE,
    ),
    WaitReason.RESTART_LIMIT: WaitType(
        "The workload, or the device plugin, has been restarted `limits.restarts` times, and is now only reported.",
        Advice("Tell the workload's owner: restarts do not cure it."),
        AT_ONCE,
        job_advice=Advice("Restarts do not cure it. Its owner has to look at the suspect."),
    ),
    WaitReason.STUCK_WORKLOAD: WaitType(
        "A pod looks stuck, and its own time-outs get the first chance, until `timers.stuckAfter`.", _ASK_OWNER
    ),
    WaitReason.OWN_TIMEOUTS: WaitType(
        "The job may yet go on by itself, until `timers.stuckAfter`. A proven hang gets `timers.deadlockAfter`.",
        Advice(_BY_HAND, _RESTART),
        offers_restart=True,
    ),
    WaitReason.APPROVAL: WaitType(
        "The mode is Approve, or the step would take down the last node.",
        Advice("Approve the step, or leave the node as it is.", "kubectl gpumend approve {subject}"),
        AT_ONCE,
        job_advice=Advice("Approve the restart, or leave the job as it is.", "kubectl gpumend approve {subject}"),
    ),
    WaitReason.MAINTENANCE_WINDOW: WaitType(
        "The step may begin only in one of the policy's windows.",
        Advice("Correct the policy's maintenance windows.", _POLICIES),
    ),
    WaitReason.OTHER_REPAIR: WaitType(
        "Another GpuRemediation has the node. A Hold takes it as soon as the step under way has ended.",
        Advice("See what that repair waits for.", "kubectl gpumend explain {subject}"),
        "timers.waiting",
    ),
    # The budgets
    WaitReason.CORDON_BUDGET: WaitType(
        "`budget.maxCordoned` is used up, so the node still takes pods."
        " A Critical fault asks for a person at once if milder ones cannot make way.",
        _BUDGET,
        "timers.waiting",
    ),
    WaitReason.REPAIR_BUDGET: WaitType(
        "Other repairs use up the budget. Critical faults go first. Planned work that is only behind other planned"
        " work is given eight days.",
        _BUDGET,
        "timers.waiting",
    ),
    # The drain
    WaitReason.JOBS_FINISHING: WaitType(
        "Pods on working GPUs or on none may finish first, and notebooks and bare pods get `drain.noticePeriod`."
        " Planned work with no deadline asks for a person at once if it waits for a server.",
        Advice("To go on sooner, evict those pods yourself.", _PODS),
    ),
    WaitReason.SLURM_DRAIN: WaitType(
        "A Slurm worker stays until Slurm has drained it, or until a deadline that you set. A person is asked if"
        " nothing drains it, or if its jobs hold up a repair.",
        Advice(
            "Drain the node in Slurm, and wait for its jobs or cancel them. Unless it is Slinky's, then delete the"
            " worker's pod.",
            _PODS,
        ),
    ),
    WaitReason.PODS_LEAVING: WaitType(
        "Evicted pods are shutting down.",
        Advice("Look for a finalizer or a long grace period on those pods."),
        routine=True,
    ),
    WaitReason.EVICTION_REFUSED: WaitType(
        "A disruption budget or a webhook refuses an eviction.",
        Advice(
            "Give the workload room elsewhere, or loosen its disruption budget.",
            "kubectl get poddisruptionbudgets --all-namespaces",
        ),
        "drain.blocked_after",
        job_advice=Advice(
            "Loosen what refuses the eviction, or have the job's owner restart it.",
            "kubectl get poddisruptionbudgets -n {namespace}",
        ),
        shown_on_node=True,
    ),
    WaitReason.POD_KEEPS_RETURNING: WaitType(
        "A workload tolerates the cordon, and its pod comes back.",
        Advice("Scale that workload down, or take away its toleration of the cordon."),
        "drain.blocked_after",
    ),
    WaitReason.WORKLOAD_PRESENT: WaitType(
        "The agent found a process on the GPU that is in no pod that could be evicted.",
        Advice("Stop the process that is named. No eviction can reach it."),
        AT_ONCE,
    ),
    WaitReason.MONITORS_STOPPING: WaitType(
        "Pods that keep the driver open, such as dcgm-exporter, get `timers.monitors` to stop for a reset.",
        Advice("See why the monitors' pods do not stop.", _PODS),
        routine=True,
    ),
    # A node's step and its checks
    WaitReason.OLD_NEWS: WaitType(
        "The fault was already old when it was first seen, or may only echo another GPU's failed NVLink. It counts only"
        " if the GPU fails a check now.",
        Advice("The agent cannot run its check. See what it reports.", _HEALTH),
        "timers.verify",
    ),
    WaitReason.AGENT_SILENT: WaitType(
        "The step needs the agent, which is silent. After `timers.agent` it is skipped.",
        _SEE_AGENT,
        "drain.blocked_after",
    ),
    WaitReason.STEP_RUNNING: WaitType(
        "The reset, the reboot or the external repair is under way.", _SEE_AGENT, routine=True
    ),
    WaitReason.CHECKS: WaitType(
        "The checks that let the node return are under way. If they cannot tell in time, it is quarantined.",
        Advice("Mend what keeps the checks from running.", _HEALTH),
        routine=True,
        shown_on_node=True,
    ),
    WaitReason.DEVICE_PLUGIN: WaitType(
        "The device plugin is being restarted, because it has withdrawn a GPU or the kubelet rejects pods.",
        Advice("If the GPU is well, restart the node's device plugin. If it is not: kubectl gpumend repair", _PODS),
        "timers.monitors",
        shown_on_node=True,
    ),
    WaitReason.REJECTS_PODS: WaitType(
        "The kubelet rejects GPU pods for the second time in a day, or the device plugin cannot be restarted.",
        Advice(
            "Read the device plugin's log, and mend the cause. Then have the node checked and given back.", _RELEASE
        ),
        AT_ONCE,
        shown_on_node=True,
    ),
    WaitReason.RECOVERY: WaitType(
        "The node is cordoned until its fault goes away. One that lasts for `timers.recovery` asks for a person.",
        Advice(
            "Mend the cause, such as a cable or the cooling. The node then returns by itself. For a ticket:",
            "kubectl gpumend report {subject}",
        ),
    ),
    WaitReason.MAY_BE_SHARED: WaitType(
        "Evictions wait for `timers.sharedWithin`, in case other nodes get the same fault.",
        Advice("Shorten the policy's timers.sharedWithin.", _POLICIES),
    ),
    WaitReason.RELEASE: WaitType(
        "The node, or one GPU of it, is quarantined.",
        Advice("Have the hardware looked at, then give the node back. After a card swap add --replaced.", _RELEASE),
        AT_ONCE,
        routine=True,
    ),
    WaitReason.IN_MAINTENANCE: WaitType(
        "A GpuMaintenance holds the node for a person.",
        Advice("When the work is done, have the node checked and given back.", _RELEASE),
    ),
    WaitReason.NETWORK_TEST: WaitType(
        "The node is held for a network test, which runs once its partner is free too.",
        Advice("See what its partner waits for.", "kubectl get gpumaintenances"),
    ),
    WaitReason.NEW_NODE: WaitType(
        "A new node keeps its start-up taint until its agent, its driver and the hardware in `expect` are there."
        " It asks for a person, also if a GPU pod keeps it, after `newNodes.readyWithin`.",
        Advice("Mend what it lacks, and it is tested by itself. To admit it untested:", f"{_RELEASE} --force"),
    ),
    WaitReason.NODE_GONE: WaitType(
        "The Node was deleted, and may register again. Only a Hold waits longer than `timers.nodeReturn`.",
        Advice("If the machine will not come back, delete its GpuMaintenance.", "kubectl get gpumaintenances"),
        "timers.waiting",
    ),
    WaitReason.WRITE_REFUSED: WaitType(
        "The operator keeps failing at what the message names, usually because the API server refuses the call.",
        Advice("Let the operator make that call: look for an admission rule or a missing right."),
        AT_ONCE,
    ),
    # A job's verdict and its restart
    WaitReason.ASKING_AGENTS: WaitType(
        "The agents of the job's nodes are being asked what its ranks do.", Advice(_BY_HAND, _RESTART)
    ),
    WaitReason.OTHERS_WORKING: WaitType(
        "A rank of the job works, so it is left alone. If others wait for it for three times `timers.stuckAfter`,"
        " a person is asked.",
        Advice("Ask its owner whether that rank should take this long. If not, restart it.", _RESTART),
        only_reported=True,
    ),
    WaitReason.CANNOT_TELL: WaitType(
        "It is not known whether a rank works, as under MIG or in one long native call.",
        _NO_RESTART,
        only_reported=True,
        offers_restart=True,
    ),
    WaitReason.FEW_STUCK: WaitType(
        "The job's processes cannot all be seen, and fewer than half of its GPUs are stuck.",
        _NO_RESTART,
        only_reported=True,
        offers_restart=True,
    ),
    WaitReason.IDLE: WaitType(
        "No rank works and none waits for another. It is restarted only under `timers.idleAfter` or its annotation.",
        _NO_RESTART,
        only_reported=True,
        offers_restart=True,
    ),
    WaitReason.NOT_STARTED: WaitType(
        "A pod of the job has not started.",
        Advice("See why that pod does not start.", "kubectl get pods -n {namespace}"),
        only_reported=True,
    ),
    WaitReason.OTHER_REPLICA: WaitType(
        "Of three or more replicas that hang together, one is restarted first. If that does not help, a person is"
        " asked at once.",
        Advice("Look for what the replicas share, such as storage or a request. To restart this one:", _RESTART),
        "timers.waiting",
    ),
    WaitReason.NODE_REPAIR: WaitType(
        "The job's trouble is a hardware fault, which the node's own repair deals with.",
        Advice("See what the node's repair waits for.", "kubectl gpumend status"),
    ),
    WaitReason.JOB_CONTROLLER: WaitType(
        "The suspect was evicted, and the job's controller has `timers.jobRestart` to restart the rest.",
        Advice(_BY_HAND, _RESTART),
    ),
}
_OF_NEWER_RELEASE = WaitType("", Advice(""))


def wait_type(reason: str) -> WaitType:
    """The row of a stored reason. One from a newer release has no advice."""
    return WAITS.get(reason, _OF_NEWER_RELEASE)


def advice_for_node(reason: str, node: str) -> Advice | None:
    """What a person can do about a node's wait."""
    return _filled_in(wait_type(reason).advice, node, "")


def advice_for_job(reason: str, arguments: str, namespace: str) -> Advice | None:
    """What a person can do about a job's wait. `arguments` name the job in a command."""
    row = wait_type(reason)
    return _filled_in(row.job_advice or row.advice, arguments, namespace)


def _filled_in(advice: Advice, subject: str, namespace: str) -> Advice | None:
    command = advice.command and advice.command.format(subject=subject, namespace=namespace)
    return Advice(advice.text, command) if advice.text else None


def needs_person(reason: str | None, message: str = "") -> Condition:
    """The NeedsPerson condition of a repair, an incident or planned work. It is False if there is no reason."""
    return Condition(type=NEEDS_PERSON, status="True" if reason else "False", reason=reason or "No", message=message)
