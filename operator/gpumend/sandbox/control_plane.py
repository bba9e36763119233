"""etcd, kube-apiserver, the controller manager and the scheduler, on loopback."""

import asyncio
import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path

from gpumend.api.base import Json
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import Credentials
from gpumend.kube.resources import POLICIES
from gpumend.sandbox.certificates import Authority
from gpumend.sandbox.processes import ManagedProcess, free_port
from gpumend.sandbox.tools import SandboxError, fetch_tools, version_of

START_SECONDS = 120
# Not node-lifecycle: simulated kubelets send no heartbeats.
CONTROLLERS = (
    "clusterrole-aggregation,daemonset,deployment,disruption,garbagecollector,job,namespace,podgc,replicaset,"
    "serviceaccount,statefulset"
)
# Nothing here has many watchers of these. Each watch cache costs CPU every second, for etcd's progress reports.
UNCACHED = (
    "apiservices.apiregistration.k8s.io certificatesigningrequests.certificates.k8s.io "
    "clusterrolebindings.rbac.authorization.k8s.io clusterroles.rbac.authorization.k8s.io controllerrevisions.apps "
    "cronjobs.batch csidrivers.storage.k8s.io csinodes.storage.k8s.io csistoragecapacities.storage.k8s.io "
    "deviceclasses.resource.k8s.io devicetaintrules.resource.k8s.io endpoints endpointslices.discovery.k8s.io "
    "flowschemas.flowcontrol.apiserver.k8s.io "
    "horizontalpodautoscalers.autoscaling ingressclasses.networking.k8s.io ingresses.networking.k8s.io "
    "ipaddresses.networking.k8s.io limitranges mutatingwebhookconfigurations.admissionregistration.k8s.io "
    "networkpolicies.networking.k8s.io persistentvolumeclaims persistentvolumes podtemplates "
    "priorityclasses.scheduling.k8s.io prioritylevelconfigurations.flowcontrol.apiserver.k8s.io "
    "replicationcontrollers resourceclaims.resource.k8s.io resourceclaimtemplates.resource.k8s.io resourcequotas "
    "resourceslices.resource.k8s.io rolebindings.rbac.authorization.k8s.io roles.rbac.authorization.k8s.io "
    "runtimeclasses.node.k8s.io secrets servicecidrs.networking.k8s.io services statefulsets.apps "
    "storageclasses.storage.k8s.io validatingadmissionpolicies.admissionregistration.k8s.io "
    "validatingadmissionpolicybindings.admissionregistration.k8s.io "
    "validatingwebhookconfigurations.admissionregistration.k8s.io volumeattachments.storage.k8s.io "
    "volumeattributesclasses.storage.k8s.io"
)
DEVICE_TAINTS = {
    (1, 34): ("v1alpha3", "DRADeviceTaints=true"),
    (1, 35): ("v1alpha3", "DRADeviceTaints=true,DRADeviceTaintRules=true"),
    (1, 36): ("v1beta2", "DRADeviceTaintRules=true"),
}
"""For each release before they are on by default: the API version with DeviceTaintRules, and their feature gates."""
PASSED_ON = ("PYTHONPATH", "LANG", "GOGC", "GOMAXPROCS", "ETCD_UNSAFE_NO_FSYNC")


class ControlPlane:
    def __init__(self, directory: Path, *, dra: bool = False) -> None:
        """With `dra`, it has DeviceTaintRules, and makes claims from templates."""
        self.directory = directory
        self.server = f"https://127.0.0.1:{free_port()}"
        self.kubeconfig = directory / "admin.kubeconfig"
        self.processes: dict[str, ManagedProcess] = {}
        self.tools = fetch_tools()
        self._dra = dra
        switches = DEVICE_TAINTS.get(version_of("kube-apiserver", self.tools["kube-apiserver"])) if dra else None
        self._taints_version, self._gates = switches or ("v1", "")
        # Nothing started from here can see the user's kubeconfig, Helm settings or proxy.
        self.environment = {
            "PATH": os.environ.get("PATH", ""),
            "HOME": str(directory),
            "KUBECONFIG": str(self.kubeconfig),
        }
        self.environment |= {key: os.environ[key] for key in PASSED_ON if key in os.environ}

    def credentials(self, token: str = "") -> Credentials:
        """The administrator's credentials, or those of a token."""
        ca = str(self.directory / "ca.crt")
        if token:
            return Credentials(self.server, f"Bearer {token}", ca)
        return Credentials(self.server, None, ca, str(self.directory / "admin.crt"), str(self.directory / "admin.key"))

    def write_kubeconfig(self, path: Path, token: str = "") -> Path:
        who = self.credentials(token)
        user: Json = (
            {"token": token} if token else {"client-certificate": who.certificate_file, "client-key": who.key_file}
        )
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "gpumend-sandbox",
            "clusters": [{"name": "sandbox", "cluster": {"server": who.server, "certificate-authority": who.ca_file}}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "gpumend-sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def spawn(self, name: str, command: Sequence[str | Path], **environment: str) -> ManagedProcess:
        self.processes[name] = ManagedProcess(command, self.directory / f"{name}.log", self.environment | environment)
        return self.processes[name]

    def _serve(self, program: str, flags: dict[str, object]) -> None:
        self.spawn(program, [self.tools[program], *(f"--{flag}={value}" for flag, value in flags.items())])

    async def start(self, *, controllers: bool = True) -> None:
        home = self.directory
        authority = Authority(home)
        authority.issue("server", "kube-apiserver", addresses=["127.0.0.1"])
        authority.issue("admin", "sandbox-admin", "system:masters")
        authority.issue("tokens", "service-accounts")
        self.write_kubeconfig(self.kubeconfig)
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._serve(
            "etcd",
            {
                "data-dir": home / "etcd",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
                "quota-backend-bytes": 8 << 30,
                # Without it, etcd 3.4 leaves watches on a quiet resource waiting.
                "experimental-watch-progress-notify-interval": "1s",
            },
        )
        self._serve(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": self.server.rpartition(":")[2],
                "endpoint-reconciler-type": "none",
                "tls-cert-file": home / "server.crt",
                "tls-private-key-file": home / "server.key",
                "client-ca-file": home / "ca.crt",
                "service-account-key-file": home / "tokens.key",
                "service-account-signing-key-file": home / "tokens.key",
                "service-account-issuer": "gpumend-sandbox",
                "service-cluster-ip-range": "10.96.0.0/24",
                "authorization-mode": "RBAC",
                "allow-privileged": "true",
                "feature-gates": f"WatchList=false,{self._gates}",
                "runtime-config": f"resource.k8s.io/{self._taints_version}=true",
                "disable-admission-plugins": "TaintNodesByCondition",
                "watch-cache-sizes": ",".join(f"{resource}#0" for resource in UNCACHED.split()),
            },
        )
        await self.ready()
        if controllers:
            self.start_controllers()

    def start_controllers(self) -> None:
        shared = {"kubeconfig": self.kubeconfig, "secure-port": 0, "leader-elect": "false"}
        shared |= {"kube-api-qps": 200, "kube-api-burst": 400, "feature-gates": self._gates}
        controllers = CONTROLLERS + (",resource-claim-controller" if self._dra else "")
        self._serve("kube-controller-manager", {**shared, "controllers": controllers})
        self._serve("kube-scheduler", shared)

    async def ready(self) -> None:
        async with Api(self.credentials, timeout=5) as api:
            for _ in range(START_SECONDS * 5):
                for name in ("etcd", "kube-apiserver"):
                    if not self.processes[name].running:
                        raise SandboxError(f"{name} stopped:\n{self.processes[name].log_tail()}")
                with suppress(ApiError):
                    await api.request("GET", "/api/v1/namespaces/default")
                    await api.request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:discovery")
                    await api.get(POLICIES, "any")  # 503 until custom resources are served.
                    # The controller manager exits if that takes more than ten seconds.
                    if await asyncio.to_thread(self._healthy):
                        return
                await asyncio.sleep(0.2)
        raise SandboxError(f"the API server did not start:\n{self.processes['kube-apiserver'].log_tail()}")

    def _healthy(self) -> bool:
        address = self.server.removeprefix("https://")
        with (
            closing(HTTPSConnection(address, timeout=5, context=self.credentials().tls())) as server,
            suppress(OSError),
        ):
            server.request("GET", "/healthz")
            return server.getresponse().status == 200
        return False

    def run(self, tool: str, *arguments: str | Path, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs kubectl or helm as the administrator."""
        command = [self.tools[tool], *arguments]
        return subprocess.run(
            command, input=stdin or "", env=self.environment, capture_output=True, text=True, timeout=180
        )

    def stop(self) -> None:
        """Kills every process. A graceful end would take the API server many seconds."""
        for process in reversed(self.processes.values()):
            process.kill()
