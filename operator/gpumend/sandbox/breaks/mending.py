"""What a person with a screwdriver would do. Each function mends one kind of part, and names those that it mended."""

from collections.abc import Callable, Iterator

from gpumend.sandbox.breaks.choices import What
from gpumend.sandbox.breaks.target import Target
from gpumend.sandbox.gpus import Cure, Symptom, Throttle
from gpumend.sandbox.network import USUAL_SPEED


def _job(target: Target) -> Iterator[str]:
    ranks = target.ranks_of_job()
    waiting = [rank for rank in ranks if rank.machine.gpus[rank.gpu].symptom is Symptom.SPIN]
    paused = any(rank.machine.is_paused(rank.gpu) for rank in ranks)
    if not paused and all(rank.machine is target.machine for rank in waiting):
        return
    for rank in ranks:
        rank.machine.resume_rank(rank.gpu)
    for rank in waiting:
        rank.machine.treat(Cure.EVICTION, [rank.machine.gpus[rank.gpu]])
    yield f"job/{ranks[0].job.workload.name}"


def _servers(target: Target) -> Iterator[str]:
    machine = target.machine
    for gpu in target.gpus_to_mend():
        if (pod := target.pod_on(gpu)) and machine.ranks.doing(pod, gpu.pci) == "engine":
            for pci in pod.gpus:
                machine.ranks.resume([pod], pci)
            yield f"the server in pod {pod.path}"


def _device_plugin(target: Target) -> Iterator[str]:
    if target.machine.rejects_pods:
        target.machine.rejects_pods = False
        yield "the device plugin"


def _cards(target: Target) -> Iterator[str]:
    for gpu in target.gpus_to_mend():
        if gpu.symptom:
            target.machine.treat(Cure.NOTHING, [gpu])
            yield f"GPU {gpu.pci}"


def _canaries(target: Target) -> Iterator[str]:
    for gpu in target.gpus_to_mend():
        if gpu.canary:
            gpu.canary = None
            yield f"the canary on GPU {gpu.pci}"


def _load_troubles(target: Target) -> Iterator[str]:
    for gpu in target.gpus_to_mend():
        if target.machine.fails_under_load(gpu):
            target.machine.spoil_load(target.machine.gpus.index(gpu), None)
            yield f"what failed under load on GPU {gpu.pci}"


def _memories(target: Target) -> Iterator[str]:
    for gpu in target.gpus_to_mend():
        if gpu.worn_out:
            gpu.worn_out = False
            yield f"the memory of GPU {gpu.pci}"


def _throttles(target: Target) -> Iterator[str]:
    for gpu in target.gpus_to_mend():
        if gpu.throttle:
            part, gpu.throttle = "fan" if gpu.throttle is Throttle.HEAT else "power supply", None
            yield f"the {part} of GPU {gpu.pci}"


def _ports(target: Target) -> Iterator[str]:
    for port in target.ports_to_mend():
        if port.firmware_dead or not port.up:
            part = "firmware" if port.firmware_dead else "cable"
            port.up, port.firmware_dead = True, False
            yield f"the {part} of {port.name}"


def _slow_link(target: Target) -> Iterator[str]:
    if target.machine.network_speed < USUAL_SPEED:
        target.machine.slow_link(slow=False)
        yield "the slow link"


# A job goes before the cards: it is known to hang by its GPUs, which `_cards` would mend.
_MENDS: dict[Callable[[Target], Iterator[str]], tuple[What, ...]] = {
    _servers: (What.HUNG_SERVER,),
    _device_plugin: (What.REJECTS_PODS,),
    _job: (What.HUNG_JOB, What.LOST_RANK, What.BUSY_RANK, What.DEADLOCK, What.IDLE_JOB),
    _cards: (What.XID, What.HANG, What.FAILING_RESET, What.STUCK, What.LAG, What.LOST_RANK),
    _canaries: (What.CANARY,),
    _load_troubles: (What.MISCALCULATE, What.SLOW),
    _memories: (What.WORN_OUT,),
    _throttles: (What.HEAT, What.POWER_BRAKE),
    _slow_link: (What.SLOW_LINK,),
    _ports: (What.PORT_DOWN, What.PORT_FLAP, What.NIC_FIRMWARE),
}


def mend(target: Target) -> list[str]:
    """Mends the kind of part that the request names, or every kind. Returns the parts that were broken."""
    what = target.request.what
    return [part for mend_part, kinds in _MENDS.items() if what in (None, *kinds) for part in mend_part(target)]
