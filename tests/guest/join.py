"""Makes the guest a Node."""

import json
from pathlib import Path

from tests.guest import build
from tests.guest.build import GUEST, NODE
from tests.guest.machine import Guest
from tests.guest.network import PODS, JoinablePlane

_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{build.PAUSE_IMAGE}"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/etc/cni/net.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
_IPAM = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "/run/cni-ipam"}
_CNI = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipMasq": False, "ipam": _IPAM}]}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,  # A collected image could not be pulled again.
    "localStorageCapacityIsolation": False,  # Its disk walks would keep the one emulated CPU busy.
    "runtimeRequestTimeout": "5m",
}
_KUBELET_UNIT = f"""\
[Unit]
After=containerd.service
[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.json --kubeconfig=/etc/kubernetes/kubeconfig \
  --hostname-override={NODE} --node-ip={GUEST} --housekeeping-interval=60s
Environment=GOGC=400
Restart=always
[Install]
WantedBy=multi-user.target
"""
# As with the GPU Operator, the driver's root is mounted late, after the agent has started.
_DRIVER_UNIT = """\
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=insmod /opt/driver/nvidia.ko
ExecStart=mkdir -p /run/nvidia/driver
ExecStart=mount --bind /opt/driver /run/nvidia/driver
ExecStart=mount -t tmpfs -o mode=755 devices /run/nvidia/driver/dev
ExecStart=sh -c 'for d in /run/nvidia/driver/dev /dev; do mknod -m 666 $$d/nvidia0 c 195 0; \
  mknod -m 666 $$d/nvidiactl c 195 255; mknod -m 666 $$d/nvidia-uvm c 510 0; done'
[Install]
WantedBy=multi-user.target
"""
# The emulator forgets its page tables and its jump targets at each switch of process, so the guest makes few.
_LONG_TIME_SLICES = """\
w /sys/kernel/debug/sched/latency_ns - - - - 100000000
w /sys/kernel/debug/sched/min_granularity_ns - - - - 20000000
w /sys/kernel/debug/sched/wakeup_granularity_ns - - - - 20000000
"""


def join(guest: Guest, plane: JoinablePlane, work: Path, device_plugin: Path) -> None:
    build.driver_root(work / "driver")
    user = {"client-certificate": "/etc/kubernetes/kubelet.crt", "client-key": "/etc/kubernetes/kubelet.key"}
    kubeconfig = {
        "current-context": "test",
        "clusters": [
            {"name": "test", "cluster": {"server": plane.server, "certificate-authority": "/etc/kubernetes/ca.crt"}}
        ],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    guest.send(
        {
            "etc/containerd/config.toml": _CONTAINERD,
            "etc/cni/net.d/pods.conflist": json.dumps(_CNI),
            "etc/kubernetes/kubelet.json": json.dumps(_KUBELET),
            "etc/kubernetes/kubeconfig": json.dumps(kubeconfig),
            **{f"etc/kubernetes/{name}": plane.directory / name for name in ("ca.crt", "kubelet.crt", "kubelet.key")},
            "etc/systemd/system/kubelet.service": _KUBELET_UNIT,
            "etc/systemd/system/driver.service": _DRIVER_UNIT,
            "etc/tmpfiles.d/time-slices.conf": _LONG_TIME_SLICES,
            "opt/driver": work / "driver",
            "opt/device-plugin/plugin": device_plugin,
            # A container that ignores SIGTERM would hold up a reboot for 90 s.
            "etc/systemd/system.conf.d/test.conf": "[Manager]\nDefaultTimeoutStopSec=15\nDefaultTimeoutStartSec=900\n",
        }
    )
    guest.shell("systemd-tmpfiles --create time-slices.conf; systemctl daemon-reload; systemctl restart containerd")
    guest.import_images("vdb")
    guest.shell("systemctl enable --now kubelet; sync")
