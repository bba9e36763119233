"""etcd is really restored, under an operator, agents and kubelets that go on running."""

import shutil

from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, INCIDENTS, PODS
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import Cluster, Pool
from tests.jobs.training import Training

LOST_WRITES = 1000
"""More than the rest of the test makes, so the versions never catch up."""


def copy_etcd(cluster, source, target):
    with cluster.control_plane_down(etcd=True):
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target)


def test_an_approval_and_a_fault_are_acted_on_after_a_restore(tmp_path):
    with Cluster() as cluster:
        cluster.start_operator()
        jobs, nodes = Pool(cluster), Pool(cluster)
        jobs.policy(mode="Approve", timers={"jobRestart": "1s"})
        nodes.policy()
        job, node = Training(jobs, 2), nodes.node()
        job.hang(job.nodes[0])
        incident = job.incident("Approval")
        copy_etcd(cluster, cluster.plane.directory / "etcd", tmp_path / "backup")

        for number in range(LOST_WRITES):
            cluster.api.create(CONFIG_MAPS.within(nodes.namespace), {"metadata": {"name": f"lost-{number}"}})
        lost = {"metadata": {"annotations": {"written": "after the backup"}}}
        cluster.reconciled(node.name)  # Every watch works again.
        cluster.api.patch(INCIDENTS.within(jobs.namespace), incident.name, lost)
        for name, pod in job.pods.items():
            cluster.api.patch(HEALTHS, name, lost)
            cluster.api.patch(PODS.within(jobs.namespace), pod, lost)
        cluster.reconciled(node.name)
        copy_etcd(cluster, tmp_path / "backup", cluster.plane.directory / "etcd")

        assert cluster.gpumend("approve", "job/train", "-n", jobs.namespace, "--yes").returncode == 0
        nodes.strike(node, Symptom.XID_119, Cure.RESET)
        job.incident("Restarted", seconds=90)
        assert cluster.record(node.name, "Succeeded").status.reason == "Repaired"
        assert "Traceback" not in cluster.operator.log.read_text()
