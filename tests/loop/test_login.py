import asyncio

import pytest

from gpumend.kube import login as credentials
from gpumend.kube.client import Api
from gpumend.kube.login import LoginError, login


@pytest.fixture
def in_pod(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    return tmp_path


def test_a_pod_is_known_by_its_service_account(cluster, in_pod, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.plane.server.rpartition(":")[2])
    (in_pod / "token").write_text(cluster.wait(cluster.sandbox.token("gpumend-operator")) + "\n")
    (in_pod / "ca.crt").symlink_to(cluster.plane.directory / "ca.crt")

    async def review():
        async with Api(login) as api:
            return await api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"metadata": {}})

    assert asyncio.run(review())["status"]["userInfo"]["username"].endswith(":gpumend-operator")


def test_an_ipv6_address_gets_brackets(in_pod, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    (in_pod / "token").write_text("token")
    assert login().server == "https://[::1]:6443"


def test_a_missing_or_empty_token_is_named(in_pod):
    with pytest.raises(LoginError, match="No such file"):
        login()
    (in_pod / "token").touch()
    with pytest.raises(LoginError, match="empty"):
        login()
