"""Measures a function's memory apart from the test process's other threads, such as the sandbox's."""

import multiprocessing
import tracemalloc


def peak_bytes(function, warm_ups=0):
    """The most that Python had allocated while the function ran. It runs in a fork, so its effects are lost.

    Warm-up runs fill the interpreter's own bounded caches, whose growth depends on what the process did earlier.
    """
    forks = multiprocessing.get_context("fork")
    receiver, sender = forks.Pipe(duplex=False)

    def measure():
        tracemalloc.start()
        for _ in range(warm_ups):
            function()
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        function()
        sender.send(tracemalloc.get_traced_memory()[1] - before)

    child = forks.Process(target=measure)
    child.start()
    child.join()
    assert child.exitcode == 0
    return receiver.recv()
