"""The network of the model, and the Job controller and the program of a network test."""

from gpumend.api import keys
from gpumend.kube.resources import JOBS
from tests.plan.api_server import NAMESPACE
from tests.plan.dra import DraNodes
from tests.plan.machines import GPUS, Pod, node_of_job

NETWORK_TEST = {"networkTest": {"job": {"template": {"spec": {"containers": [{"name": "test", "image": "test"}]}}}}}
USUAL = 100


def is_test_pod(pod):
    return keys.NETWORK_TEST in pod.labels


class Network(DraNodes):
    def __init__(self, nodes):
        super().__init__(nodes)
        self.speeds = {}
        """By node, if it is not the usual one. At 0 the program fails, and with None it hangs."""
        self.cannot_pull = set()
        self.on_test_pod = lambda *_: None
        self._started = set()

    def move(self, name):
        super().move(name)
        self._run_test_pods(name)

    def test_jobs(self):
        return self.listed(JOBS, labels=keys.NETWORK_TEST)

    def _run_test_pods(self, name):
        box, jobs = self.boxes[name], {job["metadata"]["name"]: job for job in self.test_jobs()}
        box.pods = [pod for pod in box.pods if not is_test_pod(pod) or pod.name in jobs]
        for job in (job for job in jobs.values() if node_of_job(job) == name):
            pod = next((pod for pod in box.pods if pod.name == job["metadata"]["name"]), None)
            if pod is None and job["metadata"]["uid"] not in self._started:
                self._start(name, job)
            elif pod is None and "status" not in job:
                failed = {"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}
                self.patch(JOBS, job["metadata"]["name"], {"status": {"conditions": [failed]}})
            elif pod and pod.patch["status"]["phase"] == "Running":
                self._end(pod)

    def _start(self, name, job):
        meta, pulls = job["metadata"], name not in self.cannot_pull
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": True}
        waiting = {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
        pod = Pod(meta["name"], GPUS[0], namespace=NAMESPACE, labels=job["spec"]["template"]["metadata"]["labels"])
        pod.patch = {"metadata": {"ownerReferences": [owner]}, "status": {"phase": "Running"} if pulls else waiting}
        self.on_test_pod(name)
        self._started.add(meta["uid"])
        self.boxes[name].pods.append(pod)

    def _end(self, pod):
        ranks = {
            name
            for name, box in self.boxes.items()
            for other in box.pods
            if other.name[:-1] == pod.name[:-1] and other.patch["status"]["phase"] != "Pending"
        }
        speeds = [self.speeds.get(name, USUAL) for name in ranks]
        if len(speeds) == 2 and None not in speeds:
            ended = {"exitCode": 0 if min(speeds) else 1, "message": f"{min(speeds) or 'no route'}"}
            phase = "Succeeded" if min(speeds) else "Failed"
            pod.patch["status"], pod.gpu = (
                {"phase": phase, "containerStatuses": [{"state": {"terminated": ended}}]},
                None,
            )
