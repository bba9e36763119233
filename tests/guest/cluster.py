"""What the scenarios see and do: kubectl, Helm, and the guest."""

import asyncio
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.health import GpuHealth
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.kube.client import Api
from gpumend.kube.resources import HEALTHS, NODES, PODS, REMEDIATIONS, Collection
from tests.guest import previous_release
from tests.guest.build import NODE, REPOSITORY, Failure
from tests.guest.machine import PATIENCE, Guest, wait_for
from tests.guest.network import JoinablePlane

HERE = Path(__file__).parent
CHART = REPOSITORY / "charts" / "gpumend"
PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"
XID_119 = (
    "NVRM: Xid (PCI:0000:07:00): 119, pid=4242, name=trainer, Timeout after 6s of waiting for RPC response from GPU0 "
    "GSP! Expected function 76 (GSP_RM_CONTROL) (0x20801348 0x410)."
)
XID_94 = "NVRM: Xid (PCI:0000:07:00): 94, pid=4242, name=trainer, Contained: SM (0x1). RST: No, D-RST: No"
_began = time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _began), 60)
    print(f"{minutes:3d}:{seconds:02d}  {text}", flush=True)


def check(claim: str, holds: object, seen: object = None) -> None:
    if not holds:
        raise Failure(f"expected: {claim}" + ("" if seen is None else f"\nseen: {seen}"))
    say(f"ok  {claim}")


class Cluster:
    def __init__(self, plane: JoinablePlane, guest: Guest) -> None:
        self.plane = plane
        self.guest = guest

    def tool(self, tool: str, *arguments: str | Path, stdin: str = "") -> str:
        """From Helm both streams, since it prints a hook's log on standard error."""
        command = [self.plane.tools[tool], *arguments]
        done = subprocess.run(command, env=self.plane.environment, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{tool} {' '.join(map(str, arguments))} failed:\n{done.stdout}{done.stderr}")
        return done.stdout + (done.stderr if tool == "helm" else "")

    def kubectl(self, *arguments: str | Path) -> str:
        return self.tool("kubectl", *arguments)

    def apply(self, manifests: str) -> None:
        self.tool("kubectl", "apply", "--filename=-", stdin=manifests)

    def helm(self, verb: str, *arguments: str | Path) -> str:
        return self.tool("helm", verb, "gpumend", *arguments, "--namespace=gpumend")

    def install(self, chart: Path = CHART) -> str:
        return self.helm("install", chart, "--values", HERE / "values.yaml")

    def shell(self, steps: str) -> None:
        """Runs an administrator's commands, on this side of the guest."""
        done = previous_release.run_steps(self.plane, steps)
        if done.returncode:
            raise Failure(f"one of these failed:\n{steps}\n{done.stdout}{done.stderr}")

    def items(self, where: Collection, labels: str = "") -> list[Json]:
        """Not through kubectl: a start for each look would take the processor from the guest."""

        async def read() -> list[Json]:
            async with Api(self.plane.credentials, timeout=PATIENCE) as api:
                return await api.list(where, labels=labels)

        return asyncio.run(read())

    def node(self) -> Json:
        return next(iter(self.items(NODES)), {})

    def allocatable(self) -> int:
        return int(self.node()["status"]["allocatable"].get("nvidia.com/gpu", 0))

    def condition(self) -> tuple[str, str] | None:
        """The status and reason of the Node's GpuHealthy condition."""
        conditions = self.node()["status"]["conditions"]
        return next(((c["status"], c["reason"]) for c in conditions if c["type"] == keys.NODE_CONDITION), None)

    def health(self) -> GpuHealth:
        return GpuHealth.model_validate(next(iter(self.items(HEALTHS)), {"metadata": {"name": NODE}}))

    def running(self, namespace: str, selector: str) -> Json | None:
        """A pod that is ready and not on its way out."""
        for pod in self.items(PODS.within(namespace), selector):
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
            if ready and "deletionTimestamp" not in pod["metadata"]:
                return pod
        return None

    def trainer(self) -> str:
        """Its name, once it runs and the agent has placed it on the GPU."""
        pod = wait_for("the GPU pod runs", lambda: self.running("tenant", "app=trainer"))["metadata"]["name"]
        wait_for("the agent sees the pod", lambda: [g.pods for g in self.health().status.gpus] == [[f"tenant/{pod}"]])
        return pod

    def held(self) -> bool:
        node = self.node()
        return bool(node["spec"].get("unschedulable")) and keys.HOLD in node["metadata"]["annotations"]

    def repairs(self) -> dict[str, GpuRemediation]:
        return {item["metadata"]["name"]: GpuRemediation.model_validate(item) for item in self.items(REMEDIATIONS)}

    def next_repair(self, cause: Callable[[], object]) -> str:
        """Returns the name of the GpuRemediation that `cause` leads to."""
        before = self.repairs().keys()
        cause()
        return wait_for("a repair begins", lambda: self.repairs().keys() - before).pop()

    def raise_xid(self, line: str = XID_119, **parameters: int) -> str:
        say(f"the guest's kernel logs {line.partition(',')[0]}")
        return self.next_repair(lambda: self.guest.set_parameters(**parameters, line=line))

    def repair(self, name: str) -> GpuRemediation:
        return self.repairs()[name]

    def follow(self, name: str) -> GpuRemediation:
        """Prints its progress until it ends."""
        told = ""

        def ended() -> GpuRemediation | None:
            nonlocal told
            repair = self.repair(name)
            status = repair.status
            news = f"{status.phase} {status.rung or ''} {status.waiting.message if status.waiting else ''}"
            if news != told:
                say(f"    {(told := news)}")
            return repair if status.phase.closed or status.phase == Phase.QUARANTINED else None

        return wait_for(f"{name} ends", ended, 2 * PATIENCE)

    def report(self) -> str:
        """Whatever can still be learned after a failure."""
        commands = [
            ("get", "nodes,pods,jobs", "--all-namespaces", "--output=wide"),
            ("get", "nodes,gpumend", "--output=yaml"),
            ("get", "events", "--all-namespaces", "--sort-by=.lastTimestamp"),
            ("logs", "--namespace=gpumend", f"--selector={keys.APP_LABEL}=gpumend", "--prefix", "--tail=200"),
            ("logs", "--namespace=gpumend", f"--selector={keys.APP_LABEL}=gpumend", "--prefix", "--tail=60", "-p"),
            ("logs", "--namespace=tenant", "--selector=app=device-plugin", "--prefix", "--tail=60"),
        ]
        answers = (self.plane.run("kubectl", "--request-timeout=20s", *command) for command in commands)
        return "\n".join(answer.stdout + answer.stderr for answer in answers)
