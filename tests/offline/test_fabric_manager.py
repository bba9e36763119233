import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline.fabric_manager import FabricManagerReader
from tests.offline.reading import damaged, memory_is_flat, review, seeded, survives, verdicts

OWN = "[Dec 25 2026 04:10:59] [{}] [tid 77] {}\n".format
JOURNAL = "Dec 25 04:10:59 gpu-1 {}: {}\n".format
SWITCH = "detected NVSwitch {} on fid 0 on NVSwitch pci bus id 00000000:05:00.0 physical id 1 port 9".format
FAILED = JOURNAL("systemd[1]", "nvidia-fabricmanager.service: Failed with result 'exit-code'.")
STARTED = JOURNAL("nv-fabricmanager[9]", "Successfully configured all the available GPUs and NVSwitches")
VERSION = "fabric manager NVIDIA GPU driver interface version 1.2 don't match with driver version 1.3."
NO_SWITCH = "request to query NVSwitch device information failed with error:WARNING [NV_WARN_NOTHING_TO_DO]"
CASES = {
    OWN("INFO", "multicast group 3 is freed."): [],
    OWN("ERROR", SWITCH("fatal error 24007")): ["node/LinkError/24007 Critical RebootNode"],
    OWN("ERROR", SWITCH("non-fatal error 12028")): ["node/LinkError/12028 Info None"],
    OWN("ERROR", "something new"): ["node/LinkError/fabric-manager-error Info None"],
    OWN("ERROR", "NVLink initialization failed"): ["node/LinkError/fabric-manager-start Degraded RebootNode"],
    JOURNAL("nv-fabricmanager[9]", VERSION) + FAILED: ["node/LinkError/fabric-manager-version Degraded Quarantine"],
    JOURNAL("nv-fabricmanager[9]", NO_SWITCH) + FAILED: ["node/LinkError/fabric-manager-no-switch Info None"],
    FAILED: ["node/LinkError/fabric-manager-stopped Degraded RebootNode"],
    FAILED + STARTED: ["node/LinkError/fabric-manager-stopped Info None"],
    FAILED + STARTED + FAILED: ["node/LinkError/fabric-manager-stopped Degraded RebootNode"],
}


@pytest.mark.parametrize(("log", "expected"), CASES.items())
def test_verdicts(log, expected):
    assert verdicts(log) == expected
    assert all(tally.finding.component == "NVSwitch" for tally in review(log).faults.values())


@seeded
@given(st.randoms())
def test_a_damaged_log_gives_a_verdict_or_a_reason(chance):
    survives(damaged("".join(chance.sample(list(CASES), 3)), chance))


def test_memory_is_flat(monkeypatch):
    log, kept = "".join(CASES), []
    assert memory_is_flat(log)
    # The measure does notice a reader that keeps some of its lines.
    monkeypatch.setattr(FabricManagerReader, "_started", lambda _: kept.append(STARTED.upper()))
    assert not memory_is_flat(log)
