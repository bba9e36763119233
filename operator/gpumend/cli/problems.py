"""The one line with which a command ends when it cannot be carried out."""

import difflib
import re
import shlex
from collections.abc import Iterable

from gpumend.kube.client import ApiError

_IN_NO_ROLE = {("patch", "nodes/status"), ("patch", "gpuhealths")}
_FORBIDDEN = re.compile(r'User "(.*)" cannot (\w+) resource "([^"]+)"')


class Problem(Exception):
    """Ends the command with one line."""


def explain_error(error: ApiError) -> str:
    message = " ".join(str(error).split())
    if error.status == 0:
        return f"{message}. Check --context and --kubeconfig."
    if error.status == 401:
        return "the cluster does not accept these credentials. Log in again, or check --context."
    if error.status == 404 and not error.details.get("name"):
        return "gpumend is not installed in this cluster: its CRDs are missing. Check --context, or install the chart."
    if error.status == 403 and (refused := _FORBIDDEN.search(message)):
        user, verb, resource = refused.groups()
        role = "viewer" if verb in ("get", "list") else "on-call"
        elsewhere = (verb, resource) in _IN_NO_ROLE or verb in ("impersonate", "update")
        hint = "" if elsewhere else f" The ClusterRole gpumend-{role} allows it."
        return f"{user} may not {verb} {resource}.{hint}"
    return message.rpartition("denied request: ")[2]


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence to append, if one of the known names is close to this one."""
    near = difflib.get_close_matches(name, sorted(known), 1)
    return f" Did you mean {shlex.quote(prefix + near[0])}?" if near else ""


def no_such_node(name: str, known: Iterable[str]) -> Problem:
    return Problem(f"there is no GPU node {name}.{did_you_mean(name, known)}")
