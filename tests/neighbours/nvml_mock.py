"""A host in a directory, whose driver is the mock NVML of NVIDIA's k8s-test-infra.

Its program is found on PATH as `nvml-mock-ctl`. Its `libnvidia-ml.so.1` and its chart's `profiles` folder are beside
the program, or in the directory that GPUMEND_NEIGHBOURS names.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from gpumend.api.vocabulary import short_pci

PROGRAM, LIBRARY = "nvml-mock-ctl", "libnvidia-ml.so.1"


def _home():
    return Path(os.environ.get("GPUMEND_NEIGHBOURS") or Path(shutil.which(PROGRAM)).parent)


def missing():
    """Why the mock cannot be used, or None if it can."""
    if shutil.which(PROGRAM) is None:
        return f"needs NVIDIA's mock NVML, with its program on PATH as `{PROGRAM}`"
    return next(
        (f"needs the mock's {_home() / name}" for name in (LIBRARY, "profiles") if not (_home() / name).exists()), None
    )


needs_mock = pytest.mark.skipif(bool(missing()), reason=missing() or "")


class MockHost:
    def __init__(self, root, profile, monkeypatch):
        self.root, self._config = root, root / "profile.yaml"
        self.profile = yaml.safe_load((_home() / f"profiles/{profile}.yaml").read_text())
        self.gpus = [short_pci(device["pci"]["bus_id"]) for device in self.profile["devices"]]
        self.save()
        for directory in ("usr/lib64", "proc/sys/kernel/random", "sys/class", "dev"):
            (root / directory).mkdir(parents=True)
        (root / "proc/sys/kernel/random/boot_id").write_text("boot-1\n")
        shutil.copy(_home() / LIBRARY, root / "usr/lib64")
        monkeypatch.setenv("MOCK_NVML_CONFIG", str(self._config))
        monkeypatch.setenv("MOCK_NVML_OVERRIDES", str(root / "overrides.yaml"))
        monkeypatch.setenv("MOCK_NVML_OVERRIDES_TTL", "10ms")

    def save(self):
        """Writes `profile`, which the library reads when it is loaded."""
        self._config.write_text(json.dumps(self.profile))  # Unquoted, Go takes some serials for numbers.

    def inject(self, command, gpu):
        subprocess.run([PROGRAM, *command.split(), "--gpu", str(gpu)], check=True, capture_output=True)

    def cut_links(self, gpu, left):
        nvlink = self.profile["nvlink"]
        far_end = {"remote_device_type": "switch", "remote_pci_bus_id": nvlink["switches"][0]["bdf"]}
        states = ["active" if link < left else "inactive" for link in range(nvlink["links_per_gpu"])]
        links = [{"link": link, "state": state, **far_end} for link, state in enumerate(states)]
        nvlink["device_links"] = [{"index": gpu, "links": links}]
        self.save()
