import signal
from pathlib import Path

import pytest

from gpumend.api import keys
from gpumend.kube.resources import LEASES
from tests.cluster import eventually, leader

FAULTY = str(Path(__file__).with_name("faulty_operator.py"))


@pytest.fixture
def replace_operator(cluster):
    started = []

    def start(name, *flags, accident=None):
        launcher = {"launcher": (FAULTY, accident)} if accident else {}
        started.append(cluster.sandbox.spawn_operator(name, *flags, **launcher))
        return started[-1]

    cluster.operator.send(signal.SIGTERM)
    eventually(lambda: not cluster.operator.running)
    assert leader(cluster) is None, "an operator that is told to stop hands over at once"
    yield start
    for process in started:
        process.kill()
        assert "Traceback" not in process.log.read_text()
    cluster.api.delete(LEASES.within("gpumend"), keys.LEADER_LEASE)
    cluster.start_operator()
