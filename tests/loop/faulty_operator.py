"""The real operator with one accident built in. Usage: ACCIDENT operator [flags]."""

import os
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import gpumend.controller.main  # noqa: F401 - loaded once, so that each new life starts at once
from gpumend.cli.main import main
from gpumend.kube.client import Api, ApiError
from gpumend.plan.budget import BudgetUsage

accident = sys.argv.pop(1)
real_request = Api.request


writes, refused = Counter(), {}


def refuse_nth_write(method, path, body):
    """On the node that ends in -nK, write number K and every later one to the same place, while a file names it."""
    node = re.search(r"t\d+-\d+-n(\d+)", f"{path} {(body or {}).get('metadata', {}).get('name', '')}")
    if method == "GET" or "/events" in path or "reviews" in path or not node:
        return
    try:
        if node[0] not in Path(accident.partition("=")[2]).read_text().split():
            return
    except FileNotFoundError:
        return
    name = node[0]
    if writes[name] == int(node[1]):
        refused.setdefault(name, (method, path))
        print("refusing", name, method, path, flush=True)
    writes[name] += 1
    if refused.get(name) == (method, path):
        raise ApiError(403, "refused by the test")


def refuse_listed(method, path, body):
    """The writes for one node to one place, both of which a file names. Each is noted in a file beside it."""
    switch = Path(accident.partition("=")[2])
    node, _, place = switch.read_text().partition(" ") if method != "GET" else ("", "", "")
    plural, _, subresource = place.partition("/")
    if not node or f"/{plural}" not in path or path.endswith("/status") != bool(subresource):
        return
    name = path.partition(f"/{plural}")[2].strip("/").removesuffix("/status") or body["metadata"]["name"]
    if node in (name, name.rpartition("-")[0]) and method != "DELETE":
        with switch.with_suffix(".log").open("a") as log:
            print(os.getpid(), time.time(), file=log)
        raise ApiError(403, "refused by the test")


async def request(self, method, path, body=None, **options):
    if accident.startswith("refuse-nth-write="):
        refuse_nth_write(method, path, body)
    if accident.startswith("refuse-listed="):
        refuse_listed(method, path, body)
    order = ((body or {}).get("spec") or {}).get("order") or {}
    if accident == "freeze-before-order" and order.get("action") == "ResetGPU":
        os.kill(os.getpid(), signal.SIGSTOP)
    answer = await real_request(self, method, path, body, **options)
    if accident == "die-after-each-write" and method != "GET" and not re.search("/leases|/events|reviews$", path):
        print("died after", method, path, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return answer


Api.request = request
if accident == "ignore-budget":
    BudgetUsage.refuse_repair = lambda *_, **__: None
while accident == "die-after-each-write":
    parent = os.getpid()
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        from gpumend.sandbox.processes import die_with_parent

        die_with_parent()
        assert os.getppid() == parent
        break
main()
