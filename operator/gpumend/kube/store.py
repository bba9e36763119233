"""Decides which version of each object a cache holds."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Literal

from gpumend.api.base import Json
from gpumend.kube.informer import LIST_BEGINS, LIST_ENDS
from gpumend.kube.versions import older


def _version(body: Json | None) -> str | None:
    return body["metadata"]["resourceVersion"] if body else None


class Store:
    """Stands between a cache of one collection and its sources: watches, the answers to writes, and reads.

    Our writes outrun the watch, so an event that is older than what is held is dropped. A consistent read is believed
    whatever its version, since versions go back when etcd is restored.
    """

    def __init__(
        self, key: Literal["name", "uid"], changed: Callable[[str, Json | None], None], restored: Callable[[], None]
    ) -> None:
        """`changed` gets each object to hold, or None for one that went. `restored` hears when a version goes back."""
        self._key, self._changed, self._restored = key, changed, restored
        self.versions: dict[str, str] = {}
        self.listed = False
        self._unlisted: dict[str, str] = {}
        """The versions that were held when the listing began, of the objects that it has not brought yet."""

    def put(self, key: str, body: Json | None) -> None:
        """Takes an object unless a newer version is held, or None for one that is gone."""
        held, version = self.versions.get(key), _version(body)
        if not (held and version and (version == held or older(version, held))):
            self._set(key, body)

    def apply(self, event: Json) -> None:
        """Takes an event of an informer or of kopf. What a listing leaves out was deleted while nobody watched."""
        if event is LIST_BEGINS:
            self.listed, self._unlisted = False, dict(self.versions)
        elif event is LIST_ENDS:
            self._remove_unlisted(self._unlisted)
            self.listed, self._unlisted = True, {}
        else:
            body = event["object"]
            key, version = body["metadata"][self._key], body["metadata"]["resourceVersion"]
            if event["type"] is None:
                self._put_consistent(key, body, self._unlisted.pop(key, None))
            elif event["type"] != "DELETED":
                self.put(key, body)
            elif not older(version, self.versions.get(key, "")):  # Or a new object has the name by now.
                self.put(key, None)

    async def reread(self, key: str, read: Awaitable[Json | None]) -> None:
        """Takes a consistent read of one object."""
        before = self.versions.get(key)
        body = await read
        # An object that is still gone is no news. Storing that would queue its node, and skip a retry's back-off.
        if _version(body) != before:
            self._put_consistent(key, body, before)

    async def relist(self, keys: Iterable[str], pages: AsyncIterator[Json]) -> None:
        """Takes a consistent listing of the collection or of a part, of which `keys` are held."""
        unlisted = {key: self.versions[key] for key in keys}
        async for page in pages:
            for body in page.pop("items") or []:
                key = body["metadata"][self._key]
                self._put_consistent(key, body, unlisted.pop(key, None))
        self._remove_unlisted(unlisted)

    def _remove_unlisted(self, unlisted: dict[str, str]) -> None:
        for key, before in unlisted.items():
            self._put_consistent(key, None, before)

    def _put_consistent(self, key: str, body: Json | None, before: str | None) -> None:
        """Takes the result of a read that began while version `before` was held."""
        if self.versions.get(key) == before:
            self._set(key, body)
            if older(_version(body) or "", before or ""):
                self._restored()
        elif body:  # A write or an event has overtaken the read.
            self.put(key, body)

    def _set(self, key: str, body: Json | None) -> None:
        if version := _version(body):
            self.versions[key] = version
        else:
            self.versions.pop(key, None)
        self._changed(key, body)
