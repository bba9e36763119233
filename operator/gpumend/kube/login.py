"""Credentials, from a kubeconfig or from the pod that we run in."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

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


def login(kubeconfig: str | Path | None = None, context: str | None = None) -> Credentials:
    """From the given file, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    if not path and (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        return _from_pod(host, os.environ.get("KUBERNETES_SERVICE_PORT") or "443")
    return _from_kubeconfig(path or "~/.kube/config", context)


def _from_pod(host: str, port: str) -> Credentials:
    try:
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
    except OSError as error:
        raise LoginError(f"cannot load credentials from the service account: {error}") from error
    if not token:
        raise LoginError("cannot load credentials from the service account: its token is empty")
    address = f"[{host}]" if ":" in host else host
    return Credentials(f"https://{address}:{port}", f"Bearer {token}", str(SERVICE_ACCOUNT / "ca.crt"))


def _from_kubeconfig(path: str, context: str | None) -> Credentials:
    from kubernetes import client, config  # 10 MB, which the agent on every node can do without

    settings = client.Configuration()
    try:
        config.load_kube_config(path, context, settings, persist_config=False)
        authorization = settings.get_api_key_with_prefix("BearerToken", alias="authorization")
    except Exception as error:  # The loader lets YAML, base64, OS and type errors through.
        raise LoginError(f"cannot load credentials from {path}: {' '.join(str(error).split())}") from error
    return Credentials(
        server=settings.host,
        authorization=authorization,
        ca_file=settings.ssl_ca_cert,
        certificate_file=settings.cert_file,
        key_file=settings.key_file,
        insecure=not settings.verify_ssl,
        server_name=settings.tls_server_name,
        proxy=settings.proxy,
    )
