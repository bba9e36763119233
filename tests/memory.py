"""Measures a function's memory apart from the test process's other threads, such as the sandbox's."""

import multiprocessing
import tracemalloc


def peak_bytes(function):
    """The most that Python had allocated while the function ran. It runs in a fork, so its effects are lost."""
    forks = multiprocessing.get_context("fork")
    receiver, sender = forks.Pipe(duplex=False)

    def measure():
        tracemalloc.start()
        function()
        sender.send(tracemalloc.get_traced_memory()[1])

    child = forks.Process(target=measure)
    child.start()
    child.join()
    assert child.exitcode == 0
    return receiver.recv()
