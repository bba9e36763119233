"""What each break does to a simulated machine. Each returns a sentence that says so."""

from collections.abc import Callable

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect import catalog
from gpumend.observe.text import counted
from gpumend.sandbox.breaks.choices import CuredBy, What
from gpumend.sandbox.breaks.target import BreakRefused, SimulatedRank, Target
from gpumend.sandbox.gpus import THROTTLED_MHZ, Cure, Symptom, Throttle
from gpumend.sandbox.incidents import OLD_PTX
from gpumend.sandbox.load import LoadTrouble
from gpumend.sandbox.ranks import How

GSP_TIMEOUT_XID = 119
_CURES = {CuredBy.RESET: Cure.RESET, CuredBy.REBOOT: Cure.REBOOT, CuredBy.PERSON: Cure.NOTHING}
_REMEDIES = {Remedy.RESET_GPU: Cure.RESET, Remedy.REBOOT_NODE: Cure.REBOOT}
_CURE_SENTENCES = {
    Cure.RESET: "A reset cures it.",
    Cure.REBOOT: "A reboot cures it.",
    Cure.NOTHING: "Only --mend cures it.",
}


def _break_gpu(target: Target, symptom: Symptom, usual_cure: Cure, *, refuses_reset: bool = False) -> str:
    """Breaks the GPU, and says what cures it."""
    cure = _CURES[target.request.cured_by] if target.request.cured_by else usual_cure
    target.machine.break_gpu(target.gpu_index(), symptom, cure, refuses_reset=refuses_reset)
    return _CURE_SENTENCES[cure]


def _xid(target: Target) -> str:
    code, gpu = int(target.request.detail or GSP_TIMEOUT_XID), target.gpu()
    entry, logged = catalog.XIDS.get(code, catalog.UNKNOWN_XID), f"GPU {gpu.pci} logged Xid {code}."
    if entry.kind is Kind.LOST and target.request.cured_by is CuredBy.RESET:
        raise BreakRefused("no reset reaches a GPU that has fallen off the bus.")
    if entry.severity is Severity.INFO and not target.request.cured_by:
        target.machine.log_xid(target.gpu_index(), code)
        return f"{logged} It still works."
    gpu.xid, gpu.xid_text = code, "simulated"
    symptom = Symptom.LOST if entry.kind is Kind.LOST else Symptom.XID_119 if code == GSP_TIMEOUT_XID else Symptom.XID
    return f"{logged} {_break_gpu(target, symptom, _REMEDIES.get(entry.remedy, Cure.NOTHING))}"


def _log(target: Target) -> str:
    line = target.request.detail or ""
    if "{pci}" in line or target.request.gpu is not None:
        line = line.replace("{pci}", target.gpu().pci)
    target.machine.log(line)
    return f"the kernel logged: {line}"


def _hang(target: Target) -> str:
    return f"the driver hangs on GPU {target.gpu().pci}. {_break_gpu(target, Symptom.HANG, Cure.RESET)}"


def _failing_reset(target: Target) -> str:
    cure = _break_gpu(target, Symptom.GSP_TIMEOUT, Cure.REBOOT, refuses_reset=True)
    return f"GPU {target.gpu().pci} times out, and refuses a reset. {cure}"


def _stuck(target: Target) -> str:
    pod = target.pod()
    spinning = pod.gpus if target.request.gpu is None else [target.gpu().pci]
    for index, gpu in enumerate(target.machine.gpus):
        if gpu.pci in spinning:
            target.machine.break_gpu(index, Symptom.SPIN, Cure.EVICTION)
    return f"pod {pod.path} spins at 100% on {counted(len(spinning), 'GPU')} until it ends."


def _lag(target: Target) -> str:
    pod = target.pod()
    if len(pod.gpus) < 2:
        raise BreakRefused(f"pod {pod.path} has one GPU, and so none to lag behind.")
    target.machine.break_gpu(target.gpu_index(), Symptom.LAG, Cure.EVICTION)
    return f"GPU {target.gpu().pci} keeps falling to 0% until pod {pod.path} ends."


def _canary(target: Target) -> str:
    target.gpu().canary = OLD_PTX
    return f"the canary cannot run on GPU {target.gpu().pci}. That shows in the checks after a repair."


def _spoil_load(target: Target, trouble: LoadTrouble, description: str) -> str:
    target.machine.spoil_load(target.gpu_index(), trouble)
    test = f"gpumend maintain {target.node} --step Test"
    return f"GPU {target.gpu().pci} {description} under load, until --mend. Only a load test shows it: {test}"


def _miscalculate(target: Target) -> str:
    return _spoil_load(target, LoadTrouble.MISCALCULATES, "gives wrong results")


def _slow(target: Target) -> str:
    return _spoil_load(target, LoadTrouble.SLOW, "runs at half speed")


def _worn_out(target: Target) -> str:
    target.gpu().worn_out = True
    return f"the memory of GPU {target.gpu().pci} is worn out. {_CURE_SENTENCES[Cure.NOTHING]}"


def _heat(target: Target) -> str:
    gpu = target.gpu()
    gpu.throttle = Throttle.HEAT
    idle = "" if target.pod_on(gpu) else " It is idle, so nothing shows yet."
    return f"GPU {gpu.pci} has lost its fan, and runs at {THROTTLED_MHZ} MHz under load.{idle}"


def _power_brake(target: Target) -> str:
    target.gpu().throttle = Throttle.POWER_BRAKE
    return f"the power brake holds GPU {target.gpu().pci} at {THROTTLED_MHZ} MHz."


def _port_down(target: Target) -> str:
    target.machine.set_port(index := target.port_index(), up=False)
    return f"port {target.machine.ports[index].name} is down. {_CURE_SENTENCES[Cure.NOTHING]}"


def _port_flap(target: Target) -> str:
    target.machine.flap_port(index := target.port_index())
    return f"port {target.machine.ports[index].name} dropped its link three times, and is up."


def _slow_link(target: Target) -> str:
    target.machine.slow_link()
    test = "gpumend maintain --selector nvidia.com/gpu.present --step NetworkTest"
    return f"its network runs at a quarter of its speed, until --mend. Only a network test shows it: {test}"


def _nic_firmware(target: Target) -> str:
    target.machine.kill_nic_firmware(index := target.port_index())
    return f"the firmware of {target.machine.ports[index].name} is dead. {_CURE_SENTENCES[Cure.REBOOT]}"


def _ranks_of_job(target: Target, at_least: int = 2) -> list[SimulatedRank]:
    """The ranks of the job on this node, each with its number and the size of its world."""
    ranks = target.ranks_of_job()
    if len(ranks) < at_least:
        what = "job" if at_least < 2 else "job of several ranks"
        raise BreakRefused(f"no {what} runs on it. To find one: kubectl get pods -A -o wide")
    _number(ranks)
    return ranks


def _number(ranks: list[SimulatedRank]) -> None:
    for number, rank in enumerate(ranks):
        rank.machine.number_rank(rank.gpu, number, len(ranks))


def _make_wait(ranks: list[SimulatedRank]) -> str:
    """Has these ranks spin, as they do in a collective, and says so."""
    for rank in ranks:
        rank.machine.wait_in_collective(rank.gpu)
    return f"{counted(len(ranks), 'other GPU')} of job/{ranks[0].job.workload.name} wait for it."


def _hold_up_job(target: Target, how: How, description: str) -> str:
    """Has one rank of this node do something else, while the rest of its job waits."""
    ranks = _ranks_of_job(target)
    here = [rank for rank in ranks if rank.machine is target.machine]
    culprit = next((rank for rank in here if rank.gpu == target.gpu_index()), here[0])
    others = [rank for rank in ranks if rank is not culprit]
    if how == "saving":
        _number([culprit, *others])
    target.machine.idle_rank(culprit.gpu, how)
    return f"{description} {_make_wait(others)}"


def _hung_job(target: Target) -> str:
    return _hold_up_job(target, "sleeping", "a rank sleeps.")


def _busy_rank(target: Target) -> str:
    return _hold_up_job(target, "saving", "rank 0 saves a checkpoint, until --mend.")


def _deadlock(target: Target) -> str:
    return _hold_up_job(target, "barrier", "a rank is alone in a barrier.")


def _idle_job(target: Target) -> str:
    ranks = _ranks_of_job(target, at_least=1)
    for rank in ranks:
        rank.machine.idle_rank(rank.gpu)
    return f"job/{ranks[0].job.workload.name} waits for storage on {counted(len(ranks), 'GPU')}, until --mend."


def _hung_server(target: Target) -> str:
    pod, server = target.pod(), target.machine.hang_server(target.gpu_index())
    return (
        f"the vLLM engine of pod {pod.path} has stopped, with {server.requests} requests waiting, until the pod ends."
    )


def _lost_rank(target: Target) -> str:
    ranks = _ranks_of_job(target)
    here = [rank for rank in ranks if rank.machine is target.machine]
    lost = next((rank for rank in here if rank.gpu == target.gpu_index()), here[0])
    cure = _CURES[target.request.cured_by or CuredBy.REBOOT]
    target.machine.break_gpu(lost.gpu, Symptom.LOST, cure)
    waiting = _make_wait([rank for rank in ranks if rank is not lost])
    return f"GPU {target.machine.gpus[lost.gpu].pci} fell off the bus. {waiting} {_CURE_SENTENCES[cure]}"


EFFECTS: dict[What, Callable[[Target], str]] = {
    What.XID: _xid,
    What.LOG: _log,
    What.HANG: _hang,
    What.FAILING_RESET: _failing_reset,
    What.STUCK: _stuck,
    What.LAG: _lag,
    What.CANARY: _canary,
    What.MISCALCULATE: _miscalculate,
    What.SLOW: _slow,
    What.WORN_OUT: _worn_out,
    What.HEAT: _heat,
    What.POWER_BRAKE: _power_brake,
    What.PORT_DOWN: _port_down,
    What.PORT_FLAP: _port_flap,
    What.SLOW_LINK: _slow_link,
    What.NIC_FIRMWARE: _nic_firmware,
    What.HUNG_JOB: _hung_job,
    What.LOST_RANK: _lost_rank,
    What.BUSY_RANK: _busy_rank,
    What.DEADLOCK: _deadlock,
    What.IDLE_JOB: _idle_job,
    What.HUNG_SERVER: _hung_server,
}
"""A notice and rejected pods need the API server too."""
