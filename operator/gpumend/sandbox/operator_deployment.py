"""Has the operator's process follow its Deployment, so that `helm upgrade` and `helm uninstall` reach it."""

import base64
from contextlib import aclosing

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.kube.resources import DEPLOYMENTS, Collection
from gpumend.sandbox.cluster import NAMESPACE, Sandbox

SECRETS = Collection("v1", "secrets").within(NAMESPACE)
_OURS = f"{keys.APP_LABEL}={keys.APP_NAME},{keys.COMPONENT_LABEL}=operator"
_PASSED_ON = ("--log-format=", "--kured-")
"""The other arguments name addresses and files of a pod."""


async def _notify_flags(sandbox: Sandbox, pod: Json) -> list[str]:
    """Puts the Secret with the notifications' URLs into a file, if the pod mounts one."""
    mounted = (volume["secret"]["secretName"] for volume in pod.get("volumes", ()) if volume["name"] == "notify")
    if (name := next(mounted, None)) is None:
        return []
    secret, file = await sandbox.api.get(SECRETS, name) or {}, sandbox.directory / "notify-urls"
    file.write_bytes(base64.b64decode((secret.get("data") or {}).get("urls", "")))
    return [f"--notify-file={file}"]


async def _start(sandbox: Sandbox, pod: Json) -> None:
    container = pod["containers"][0]
    flags = [word for word in container.get("args", ()) if word.startswith(_PASSED_ON)]
    variables = {each["name"]: each.get("value") for each in container.get("env", ())}
    flags += [f"--cluster-name={name}"] if (name := variables.get("GPUMEND_CLUSTER_NAME")) else []
    sandbox.plane.write_kubeconfig(sandbox.operator_kubeconfig, await sandbox.token(pod["serviceAccountName"]))
    sandbox.spawn_operator("operator", *flags, *await _notify_flags(sandbox, pod))


async def follow(sandbox: Sandbox) -> None:
    """Restarts the operator when its pod template changes, and stops it while it has no replicas or no Deployment."""
    deployments: dict[str, Json | None] = {}
    running: Json | None = None
    async with aclosing(sandbox.api.changes(DEPLOYMENTS.within(NAMESPACE), labels=_OURS)) as changes:
        async for batch in changes:
            is_first = not deployments
            deployments |= batch
            specs = (each["spec"] for each in deployments.values() if each)
            wanted = next((spec["template"] for spec in specs if spec["replicas"]), None)
            if wanted != running and not is_first:
                sandbox.plane.processes["operator"].kill()
                if wanted:
                    await _start(sandbox, wanted["spec"])
            running = wanted
