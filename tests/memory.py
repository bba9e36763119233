"""Measures a function's memory apart from the test process's other threads, such as the sandbox's."""

import gc
import multiprocessing
import sys
import tracemalloc


def in_fork(function):
    """The function's result. Its other effects are lost."""
    forks = multiprocessing.get_context("fork")
    receiver, sender = forks.Pipe(duplex=False)
    child = forks.Process(target=lambda: sender.send(function()))
    child.start()
    child.join()
    assert child.exitcode == 0
    return receiver.recv()


def peak_bytes(function):
    """The most that Python had allocated while the function ran."""

    def measure():
        tracemalloc.start()
        function()
        return tracemalloc.get_traced_memory()[1]

    return in_fork(measure)


def start_tracing():
    gc.freeze()  # Keeps each collection short.
    tracemalloc.start()


def held_bytes():
    """What has been allocated since tracing began and is still in use, without the interpreter's own caches."""
    gc.collect()
    sys._clear_type_cache()
    return tracemalloc.get_traced_memory()[0]
