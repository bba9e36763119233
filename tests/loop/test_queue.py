"""Routine work leaves room for urgent work, and is never starved."""

import asyncio
import time

from gpumend.controller import queue
from gpumend.controller.cache import backlog
from gpumend.controller.queue import ROUTINE_AT_ONCE, Priority, WorkQueue


async def with_routine_backlog():
    """A queue with more routine names than may be out, and the names that its workers have taken and not finished."""
    work, taken = WorkQueue(), []

    async def worker():
        taken.append(await work.get())

    for index in range(3 * ROUTINE_AT_ONCE):
        work.add(f"routine-{index}", Priority.ROUTINE)
    workers = [asyncio.create_task(worker()) for _ in range(3 * ROUTINE_AT_ONCE)]
    return work, taken, workers


async def settled():
    for _ in range(50):
        await asyncio.sleep(0)


def test_a_routine_backlog_leaves_workers_free_for_cordons_and_repairs(monkeypatch):
    monkeypatch.setattr(queue, "SLOW_PASS", 3600)

    async def scenario():
        work, taken, _workers = await with_routine_backlog()
        await settled()
        assert len(taken) == ROUTINE_AT_ONCE
        work.add("repair", Priority.REPAIR)
        work.add("cordon", Priority.CORDON)
        await settled()
        assert taken[ROUTINE_AT_ONCE:] == ["cordon", "repair"]
        work.done(taken[0])
        await settled()
        assert taken[ROUTINE_AT_ONCE + 2 :] == [f"routine-{ROUTINE_AT_ONCE}"]

    asyncio.run(scenario())


def test_routine_passes_that_hang_hold_up_no_other_node(monkeypatch):
    monkeypatch.setattr(queue, "SLOW_PASS", 0.05)

    async def scenario():
        _, taken, workers = await with_routine_backlog()
        async with asyncio.timeout(60):
            await asyncio.gather(*workers)
        return taken

    assert asyncio.run(scenario()) == [f"routine-{index}" for index in range(3 * ROUTINE_AT_ONCE)]


def test_a_distant_timer_is_routine_and_a_near_one_is_not(monkeypatch):
    monkeypatch.setattr(queue, "DISTANT_TIMER", 0.02)

    async def scenario():
        work = WorkQueue()
        work.wake("distant", 0.02)
        work.wake("near", 0.01)
        taken = [await work.get(), await work.get()]
        return {name: work.is_routine(name) for name in taken}

    assert asyncio.run(scenario()) == {"near": False, "distant": True}


def test_work_gives_way_to_a_backlog_of_events_but_not_for_ever(monkeypatch):
    async def events_delivered_first(count):
        events, delivered = backlog.Backlog(), []

        async def deliver():
            for event in range(count):
                events.note_event()
                delivered.append(event)
                time.sleep(0.001)
                await asyncio.sleep(0)

        _watch = asyncio.create_task(deliver())  # noqa: RUF006
        await asyncio.sleep(0)
        await events.give_way()
        return len(delivered)

    assert asyncio.run(events_delivered_first(10**6)) < 10**6
    monkeypatch.setattr(backlog, "LONGEST_WAIT", 3600)
    assert asyncio.run(events_delivered_first(50)) == 50
