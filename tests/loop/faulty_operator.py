"""The real operator with one accident built in. Usage: ACCIDENT operator [flags]."""

import os
import signal
import sys

import gpumend.controller.main  # noqa: F401 - loaded once, so that each new life starts at once
from gpumend.cli.main import main
from gpumend.kube.client import Api
from gpumend.plan.budget import Room

accident = sys.argv.pop(1)
real_request = Api.request


async def request(self, method, path, body=None, **options):
    order = ((body or {}).get("spec") or {}).get("order") or {}
    if accident == "freeze-before-order" and order.get("action") == "ResetGPU":
        os.kill(os.getpid(), signal.SIGSTOP)
    answer = await real_request(self, method, path, body, **options)
    if accident == "die-after-each-write" and method != "GET" and "/leases" not in path and "/events" not in path:
        print("died after", method, path, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return answer


Api.request = request
if accident == "ignore-budget":
    Room.refuse_repair = lambda *_, **__: None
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
