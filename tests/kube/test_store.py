"""Which version of an object a cache ends up with."""

import asyncio

from gpumend.kube.informer import LIST_BEGINS, LIST_ENDS
from gpumend.kube.store import Store


def body(name, version):
    return {"metadata": {"name": name, "resourceVersion": str(version)}}


class Cache:
    def __init__(self, **versions):
        self.held, self.restores = {}, []
        self.store = Store("name", self.held.__setitem__, lambda: self.restores.append(True))
        for name, version in versions.items():
            self.store.put(name, body(name, version))

    def event(self, kind, name, version):
        self.store.apply({"type": kind, "object": body(name, version)})


def test_events_that_a_write_has_outrun_are_dropped():
    cache = Cache(a=10)
    cache.event("MODIFIED", "a", 8)
    cache.event("DELETED", "a", 9)  # Of an earlier object with that name.
    assert (cache.held, cache.restores) == ({"a": body("a", 10)}, [])
    cache.event("DELETED", "a", 11)
    assert cache.held == {"a": None}


def test_a_listing_is_believed_whatever_its_versions():
    cache = Cache(a=5000, b=5001)
    cache.store.apply(LIST_BEGINS)
    cache.event(None, "a", 110)
    assert not cache.store.listed
    cache.store.apply(LIST_ENDS)
    cache.event("MODIFIED", "a", 120)
    assert (cache.held, cache.restores, cache.store.listed) == ({"a": body("a", 120), "b": None}, [True], True)


def test_a_listing_does_not_undo_the_writes_that_overtook_it():
    cache = Cache(a=10)
    cache.store.apply(LIST_BEGINS)
    cache.store.put("a", body("a", 12))
    cache.store.put("b", body("b", 13))
    cache.event(None, "a", 11)
    cache.store.apply(LIST_ENDS)
    assert (cache.held, cache.restores) == ({"a": body("a", 12), "b": body("b", 13)}, [])


def test_a_read_is_believed_and_touches_only_what_it_asked_for():
    async def pages():
        yield {"items": [body("b", 2)]}

    cache = Cache(a=5000, b=5001, c=5002, d=5003)
    asyncio.run(cache.store.reread("a", asyncio.sleep(0, body("a", 1))))
    asyncio.run(cache.store.relist(["b", "c"], pages()))
    assert cache.held == {"a": body("a", 1), "b": body("b", 2), "c": None, "d": body("d", 5003)}
    assert len(cache.restores) == 2
