"""What each node's failed pods say of it: how many there are, and which of them its kubelet rejected."""

from collections import Counter
from collections.abc import Callable, Sequence

from gpumend.plan import rejected_pods
from gpumend.plan.rejected_pods import Admission

MOST_FAILED_PODS = 1000
"""On one node. Beyond that, its failed pods are not read."""


class FailedPods:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """`changed` gets the name of each node whose rejections call for another look."""
        self._changed = changed
        self.counts: Counter[str] = Counter()
        self.rejections: dict[str, list[Admission]] = {}
        self.known = False
        """They have been listed and judged. Until then, only records tell of rejected pods."""

    def rejects_pods(self, node: str) -> bool:
        return len(self.rejections.get(node, ())) >= rejected_pods.ENOUGH

    def rejections_on(self, node: str) -> Sequence[Admission] | None:
        return self.rejections.get(node, () if self.known else None)

    def put_rejections(self, node: str, rejections: list[Admission]) -> None:
        before, earlier = self.rejects_pods(node), self.rejections.pop(node, [])
        self.rejections.update({node: rejections} if rejections else {})
        if rejections != earlier and (before or self.rejects_pods(node)):
            self._changed(node)

    def selector(self, node: str) -> str:
        """The field selector for a node's pods. One that rejects pods can have any number of failed ones."""
        return f"spec.nodeName={node}" + (",status.phase!=Failed" if self.counts[node] > MOST_FAILED_PODS else "")
