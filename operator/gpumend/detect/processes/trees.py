"""Which of a pod's processes are ranks, and which other processes belong to each."""

from collections.abc import Collection, Iterator, Mapping

from gpumend.detect.processes.readings import ProcessSample

Processes = Mapping[int, ProcessSample]


def ancestors(process: ProcessSample, processes: Processes) -> Iterator[ProcessSample]:
    """Its parent, and so on upwards, as far as they are among these processes."""
    for _ in processes:  # A reused pid could close a loop.
        if process.parent not in processes:
            return
        yield (process := processes[process.parent])


def _identity(process: ProcessSample) -> tuple[int | None, int | None] | None:
    return process.launch.identity if process.launch else None


def _on_gpus(processes: Processes) -> list[ProcessSample]:
    """The processes with a context on a GPU, but for a rank's helpers, which have its number."""

    def helps(process: ProcessSample) -> bool:
        same = (each for each in ancestors(process, processes) if _identity(each) == _identity(process))
        return _identity(process) is not None and any(each.gpus for each in same)

    return [process for process in processes.values() if process.gpus and not helps(process)]


def _numbered(processes: Processes, python: Collection[int], taken: list[ProcessSample]) -> list[ProcessSample]:
    """For each number that a launcher gave out and no GPU process has, the outermost Python process with it."""
    numbered = [process for process in processes.values() if _identity(process)]
    # A launcher may have a number of its own, such as its pod's, and gives its children others.
    launchers = {
        _identity(above)
        for process in numbered
        for above in ancestors(process, processes)
        if _identity(above) != _identity(process)
    }
    found = {}
    for process in sorted(numbered, key=lambda each: (each.pid not in python, each.started, each.pid), reverse=True):
        found[_identity(process)] = process
    others = launchers | set(map(_identity, taken))
    return [process for identity, process in found.items() if identity not in others]


def _unnumbered(processes: Processes, waiting: Collection[int]) -> list[ProcessSample]:
    """Where nothing has a GPU or a number: those that wait for other ranks, and their siblings."""
    parents = {processes[pid].parent for pid in waiting} & processes.keys()
    return [process for process in processes.values() if process.pid in waiting or process.parent in parents]


def rank_trees(
    processes: Processes, python: Collection[int], waiting: Collection[int]
) -> tuple[list[list[ProcessSample]], list[list[ProcessSample]]]:
    """The ranks, and the other trees that count. Each is a list of processes that begins with its main one.

    `python` are the processes whose stacks can be read, and `waiting` those that wait in a collective or a rendezvous.
    Other trees count only while no process has a GPU.
    """
    on_gpus = _on_gpus(processes)
    heads = [*on_gpus, *_numbered(processes, python, on_gpus)] or _unnumbered(processes, waiting)
    ranks = {head.pid: [head] for head in heads}
    others: dict[int, list[ProcessSample]] = {}
    for process in sorted(processes.values(), key=lambda each: (each.pid not in python, each.started, each.pid)):
        line = [process, *ancestors(process, processes)]
        head = next((each for each in line if each.pid in ranks), None)
        if head is None:
            others.setdefault(line[-1].pid, []).append(process)
        elif head is not process:
            ranks[head.pid].append(process)
    return list(ranks.values()), [] if on_gpus else list(others.values())
