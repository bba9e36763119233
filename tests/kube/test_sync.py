"""kopf and the informers keep the cache true in the same way. They run in the test's process, behind the proxy."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest

from gpumend.api import keys
from gpumend.controller.cache import backlog, kopf_runner
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.cache.watching import FleetWatches
from gpumend.kube import transport
from gpumend.kube.client import Api
from gpumend.kube.login import Credentials
from gpumend.kube.resources import HEALTHS, NODES
from gpumend.sandbox.certificates import Authority
from tests.cluster import eventually, stays
from tests.kube.proxy import Proxy

KINDS = {HEALTHS: "GpuHealth", NODES: "Node"}


@pytest.fixture
def cache(cluster, tmp_path, caplog):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def renew_ca():
        Authority(tmp_path).issue("server", "proxy", addresses=["127.0.0.1"])
        tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")

    renew_ca()
    proxy, token = Proxy(cluster.plane), cluster.wait(cluster.sandbox.token("gpumend-operator"))
    cluster.wait(proxy.start(tls))
    api = Api(lambda: Credentials(proxy.url, f"Bearer {token}", str(tmp_path / "ca.crt")))
    fleet = Fleet("gpumend", lambda *_: None)
    watches = FleetWatches(api, fleet)
    task = cluster.call(asyncio.create_task, watches.run(lambda: None))

    async def stop():
        task.cancel()
        await asyncio.wait([task])
        await api.close()
        await proxy.stop()
        return [each for each in asyncio.all_tasks() if "/kopf/" in repr(each)]

    eventually(watches.synced.is_set)
    yield SimpleNamespace(api=api, proxy=proxy, fleet=fleet, watches=watches, renew_ca=renew_ca)
    assert not cluster.wait(stop()), "no start of kopf leaves a task behind"
    assert task.cancelled() and "Traceback" not in caplog.text


@pytest.fixture
def create(cluster, pool):
    """Creates a Node and a GpuHealth of one name, which go with the pool."""
    names = []

    def create(**metadata):
        names.append(name := f"{pool.name}-{len(names)}")
        for collection, kind in KINDS.items():
            body = {"apiVersion": collection.api_version, "kind": kind, "metadata": {"name": name, **metadata}}
            cluster.api.create(collection, body)
        return name

    yield create
    for name in names:
        for collection in KINDS:
            if cluster.api.get(collection, name):
                cluster.api.patch(collection, name, {"metadata": {"finalizers": None}})
                cluster.api.delete(collection, name)


def held(cache, name):
    return [name in cache.fleet.healths, name in cache.fleet.nodes]


def listings(cache, collection):
    requests = list(cache.proxy.requests)
    return sum(each.path == collection.path() and not each.query.keys() & {"watch", "continue"} for each in requests)


def deliver_an_event(cache, create):
    """A watch that has brought nothing counts as failed if it ends at once."""
    name = create()
    eventually(lambda: all(held(cache, name)))


def break_watches(cluster, cache, fault):
    """Returns once both watches have met the fault."""
    cache.proxy.watch_fault = dict.fromkeys(("gpuhealths", "nodes"), fault)
    cluster.call(cache.proxy.end_watches)
    eventually(lambda: len(cache.proxy.failed_paths) == 2)


@pytest.mark.parametrize("fault", ["expire", "error", 503])
def test_a_deletion_that_no_watch_saw_leaves_the_cache(cluster, cache, create, fault):
    gone, kept = create(), create()
    eventually(lambda: all(held(cache, gone) + held(cache, kept)))
    break_watches(cluster, cache, fault)
    eventually(lambda: all(listings(cache, collection) > 1 for collection in KINDS))
    for collection in KINDS:
        cluster.api.delete(collection, gone)
    eventually(lambda: not any(held(cache, gone)))
    cache.proxy.watch_fault.clear()
    eventually(cache.watches.synced.is_set)
    assert all(held(cache, kept))


def test_the_cache_is_whole_when_it_is_synced(cluster, cache, create, monkeypatch):
    monkeypatch.setattr(kopf_runner, "PAGE", 7)
    break_watches(cluster, cache, "stall")
    names = {create() for _ in range(30)}

    async def held_when_synced():
        cache.proxy.watch_fault.clear()
        cache.api.relist_all()
        await cache.watches.synced.wait()
        return cache.fleet.healths.keys() & cache.fleet.nodes.keys()

    assert cluster.wait(held_when_synced()) >= names


def test_routine_work_waits_for_the_events_that_kopf_has_in_hand(cluster, cache, create, monkeypatch):
    monkeypatch.setattr(backlog, "LONGEST_WAIT", 3600)
    monkeypatch.setattr(backlog, "POLL_SECONDS", 0)
    break_watches(cluster, cache, "stall")
    names = {create() for _ in range(30)}

    async def held_after_giving_way():
        cache.api.relist_all()
        while not names & cache.fleet.healths.keys():
            await asyncio.sleep(0)
        await cache.fleet.backlog.give_way()
        return set(cache.fleet.healths)

    assert cluster.wait(held_after_giving_way()) >= names


def test_a_watch_that_stalls_is_noticed_and_resumed(cluster, cache, create):
    deliver_an_event(cache, create)
    break_watches(cluster, cache, "stall")
    cache.proxy.watch_fault.clear()
    name = create()
    assert not any(held(cache, name))
    eventually(lambda: all(held(cache, name)), 25)
    assert [listings(cache, collection) for collection in KINDS] == [1, 1]


def test_a_throttled_watch_is_resumed_without_a_listing(cluster, cache, create):
    deliver_an_event(cache, create)
    break_watches(cluster, cache, 429)
    eventually(lambda: cache.proxy.failed >= 6)
    assert not cache.watches.synced.is_set()
    name = create()
    cache.proxy.watch_fault.clear()
    eventually(lambda: all(held(cache, name)) and cache.watches.synced.is_set())
    assert [listings(cache, collection) for collection in KINDS] == [1, 1]


def test_a_renewed_ca_is_used_by_every_watch(cluster, cache, create, monkeypatch):
    monkeypatch.setattr(transport, "LOGIN_LASTS_WHEN_UNREACHABLE", 0)

    def renew():
        cache.renew_ca()
        for request in cache.proxy.requests:
            if request.transport:
                request.transport.abort()

    cluster.call(renew)
    name = create()
    eventually(lambda: all(held(cache, name)) and cache.watches.synced.is_set())


def test_kopf_waits_for_a_crd_that_discovery_does_not_have_yet(cluster, cache, monkeypatch):
    monkeypatch.setattr(kopf_runner, "REQUEST_SECONDS", 1)
    cache.proxy.refuse = lambda request: 404 if request.path == f"/apis/{keys.API_VERSION}" else None
    cluster.call(cache.api.relist_all)
    eventually(lambda: cache.proxy.failed > 1)
    cache.proxy.refuse = lambda _: None
    eventually(cache.watches.synced.is_set)


def test_kopf_leaves_the_finalizer_of_another_kopf_operator(cache, create):
    name = create(finalizers=["kopf.zalando.org/KopfFinalizerMarker"])
    eventually(lambda: all(held(cache, name)))
    stays(lambda: {request.method for request in list(cache.proxy.requests)} == {"GET"}, 0.5)


def test_a_resync_finds_what_a_watch_lost_without_failing(cluster, cache, create):
    gone = create()
    eventually(lambda: all(held(cache, gone)))
    break_watches(cluster, cache, "stall")
    new = create()
    for collection in KINDS:
        cluster.api.delete(collection, gone)
    assert held(cache, gone) + held(cache, new) == [True, True, False, False]
    cluster.wait(cache.watches.resync())
    assert held(cache, gone) + held(cache, new) == [False, False, True, True]
