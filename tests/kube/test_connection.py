"""TLS, proxies and credential plugins."""

import asyncio
import base64
import json
import ssl
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from gpumend.kube import transport
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import Credentials, LoginError, login
from gpumend.sandbox.certificates import Authority


def kubeconfig(directory, cluster, user=None):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return directory / "kubeconfig"


@asynccontextmanager
async def server(tls=None):
    """Answers with the host that was asked for, the name in the client's certificate, and its token."""

    async def answer(request):
        peer = request.transport.get_extra_info("peercert")
        if "redirect" in request.query:
            return web.Response(status=307, headers={"Location": request.query["redirect"]})
        user, headers = peer and peer["subject"][0][0][1], request.headers
        return web.json_response({"host": headers["Host"], "user": user, "token": headers.get("Authorization")})

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@pytest.mark.parametrize("script", ["exit('not logged in')", "print('{}')", "print('nonsense')"])
def test_a_credential_plugin_that_fails_is_an_error(tmp_path, script):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    path = kubeconfig(tmp_path, {"server": "https://127.0.0.1:1"}, {"exec": plugin})
    with pytest.raises(LoginError, match="credential plugin failed"):
        login(path)
    assert login(path, token="given").authorization == "Bearer given"


def test_a_plugin_beside_the_kubeconfig_is_given_its_settings_and_the_cluster(tmp_path):
    plugin = tmp_path / "plugin"
    answer = '{"status": {"token": " ".join([*sys.argv[1:], os.environ["REGION"], asked["cluster"]["server"]])}}'
    asked = 'asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]'
    plugin.write_text(f"#!{sys.executable}\nimport json, os, sys\n{asked}\nprint(json.dumps({answer}))")
    plugin.chmod(0o700)
    settings = {"command": "./plugin", "args": ["get"], "env": [{"name": "REGION", "value": "north"}]}
    settings |= {"apiVersion": "client.authentication.k8s.io/v1", "provideClusterInfo": True}
    path = kubeconfig(tmp_path, {"server": "https://127.0.0.1:1"}, {"exec": settings})
    assert login(path).authorization == "Bearer get north https://127.0.0.1:1"


@pytest.mark.parametrize("given_as", ["paths", "data", "plugin"])
def test_a_client_certificate_is_used_however_it_is_given(tmp_path, given_as):
    authority = Authority(tmp_path)
    authority.issue("server", "server", addresses=["127.0.0.1"])
    authority.issue("client", "someone")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    trusted, user = (
        {"certificate-authority": "ca.crt"},
        {"client-certificate": "client.crt", "client-key": "client.key"},
    )
    if given_as == "data":
        trusted, user = (
            {f"{key}-data": base64.b64encode((tmp_path / name).read_bytes()).decode() for key, name in entry.items()}
            for entry in (trusted, user)
        )
    elif given_as == "plugin":
        certificate, key = ((tmp_path / name).read_text() for name in user.values())
        answer = json.dumps({"status": {"clientCertificateData": certificate, "clientKeyData": key}})
        user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "printf", "args": ["%s", answer]}}

    async def main():
        async with (
            server(tls) as url,
            Api(lambda: login(kubeconfig(tmp_path, {"server": url, **trusted}, user))) as api,
        ):
            return await api.request("GET", "/")

    assert asyncio.run(main())["user"] == "someone"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_of_several_kubeconfigs_the_first_to_define_a_name_wins(tmp_path, encoding):
    (first := tmp_path / "first").mkdir()
    (first / "token").write_text("from-a-file\n")
    (first / "config").write_text("users:\r\n- {name: u, user: {tokenFile: token}}\r\nclusters: null\r\n", encoding)
    second = kubeconfig(tmp_path, {"server": "https://127.0.0.1:1/"})
    who = login(f"{tmp_path / 'missing'}::{first / 'config'}:{second}")
    assert (who.server, who.authorization) == ("https://127.0.0.1:1", "Bearer from-a-file")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no current context"),
        ("current-context: gone", "has no context gone"),
        ("{current-context: c, contexts: [{name: c, context: {cluster: x}}]}", "has no cluster x"),
        ("contexts: [{}]", "lacks the field 'name'"),
        ("a: [", "line 1"),
        ("- a list", "cannot load credentials"),
    ],
)
def test_a_broken_kubeconfig_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(LoginError, match=cause):
        login(tmp_path / "config")


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.corp.example", "", True),
        ("api.corp.example", "other.example,.corp.example", False),
        ("api.corp.example", "orp.example", True),
        ("api.corp.example", "api.corp.example:6443", False),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("10.1.2.3", "192.168.0.0/16", True),
        ("[fd00::1]", "fd00::/8", False),
        ("10.1.2.3", "*", False),
    ],
)
def test_no_proxy_is_honoured(tmp_path, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    who = login(kubeconfig(tmp_path, {"server": f"https://{host}:6443"}))
    assert who.proxy == ("http://127.0.0.1:3128" if proxied else None)


def test_a_request_goes_through_the_kubeconfigs_proxy(tmp_path):
    async def main():
        async with server() as proxy:
            path = kubeconfig(tmp_path, {"server": "http://127.0.0.1:1", "proxy-url": proxy})
            async with Api(lambda: login(path)) as api:
                return await api.request("GET", "/version")

    assert asyncio.run(main())["host"] == "127.0.0.1:1"


def test_the_token_does_not_follow_a_redirect_to_another_server():
    async def main():
        async with server() as ours, server() as other, Api(lambda: Credentials(ours, "Bearer t")) as api:
            return [(await api.request("GET", "/", params={"redirect": url}))["token"] for url in (ours, other)]

    assert asyncio.run(main()) == ["Bearer t", None]


def test_a_renewed_client_certificate_and_ca_are_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "LOGIN_LASTS", 0)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_REQUIRED

    def renew(user):
        authority = Authority(tmp_path)
        authority.issue("server", "server", addresses=["127.0.0.1"])
        authority.issue("client", user)
        tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
        tls.load_verify_locations(tmp_path / "ca.crt")

    async def main():
        renew("first")
        files = [str(tmp_path / name) for name in ("ca.crt", "client.crt", "client.key")]
        async with server(tls) as url, Api(lambda: Credentials(url, None, *files)) as api:
            assert (await api.request("GET", "/"))["user"] == "first"
            renew("second")
            assert (await api.request("GET", "/"))["user"] == "second"

    asyncio.run(main())


def test_a_call_can_have_a_timeout_of_its_own():
    async def main():
        async with await asyncio.start_server(lambda reader, _: reader.read(), "127.0.0.1") as deaf:
            url = f"http://127.0.0.1:{deaf.sockets[0].getsockname()[1]}"
            async with Api(lambda: Credentials(url), timeout=600) as api:
                await api.request("GET", "/", timeout=0.1)

    with pytest.raises(ApiError, match="timed out"):
        asyncio.run(main())
