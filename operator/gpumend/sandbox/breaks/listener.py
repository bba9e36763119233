"""The sandbox's end of `gpumend break`. It can reach only the sandbox's own simulated machines."""

import logging
from contextlib import aclosing

from pydantic import ValidationError

from gpumend.api.base import Json
from gpumend.kube.client import ApiError
from gpumend.observe.text import some
from gpumend.sandbox import notices
from gpumend.sandbox.breaks.choices import What
from gpumend.sandbox.breaks.effects import EFFECTS
from gpumend.sandbox.breaks.mending import mend
from gpumend.sandbox.breaks.request import (
    ANSWER_KEY,
    NAMESPACE,
    REQUEST_KEY,
    REQUESTS,
    Answer,
    BreakRequest,
    NodeAnswer,
)
from gpumend.sandbox.breaks.target import BreakRefused, Target
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.rejections import reject_pods
from gpumend.sandbox.tools import SandboxError

log = logging.getLogger(__name__)


async def _mend(target: Target) -> str:
    api, parts = target.sandbox.api, mend(target)
    if target.request.what in (None, What.NOTICE) and await notices.is_given(api, target.node):
        await notices.give(api, target.node, given=False)
        parts.append("what the cloud gave notice of")
    if not parts:
        raise BreakRefused(f"nothing{' of that kind' if target.request.what else ''} is broken.")
    return f"mended {some(parts)}."


async def _reject_pods(target: Target) -> str:
    if not target.machine.gpus:
        raise BreakRefused("it has no GPU.")
    if target.machine.dra:
        raise BreakRefused("DRA serves its GPUs, and a kubelet rejects pods only for a device plugin's.")
    deleted = await reject_pods(target.sandbox, target.node, NAMESPACE)
    freed = f" Pod {deleted} was deleted, to free a GPU for them." if deleted else ""
    return f"its kubelet rejects GPU pods until the device plugin restarts, and has been sent three.{freed}"


async def _carry_out(target: Target) -> str:
    what = target.request.what
    if target.node not in target.sandbox.nodes:
        raise BreakRefused("this sandbox does not simulate it.")
    if what is None or target.request.mend:
        return await _mend(target)
    if what is What.NOTICE:
        await notices.give(target.sandbox.api, target.node)
        return f"the Node has the condition {notices.CONDITION}, until --mend."
    if target.machine.reboot_begun():
        raise BreakRefused("it is rebooting. Try again in a moment.")
    if what is What.REJECTS_PODS:
        return await _reject_pods(target)
    return EFFECTS[what](target)


async def answer(sandbox: Sandbox, request: BreakRequest) -> Answer:
    """Carries out a request on each of its nodes."""
    answers = []
    for node in request.nodes:
        try:
            answers.append(NodeAnswer(node=node, done=True, message=await _carry_out(Target(sandbox, node, request))))
        except (BreakRefused, ApiError, SandboxError) as refusal:
            answers.append(NodeAnswer(node=node, done=False, message=str(refusal)))
    return Answer(nodes=answers)


async def _serve(sandbox: Sandbox, name: str) -> None:
    # The watch may be behind, and a request that its sender has given up on must not be carried out.
    data = (await sandbox.api.get(REQUESTS, name) or {}).get("data") or {}
    if _is_open(data):
        reply = await answer(sandbox, BreakRequest.model_validate_json(data[REQUEST_KEY]))
        await sandbox.api.patch(REQUESTS, name, {"data": {ANSWER_KEY: reply.model_dump_json(by_alias=True)}})


def _is_open(data: Json) -> bool:
    return REQUEST_KEY in data and ANSWER_KEY not in data


async def listen(sandbox: Sandbox) -> None:
    """Answers requests until it is cancelled. Their namespace must be there."""
    async with aclosing(sandbox.api.changes(REQUESTS)) as changes:
        async for batch in changes:
            for body in batch.values():
                if not (body and _is_open(body.get("data") or {})):
                    continue
                try:
                    await _serve(sandbox, body["metadata"]["name"])
                except (ApiError, ValidationError) as error:
                    log.error("a request to break a node was not answered: %s", error)
