import pytest

from tests.cluster import Cluster


@pytest.fixture(scope="session")
def plane():
    """A sandbox with no operator and no admission policy, so that a test can give orders itself."""
    with Cluster({"admissionPolicy": {"create": False}}) as cluster:
        yield cluster
