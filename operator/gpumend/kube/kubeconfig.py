"""A kubeconfig's context, read as kubectl reads it.

Importing the Kubernetes client for this would add a sixth to a short command's time.
"""

import base64
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

_Entry = dict[str, Any]
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    cluster: _Entry
    user: _Entry
    namespace: str


def _with_whole_paths(entry: _Entry, directory: Path) -> _Entry:
    """A relative path starts at the file that has it. A plugin without a slash is looked for on PATH."""
    found = entry | {key: str(directory / entry[key]) for key in _FILES if entry.get(key)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        found["exec"] = plugin | {"command": str(directory / plugin["command"])}
    return found


def read_context(paths: str, name: str | None) -> Context:
    """The context of that name, or else the current one. Of several files, the first to define a name wins."""
    files = [file for path in paths.split(os.pathsep) if (file := Path(path).expanduser().absolute()).is_file()]
    entries: dict[tuple[str, str], _Entry] = {}
    for file in files:
        config = yaml.safe_load(file.read_bytes()) or {}
        name = name or config.get("current-context")
        for kind in ("context", "cluster", "user"):
            for each in config.get(f"{kind}s") or ():
                entries.setdefault((kind, str(each["name"])), _with_whole_paths(each.get(kind) or {}, file.parent))

    def find(kind: str, key: object) -> _Entry:
        if (kind, str(key)) not in entries:
            raise ValueError(f"it has no {kind} {key}")
        return entries[kind, str(key)]

    if not name:
        raise ValueError("it names no current context" if files else "there is no such file")
    context = find("context", name)
    user = find("user", context["user"]) if context.get("user") else {}
    return Context(find("cluster", context["cluster"]), user, str(context.get("namespace") or "default"))


@cache
def _private_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="gpumend-")


def _as_file(pem: bytes) -> str:
    """The ssl module takes a client's certificate only from a file."""
    file = Path(_private_directory().name, hashlib.sha256(pem).hexdigest())
    if not file.exists():
        file.write_bytes(pem)
    return str(file)


def pem_file(entry: _Entry, key: str) -> str | None:
    """The file with a certificate or a key, which the entry has either as a path or as data."""
    return _as_file(base64.b64decode(data)) if (data := entry.get(f"{key}-data")) else entry.get(key) or None


def _run_plugin(plugin: _Entry, cluster: _Entry) -> _Entry:
    """Runs a credential plugin, and returns the status of its ExecCredential. It may ask the person to log in."""
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: _Entry = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        spec["cluster"] = {key: value for key, value in cluster.items() if key not in ("extensions", *_FILES)}
        spec["cluster"]["config"] = extensions.get("client.authentication.k8s.io/exec")
        if authority := pem_file(cluster, "certificate-authority"):
            spec["cluster"]["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    added = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    answer = subprocess.check_output(
        [plugin["command"], *map(str, plugin.get("args") or ())],
        env={**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=None if interactive else subprocess.DEVNULL,
    )
    status: _Entry = json.loads(answer).get("status") or {}
    if not (status.get("token") or status.get("clientCertificateData")):
        raise ValueError("it gave no credentials")
    return status


def identity(context: Context) -> tuple[str | None, str | None, str | None]:
    """The user's Authorization header, certificate file and key file."""
    user = context.user
    certificate, key = pem_file(user, "client-certificate"), pem_file(user, "client-key")
    token = Path(user["tokenFile"]).read_text().strip() if user.get("tokenFile") else user.get("token")
    token = token or ((user.get("auth-provider") or {}).get("config") or {}).get("id-token")
    if plugin := None if token else user.get("exec"):
        try:
            status = _run_plugin(plugin, context.cluster)
        except subprocess.CalledProcessError as error:  # Its own text would repeat the arguments, which may be secret.
            raise ValueError(f"its credential plugin failed with exit status {error.returncode}") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"its credential plugin failed: {error}") from error
        token = status.get("token")
        if status.get("clientCertificateData"):
            certificate, key = (_as_file(status[part].encode()) for part in ("clientCertificateData", "clientKeyData"))
    if not token and user.get("username"):
        return "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode(), certificate, key
    return f"Bearer {token}" if token else None, certificate, key
