"""Credentials, from a kubeconfig or from the pod that we run in."""

import hashlib
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from yaml import YAMLError

from gpumend.kube.kubeconfig import identity, pem_file, read_context

DEFAULT_KUBECONFIG = "~/.kube/config"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class LoginError(Exception):
    pass


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = None

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # Python 3.13 insists on key identifiers that older clusters' certificates lack, and kubectl does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.certificate_file:
            context.load_cert_chain(self.certificate_file, self.key_file)
        return context

    def fingerprint(self) -> bytes:
        """A value that changes when new connections are needed: with anything but the token, and with the files."""
        digest = hashlib.sha256(repr(replace(self, authorization=None)).encode())
        for name in filter(None, (self.ca_file, self.certificate_file, self.key_file)):
            digest.update(Path(name).read_bytes())
        return digest.digest()


def login(
    kubeconfig: str | Path | None = None, context: str | None = None, *, server: str = "", token: str = ""
) -> Credentials:
    """Loads credentials from the given file, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    host = None if path else os.environ.get("KUBERNETES_SERVICE_HOST")
    if host:
        credentials = _from_pod(host, os.environ.get("KUBERNETES_SERVICE_PORT") or "443")
    else:
        credentials = _from_kubeconfig(path or DEFAULT_KUBECONFIG, context, needs_user=not token)
    if token:
        credentials = replace(credentials, authorization=f"Bearer {token}", certificate_file=None, key_file=None)
    if server:
        credentials = replace(credentials, server=server)
    if host or credentials.proxy:  # A pod's HTTPS_PROXY is for what lies outside the cluster.
        return credentials
    return replace(credentials, proxy=proxy_for(credentials.server, urllib.request.getproxies_environment()))


def default_namespace(kubeconfig: str | Path | None = None, context: str | None = None) -> str:
    """The namespace that kubectl would use without -n."""
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    if not path and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    with _as_login_errors(path := path or DEFAULT_KUBECONFIG):
        return read_context(path, context).namespace


def proxy_for(server: str, proxies: dict[str, str]) -> str | None:
    """The proxy for this URL's scheme, unless `proxies["no"]` has its host, its domain or a CIDR range around it."""
    try:
        url = urlsplit(server)
        host, port = url.hostname or "", url.port or 443
    except ValueError:
        return None
    for entry in proxies.get("no", "").lower().replace(",", " ").split():
        domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if entry == "*" or host == domain or host.endswith(f".{domain}"):
            return None
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(domain, strict=False):
                return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _from_pod(host: str, port: str) -> Credentials:
    try:
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
    except OSError as error:
        raise LoginError(f"cannot load credentials from the service account: {error}") from error
    if not token:
        raise LoginError("cannot load credentials from the service account: its token is empty")
    address = f"[{host}]" if ":" in host else host
    return Credentials(f"https://{address}:{port}", f"Bearer {token}", str(SERVICE_ACCOUNT / "ca.crt"))


@contextmanager
def _as_login_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, YAMLError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks the field {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise LoginError(f"cannot load credentials from {path}: {problem}") from error


def _from_kubeconfig(path: str, name: str | None, *, needs_user: bool = True) -> Credentials:
    with _as_login_errors(path):
        context = read_context(path, name)
        authorization, certificate, key = identity(context) if needs_user else (None, None, None)
        return Credentials(
            server=context.cluster["server"].rstrip("/"),
            authorization=authorization,
            ca_file=pem_file(context.cluster, "certificate-authority"),
            certificate_file=certificate,
            key_file=key,
            insecure=context.cluster.get("insecure-skip-tls-verify") is True,
            server_name=context.cluster.get("tls-server-name") or None,
            proxy=context.cluster.get("proxy-url") or None,
        )
