"""Finding the driver in the layouts that hosts have."""

import platform
import shutil

import pytest

from gpumend.node.driver import find_driver
from tests.node.machine import Machine

GKE, CONTAINER = "/home/kubernetes/bin/nvidia", "/run/nvidia/driver"


@pytest.fixture
def machine(tmp_path) -> Machine:
    return Machine(tmp_path)


def start_driver_container(machine: Machine, version: str = "580.1.2") -> None:
    machine.write("run/nvidia/driver/etc/os-release")
    machine.install_driver("run/nvidia/driver", version=version)


@pytest.mark.parametrize(
    ("root", "libraries", "programs", "smi"),
    [
        ("/", "usr/lib64", "usr/bin", "/usr/bin/nvidia-smi"),
        (GKE, "lib64", "bin", f"{GKE}/bin/nvidia-smi"),
        ("/usr/local", "glibc/usr/lib", "bin", "/usr/local/bin/nvidia-smi"),
        ("/", "usr/lib/nvidia/tesla", "usr/libexec/nvidia/tesla/bin", "/usr/libexec/nvidia/tesla/bin/nvidia-smi"),
    ],
    ids=["host", "GKE", "Talos", "Bottlerocket"],
)
def test_a_driver_on_the_host_runs_in_the_hosts_root(machine, root, libraries, programs, smi):
    machine.install_driver(f".{root}", libraries, programs)
    driver = find_driver(machine.root)
    assert (driver.root, driver.chroot, driver.smi) == (root, "/", smi)
    assert (
        driver.libraries.directory == machine.root / f".{root}" / libraries == machine.root / f".{driver.library_path}"
    )


def test_a_driver_container_is_found_when_it_arrives_and_when_it_is_replaced(machine):
    (machine.root / "run/nvidia/driver").mkdir(parents=True)
    assert find_driver(machine.root) is None
    start_driver_container(machine)
    first = find_driver(machine.root)
    assert (first.chroot, first.smi, first.library_path) == (CONTAINER, "/usr/bin/nvidia-smi", "/usr/lib64")
    assert find_driver(machine.root) == first

    shutil.rmtree(machine.root / "run/nvidia/driver")
    start_driver_container(machine, "590.4.5")
    assert find_driver(machine.root).libraries != first.libraries


def test_of_two_drivers_the_one_that_matches_the_kernel_module_wins(machine):
    start_driver_container(machine, "570.1.1")
    machine.install_driver(version="580.1.2")
    machine.write("sys/module/nvidia/version", "580.1.2\n")
    assert find_driver(machine.root).root == "/"
    assert find_driver(machine.root, CONTAINER).root == CONTAINER
    assert find_driver(machine.root, "/opt/nothing") is None


def test_absolute_links_are_followed_inside_the_host(machine):
    directory = f"usr/lib/{platform.machine()}-linux-gnu"
    machine.install_driver(libraries=f"{directory}/nvidia/current")
    machine.link("etc/alternatives/nvml", f"/../../{directory}/nvidia/current/libnvidia-ml.so.1")
    machine.link(f"{directory}/libnvidia-ml.so.1", "/etc/alternatives/nvml")
    assert find_driver(machine.root).libraries.directory == machine.root / directory / "nvidia/current"


def test_a_loop_of_links_is_no_driver(machine):
    machine.link("usr/lib64/libnvidia-ml.so.1", "/usr/lib64/libnvidia-ml.so.1")
    assert find_driver(machine.root) is None
