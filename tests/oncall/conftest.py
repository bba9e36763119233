import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from gpumend.api import keys
from gpumend.cli.main import app
from gpumend.kube.resources import CONFIG_MAPS
from tests.cluster import Cluster


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def idle_cluster():
    """A sandbox with no operator, so that what a test writes stays as it is."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cli(cluster):
    """Runs a command in this process, which saves a second of imports each time."""

    def run(*words, stdin="", code=0, **environment):
        environment = {"KUBECONFIG": str(cluster.plane.kubeconfig), "COLUMNS": None, **environment}
        done = CliRunner().invoke(app, words, input=stdin, env=environment, catch_exceptions=False)
        assert code in (None, done.exit_code), done.stdout + done.stderr
        return Ran(done.exit_code, done.stdout, done.stderr)

    return run


@pytest.fixture
def user(cluster):
    """The flag that makes the caller someone with just these of the chart's roles."""

    def bound(*roles):
        name = "-".join(roles)
        for role in roles:
            binding = ("clusterrolebinding", f"test-{name}-{role}", f"--clusterrole=gpumend-{role}", f"--user={name}")
            cluster.kubectl("create", *binding)
        return f"--as={name}"

    return bound


@pytest.fixture
def unpaused_afterwards(cluster):
    yield
    cluster.api.delete(CONFIG_MAPS.within("gpumend"), keys.PAUSE_CONFIG_MAP)
