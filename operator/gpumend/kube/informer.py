"""The list-and-watch loop, and the rule by which every watch recovers, kopf's included."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing

import aiohttp
from pydantic_core import from_json

from gpumend.api.base import Json
from gpumend.kube.transport import ApiError

log = logging.getLogger(__name__)

LIST_BEGINS: Json = {"type": "LIST_BEGINS"}
LIST_ENDS: Json = {"type": "LIST_ENDS"}
"""Between these two events, each object that exists comes in an event of type None, as it does in kopf."""
PROBE_SECONDS = 1
SHORTEST_WATCH = 0.5
SHORTEST_RESTORE = 20.0
LONGEST_BACKOFF = 8.0


def must_relist(status: int, failures: int, elapsed: float, seconds: float) -> bool:
    """Whether a watch that was to last `seconds`, and failed after `elapsed`, has to start from a new listing.

    While the server was gone etcd may have been restored, and a watch from a version in its future stays silent. So
    only a watch that was throttled, or a short one that was late once, goes on from its last version.
    """
    late_once = status == 0 and failures == 1 and seconds < elapsed < SHORTEST_RESTORE
    return not (status == 429 or late_once)


class WatchState:
    """Whether the watch of one collection works, and what follows when it does not."""

    def __init__(self, name: str, seconds: int, changed: Callable[[], None]) -> None:
        """A watch request lasts `seconds`. `changed` is called whenever `synced` changes."""
        self._name, self._seconds, self._changed = name, seconds, changed
        self.synced = False
        """Everything has been listed, and a watch has followed on from there."""
        self.must_list = True
        self._failures = 0
        """Since a watch last brought an event or ran its time."""
        self._requested = time.monotonic()
        self._empty = True
        self._response: aiohttp.ClientResponse | None = None

    def _set_synced(self, synced: bool) -> None:
        if synced != self.synced and not (synced and self.must_list):
            self.synced = synced
            self._changed()

    def relist(self) -> None:
        """Ends the watch, so that everything is listed again."""
        self.must_list = True
        self._set_synced(False)
        if self._response:
            self._response.close()

    def begin_request(self) -> int:
        """Returns how long the watch is to last. After repeated failures it is short, to prove itself soon."""
        self._requested, self._empty = time.monotonic(), True
        return PROBE_SECONDS if self._failures > 1 else self._seconds

    def opened(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        if self.must_list:
            response.close()
        self._set_synced(self._failures <= 1)

    def succeeded(self) -> None:
        """Notes that the watch has brought an event or has run its time."""
        if self._failures > 1:
            log.info("watch %s: works again", self._name)
        self._failures, self._empty = 0, False
        self._set_synced(True)

    def ended(self) -> None:
        """Notes that the server has ended the watch. Raises if that came too soon to be believed."""
        if self._empty and time.monotonic() - self._requested < SHORTEST_WATCH:
            raise ApiError(0, "the watch was closed at once")
        self.succeeded()

    async def back_off(self, error: ApiError) -> None:
        """Notes a failure, and waits until the next attempt is due."""
        if self.must_list:  # `relist` has cut the watch.
            return
        self._failures += 1
        self.must_list = must_relist(error.status, self._failures, time.monotonic() - self._requested, self._seconds)
        self._set_synced(False)
        expired = error.status == 410 and self._failures == 1
        log.log(logging.DEBUG if expired else logging.WARNING, "watch %s: %s", self._name, error)
        # Short watches are the operator's few, which must find a server that is back at once.
        longest = LONGEST_BACKOFF if error.status else min(self._seconds / 10, LONGEST_BACKOFF)
        await asyncio.sleep(min(0.1 * 2 ** min(self._failures, 10), longest))


async def read_events(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    """The events of one watch request. An ERROR event is raised as an ApiError."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for event in map(from_json, filter(bytes.strip, lines)):
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
            yield event


async def list_and_watch(
    pages: Callable[[], AsyncIterator[Json]],
    open_watch: Callable[[str, int], AbstractAsyncContextManager[aiohttp.ClientResponse]],
    state: WatchState,
) -> AsyncGenerator[Json, None]:
    """Yields a collection's listings and changes for ever. `open_watch` takes a version and a number of seconds."""
    version = ""
    while True:
        try:
            if state.must_list or not version:
                state.must_list, version = False, ""
                yield LIST_BEGINS
                async for page in pages():
                    for body in page.pop("items") or []:
                        yield {"type": None, "object": body}
                version = page["metadata"]["resourceVersion"]
                yield LIST_ENDS
            async with open_watch(version, state.begin_request()) as response:
                state.opened(response)
                async for event in read_events(response):
                    version = event["object"]["metadata"]["resourceVersion"]
                    state.succeeded()
                    if event["type"] != "BOOKMARK":
                        yield event
            state.ended()
        except ApiError as error:
            await state.back_off(error)


async def batches(events: AsyncGenerator[Json, None]) -> AsyncGenerator[dict[str, Json | None], None]:
    """Objects by UID, with None for one that went. A listing is one batch, and so is each change."""
    known: set[str] = set()
    batch: dict[str, Json | None] = {}
    async with aclosing(events):
        async for event in events:
            if event is LIST_BEGINS:
                batch = dict.fromkeys(known)
                continue
            if event is not LIST_ENDS:
                batch[event["object"]["metadata"]["uid"]] = None if event["type"] == "DELETED" else event["object"]
            if event["type"] is not None:
                for uid in batch:
                    (known.add if batch[uid] else known.discard)(uid)
                yield batch
                batch = {}
