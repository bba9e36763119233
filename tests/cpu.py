"""The processor time of one call, without what earlier tests left in the process."""

import time
import timeit


def cpu_seconds(call):
    # timeit turns the garbage collector off. A full collection costs as much as the worker's whole heap.
    return timeit.timeit(call, timer=time.thread_time, number=1)
