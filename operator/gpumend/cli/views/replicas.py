"""What planned work and Degraded faults mean for servers, which never finish and may have no spare replica."""

from collections.abc import Iterable, Iterator, Mapping

from gpumend.api.pods import PodFacts
from gpumend.cli.reads.disruption_budgets import Budgets, covering
from gpumend.observe.text import some
from gpumend.plan.maintenance.questions import is_server

NO_BUDGET = "NoDisruptionBudget"


def is_unprotected(pod: PodFacts, budgets: Budgets) -> bool:
    """Whether a pod is a working replica of a server, and none of these disruption budgets covers it."""
    return is_server(pod) and pod.ready and not covering(pod, budgets)


def warnings(pods: Iterable[PodFacts], budgets: Mapping[str, Budgets] | None, deadline: str | None) -> Iterator[str]:
    """For planned work that needs these pods gone. `budgets` are by namespace, and None if they cannot be read."""
    servers = [pod for pod in pods if is_server(pod)]
    if not servers:
        return
    if deadline is None:
        names = some(sorted({str(pod.workload) for pod in servers}))
        yield f"A server never finishes, so this would wait for ever for {names}. Set --deadline, such as 10m."
    if budgets is None:
        yield "Disruption budgets were not checked, because you may not list them."
    elif bare := {str(pod.workload) for pod in servers if is_unprotected(pod, budgets.get(pod.namespace, ()))}:
        yield (
            f"No disruption budget protects {some(sorted(bare))}. At a deadline, working replicas are evicted"
            " whether or not their replacements are ready. Add a PodDisruptionBudget."
        )
