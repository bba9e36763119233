"""Restarts of the device plugin, for which no workload is evicted.

For a GPU that it has withdrawn, the GPUs are checked first, and the node is not cordoned, so that takes nothing from
any budget. For rejected pods, the node is cordoned first and checked afterwards.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.remediation import DevicePluginRestart, Wait, WaitReason
from gpumend.api.vocabulary import Mode, Phase, Source
from gpumend.plan import withdrawn
from gpumend.plan.gates import first_closed
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.drain import monitors
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome

REJECTS_AGAIN_WITHIN = timedelta(days=1)
_NO_PLUGIN = "no pod of a known device plugin runs on the node; restart it, or name it in reset.stopPods"
_STAYS_WITHDRAWN = Wait(
    reason=WaitReason.DEVICE_PLUGIN,
    message="a restart of the device plugin did not bring the GPU back",
    needs_person=True,
)


def _gone(repair: Repair) -> Repair:
    back = repair.snapshot.node is not None and not withdrawn.short_resources(repair.snapshot)
    if repair.status.device_plugin and back:
        message = "the device plugin was restarted, and offers every GPU again"
        return repair.end(Phase.SUCCEEDED, "DevicePluginRestarted", message)
    return repair.end(Phase.CANCELLED, "FaultGone", "the fault went away by itself")


def _closed_gate(repair: Repair) -> Wait | None:
    restarts = [record.status.device_plugin for record in repair.snapshot.records]

    def restarts_since(since: datetime) -> int:
        return sum(restart.started_at > since for restart in restarts if restart)

    return first_closed(replace(gates.proposal(repair), restarts_since=restarts_since, restarted="the device plugin"))


def _await_restart(repair: Repair, restart: DevicePluginRestart, in_vain: Wait = _STAYS_WITHDRAWN) -> Repair:
    refusals = [refusal for uid, refusal in repair.details.refusals.items() if uid in restart.pods]
    if refusals:
        message = f"cannot evict the device plugin's pod: {refusals[0].message}"
        return repair.wait(WaitReason.DEVICE_PLUGIN, message, person=True)
    deadline = restart.started_at + span(repair.policy.timers.monitors)
    if repair.now < deadline:
        return repair.wait(WaitReason.DEVICE_PLUGIN, "the device plugin is restarting", deadline)
    return repair.waits(in_vain)


def _check_and_restart(repair: Repair) -> Repair:
    progress = repair.status.checks or checks.begin(repair)
    repair = repair.replace(checks=progress)
    result = checks.hardware(repair)
    if result.outcome is CheckOutcome.FAILED:
        return repair.wait(
            WaitReason.DEVICE_PLUGIN, f"it stays withdrawn, since the check failed: {result.message}", person=True
        )
    if result.outcome is not CheckOutcome.PASSED:
        repair, again = checks.renew_if_inconclusive(repair, progress)
        overdue = repair.now >= checks.deadline(repair, progress) or not repair.snapshot.agent_answers
        return repair.wait(WaitReason.CHECKS, result.message, result.until or again, person=overdue)
    plugins = monitors.device_plugin_pods(repair)
    if not plugins:
        return repair.wait(WaitReason.DEVICE_PLUGIN, _NO_PLUGIN, person=True)
    restart = DevicePluginRestart(started_at=repair.now, pods=[pod.uid for pod in plugins])
    return _await_restart(repair.replace(device_plugin=restart, checks=None), restart)


def restore_withdrawn_gpu(repair: Repair) -> Repair:
    """Has the GPUs checked and the device plugin restarted, within the policy's mode and limit."""
    if not repair.faults.remain:
        return _gone(repair)
    if restart := repair.status.device_plugin:
        return _await_restart(repair, restart)
    if repair.purpose.mode is Mode.OBSERVE:
        message = "Enforce would check the GPUs and restart the device plugin, and evict no other pod"
        return repair.end(Phase.OBSERVED, "Observed", message)
    if wait := _closed_gate(repair):
        return repair.replace(checks=None).waits(wait)
    return _check_and_restart(repair)


def _has_rejected_before(repair: Repair) -> bool:
    earlier = (record.status for record in ladder.machine_history(repair, REJECTS_AGAIN_WITHIN))
    returned = (status for status in earlier if status.answered and status.cordoned_at)
    return any(fault.source == Source.KUBELET for status in returned for fault in status.faults)


def restart_for_rejected_pods(repair: Repair) -> Repair:
    """Restarts the device plugin of a cordoned node whose kubelet rejects pods, unless that was tried within a day."""

    def for_person(summary: str) -> Wait:
        return repair.wait_for_release(WaitReason.REJECTS_PODS, summary, person=True)

    restart = repair.status.device_plugin
    if restart is None:
        if _has_rejected_before(repair):
            return repair.waits(for_person("its kubelet rejects GPU pods for the second time in a day. Find out why"))
        if wait := _closed_gate(repair) or gates.locked(repair):
            return repair.waits(wait)
        if not (old := monitors.device_plugin_pods(repair)):
            return repair.waits(for_person(_NO_PLUGIN))
        restart = DevicePluginRestart(started_at=repair.now, pods=[pod.uid for pod in old])
    plugins = monitors.device_plugin_pods(repair)
    if plugins and all(pod.ready and pod.uid not in restart.pods for pod in plugins):
        restart = restart.replace(ready_at=restart.ready_at or repair.now)
    in_vain = for_person("the device plugin has not come back from its restart. Mend it")
    return _await_restart(repair.replace(device_plugin=restart), restart, in_vain)
