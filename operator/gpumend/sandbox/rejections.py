"""Has a simulated kubelet reject GPU pods, as a real one does when its device plugin fails every allocation."""

from gpumend.kube.resources import PODS
from gpumend.plan.rejected_pods import ENOUGH
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox, until


async def reject_pods(sandbox: Sandbox, node: str, namespace: str) -> str | None:
    """Breaks the node's device plugin, and sends it pods. Returns the pod that was deleted to free a GPU, if any."""
    machine = sandbox.nodes[node].machine
    machine.rejects_pods = True
    tenants = [tenant for tenant in machine.tenants.values() if tenant.uid and tenant.gpus]
    in_the_way = tenants[0] if sum(len(tenant.gpus) for tenant in tenants) >= len(machine.gpus) else None
    if in_the_way:
        its_namespace, _, name = in_the_way.path.partition("/")
        where = PODS.within(its_namespace)
        await sandbox.api.delete(where, name, gracePeriodSeconds=0)

        async def left() -> bool:
            return in_the_way.uid not in machine.tenants

        await until(f"{in_the_way.path} to leave", left, 10)
    pod = {
        "metadata": {"generateName": f"{node}-"},
        "spec": manifests.pod_spec(1, nodeName=node, restartPolicy="Never"),
    }
    for _ in range(ENOUGH):
        await sandbox.api.create(PODS.within(namespace), pod)
    return in_the_way.path if in_the_way else None
