"""Runs another project's controller against the sandbox, on loopback.

The program is found on PATH as `jobset`, `kueue` or `lws`. Its CRDs and webhooks come from the manifest that its
project releases, saved as NAME.yaml beside the program or in the directory that GPUMEND_NEIGHBOURS names.
"""

import base64
import json
import os
import shutil
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from gpumend.sandbox.certificates import Authority
from gpumend.sandbox.processes import free_port
from tests.cluster import eventually

_WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def _manifest(name):
    return Path(os.environ.get("GPUMEND_NEIGHBOURS") or Path(shutil.which(name)).parent) / f"{name}.yaml"


def missing(name):
    """Why the program cannot be run, or None if it can."""
    if shutil.which(name) is None:
        return f"needs the controller's program on PATH as `{name}`"
    return None if _manifest(name).is_file() else f"needs the release manifest of {name} as {_manifest(name)}"


def needs(name):
    return pytest.mark.skipif(bool(missing(name)), reason=missing(name) or "")


def _objects(name, port, authority):
    """What the program needs of its manifest, with every webhook pointed at this port."""

    def on_loopback(client):
        return {"url": f"https://127.0.0.1:{port}{client['service']['path']}", "caBundle": authority}

    for body in yaml.load_all(_manifest(name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if body["kind"] == "CustomResourceDefinition":
            # With one version nothing is converted.
            body["spec"]["versions"] = [version for version in body["spec"]["versions"] if version["storage"]]
            if conversion := body["spec"].get("conversion", {}).get("webhook"):
                conversion["clientConfig"] = on_loopback(conversion["clientConfig"])
        elif body["kind"] in _WEBHOOKS:
            # Under another name, the program does not put in a CA of its own.
            body["metadata"]["name"] += "-on-loopback"
            for webhook in body["webhooks"]:
                webhook["clientConfig"] = on_loopback(webhook["clientConfig"])
        elif body["kind"] not in ("Namespace", "Secret"):
            continue
        yield body


def _create(cluster, objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    done = cluster.kubectl("create", "-f-", stdin=listed)
    assert done.returncode == 0, done.stderr


def _answers(process, port):
    assert process.running, process.log_tail()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/readyz", timeout=5):
        return True
    return False


def start(cluster, name, configuration):
    """Installs the program's CRDs and webhooks, and runs it with this configuration until the sandbox ends."""
    home, webhook_port, health_port = cluster.sandbox.directory / name, free_port(), free_port()
    home.mkdir()
    Authority(home).issue("tls", name, addresses=["127.0.0.1"])
    objects = list(_objects(name, webhook_port, base64.b64encode((home / "ca.crt").read_bytes()).decode()))
    _create(cluster, [body for body in objects if body["kind"] not in _WEBHOOKS])
    assert cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s").returncode == 0

    on_loopback = {
        "webhook": {"host": "127.0.0.1", "port": webhook_port, "certDir": str(home)},
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health_port}"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
    }
    (home / "configuration.json").write_text(json.dumps(configuration | on_loopback))
    command = [shutil.which(name), "--config", home / "configuration.json"]
    process = cluster.plane.spawn(name, command, TMPDIR=str(home))
    eventually(lambda: _answers(process, health_port), 180)
    _create(cluster, [body for body in objects if body["kind"] in _WEBHOOKS])
    return process
