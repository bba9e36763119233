import pytest
import yaml

from tests.cluster import Cluster
from tests.jobs.recipes import EXAMPLES
from tests.neighbours import programs

OUR_CERTIFICATE = {"kind": "Configuration", "internalCertManagement": {"enable": False}}
RECOVERY_TIMEOUT = "45s"


@pytest.fixture(scope="session")
def cluster():
    """A sandbox of its own, since these programs' webhooks see every pod."""
    with Cluster() as cluster:
        cluster.start_operator()
        yield cluster


@pytest.fixture(scope="session")
def jobset(cluster):
    return programs.start(cluster, "jobset", {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", **OUR_CERTIFICATE})


@pytest.fixture(scope="session")
def lws(cluster):
    return programs.start(cluster, "lws", {"apiVersion": "config.lws.x-k8s.io/v1alpha1", **OUR_CERTIFICATE})


@pytest.fixture(scope="session")
def kueue(cluster, request):
    """Kueue with the recipe's configuration, but for shorter waits."""
    configuration = yaml.safe_load((EXAMPLES / "kueue/configuration.yaml").read_text())
    shorter = {"recoveryTimeout": RECOVERY_TIMEOUT, "requeuingStrategy": {"backoffBaseSeconds": 5}}
    configuration["waitForPodsReady"] |= shorter
    # Its visibility server would listen on every address.
    configuration |= {"integrations": {"frameworks": ["batch/job"]}, "featureGates": {"VisibilityOnDemand": False}}
    if not programs.missing("jobset"):
        request.getfixturevalue("jobset")
        configuration["integrations"]["frameworks"].append("jobset.x-k8s.io/jobset")
    return programs.start(cluster, "kueue", configuration)
