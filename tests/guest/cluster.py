"""What the scenarios see and do: kubectl, Helm, and the guest."""

import json
import subprocess
import time
from pathlib import Path

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.health import GpuHealth
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from tests.guest.build import NODE, REPOSITORY, Failure
from tests.guest.machine import Guest, wait_for
from tests.guest.network import JoinablePlane

HERE = Path(__file__).parent
CHART = REPOSITORY / "charts" / "gpumend"
PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"
XID_119 = (
    "NVRM: Xid (PCI:0000:07:00): 119, pid=4242, name=trainer, Timeout after 6s of waiting for RPC response from GPU0 "
    "GSP! Expected function 76 (GSP_RM_CONTROL) (0x20801348 0x410)."
)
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

    def tool(self, tool: str, *arguments: str | Path) -> str:
        """From Helm both streams, since it prints a hook's log on standard error."""
        command = [self.plane.tools[tool], *arguments]
        done = subprocess.run(command, env=self.plane.environment, input="", capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{tool} {' '.join(map(str, arguments))} failed:\n{done.stdout}{done.stderr}")
        return done.stdout + (done.stderr if tool == "helm" else "")

    def kubectl(self, *arguments: str | Path) -> str:
        return self.tool("kubectl", *arguments)

    def helm(self, verb: str, *arguments: str) -> str:
        chart = () if verb == "uninstall" else (CHART, "--values", HERE / "values.yaml")
        return self.tool("helm", verb, "gpumend", *chart, "--namespace=gpumend", "--timeout=10m", *arguments)

    def items(self, kind: str, *arguments: str) -> list[Json]:
        return json.loads(self.kubectl("get", kind, "--output=json", *arguments))["items"]

    def node(self) -> Json:
        return next(iter(self.items("nodes")), {})

    def health(self) -> GpuHealth:
        return GpuHealth.model_validate(next(iter(self.items("gpuhealths")), {"metadata": {"name": NODE}}))

    def running(self, namespace: str, selector: str) -> Json | None:
        """A pod that is ready and not on its way out."""
        for pod in self.items("pods", "--namespace", namespace, "--selector", selector):
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
            if ready and "deletionTimestamp" not in pod["metadata"]:
                return pod
        return None

    def trainer(self) -> str:
        """Its name, once it runs and the agent has placed it on the GPU."""
        pod = wait_for("the GPU pod runs", lambda: self.running("tenant", "app=trainer"))["metadata"]["name"]
        wait_for("the agent sees the pod", lambda: self.health().status.gpus[0].pods == [f"tenant/{pod}"])
        return pod

    def held(self) -> bool:
        node = self.node()
        return bool(node["spec"].get("unschedulable")) and keys.HOLD in node["metadata"]["annotations"]

    def repair_names(self) -> set[str]:
        return {item["metadata"]["name"] for item in self.items("gpuremediations")}

    def raise_xid(self, **parameters: int) -> str:
        """Returns the name of the GpuRemediation that it leads to."""
        before = self.repair_names()
        self.guest.set_parameters(**parameters, line=XID_119)
        say("the guest's kernel logged Xid 119")
        return wait_for("a repair begins", lambda: self.repair_names() - before, 120).pop()

    def repair(self, name: str) -> GpuRemediation:
        return GpuRemediation.model_validate_json(self.kubectl("get", "gpuremediation", name, "--output=json"))

    def follow(self, name: str, seconds: float) -> GpuRemediation:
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

        return wait_for(f"{name} ends", ended, seconds)

    def report(self) -> str:
        """Whatever can still be learned after a failure."""
        commands = [
            ("get", "nodes,pods,jobs", "--all-namespaces", "--output=wide"),
            ("get", "nodes,gpumend", "--output=yaml"),
            ("get", "events", "--all-namespaces", "--sort-by=.lastTimestamp"),
            ("logs", "--namespace=gpumend", f"--selector={keys.APP_LABEL}=gpumend", "--prefix", "--tail=200"),
            ("logs", "--namespace=gpumend", f"--selector={keys.APP_LABEL}=gpumend", "--prefix", "--tail=60", "-p"),
        ]
        answers = (self.plane.run("kubectl", "--request-timeout=20s", *command) for command in commands)
        return "\n".join(answer.stdout + answer.stderr for answer in answers)
