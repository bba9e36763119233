"""A network namespace with one tap device and no way out, and a control plane that a real kubelet can join."""

import json
from pathlib import Path

from gpumend.sandbox.certificates import Authority
from gpumend.sandbox.control_plane import ControlPlane
from tests.guest.build import GATEWAY, GUEST, NODE, Failure, run

PODS, SERVICE = "10.244.0.0/24", "10.96.0.1"
TAP = "tap0"


def wire_up() -> None:
    if run("ip", "link", "show", "up"):
        raise Failure("this is not a fresh network namespace")
    run("ip", "link", "set", "lo", "up")
    run("ip", "tuntap", "add", TAP, "mode", "tap")
    run("ip", "address", "add", f"{GATEWAY}/24", "dev", TAP)
    run("ip", "link", "set", TAP, "up")
    run("ip", "route", "add", PODS, "via", GUEST)
    # With the API server at its own Service address, pods reach it by plain routing and no kube-proxy is needed.
    run("ip", "address", "add", f"{SERVICE}/32", "dev", "lo")


class JoinablePlane(ControlPlane):
    """Unlike the sandbox's, it has every controller, node authorization, and Pod Security enforced by default."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.server = f"https://{GATEWAY}:443"

    def _serve(self, program: str, flags: dict[str, object]) -> None:
        home = self.directory
        if program == "kube-apiserver":
            flags |= {
                "bind-address": "0.0.0.0",
                "advertise-address": GATEWAY,
                "authorization-mode": "Node,RBAC",
                "enable-admission-plugins": "NodeRestriction,OwnerReferencesPermissionEnforcement",
                "disable-admission-plugins": "",
                "admission-control-config-file": self._pod_security(),
                "kubelet-client-certificate": home / "admin.crt",
                "kubelet-client-key": home / "admin.key",
                "kubelet-preferred-address-types": "InternalIP",
            }
        elif program == "kube-controller-manager":
            flags |= {"controllers": "*", "root-ca-file": home / "ca.crt"}
        elif program == "etcd":  # The first to start: the sandbox's loopback certificates are replaced before any use.
            authority = Authority(home)
            authority.issue("server", "kube-apiserver", addresses=[GATEWAY, SERVICE])
            authority.issue("admin", "admin", "system:masters")
            authority.issue("kubelet", f"system:node:{NODE}", "system:nodes")
        super()._serve(program, flags)

    def _pod_security(self) -> Path:
        defaults = {"kind": "PodSecurityConfiguration", "defaults": {"enforce": "restricted"}}
        plugin = {
            "name": "PodSecurity",
            "configuration": {"apiVersion": "pod-security.admission.config.k8s.io/v1", **defaults},
        }
        path = self.directory / "admission.json"
        path.write_text(
            json.dumps(
                {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [plugin]}
            )
        )
        return path
