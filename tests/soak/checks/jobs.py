"""The promises about jobs and servers that stand still."""

from collections import defaultdict

from tests.soak.run import NEIGHBOURS, SERVING, TRAINING, version


def _incidents(run, stall):
    """Every version of each incident of the job that opened between this stall's start and the next one's, by UID."""
    later = [other.began for other in run.stalls if other.job == stall.job and other.began > stall.began]
    versions = defaultdict(list)
    for _, _, body in run.in_order("gpujobincidents"):
        if body["spec"]["workload"]["name"] == stall.job:
            versions[body["metadata"]["uid"]].append(body)
    end = min(later, default=float("inf"))
    return {uid: bodies for uid, bodies in versions.items() if stall.began < version(bodies[0]) <= end}


def _terminated(run, *namespaces):
    """The first version of each of the namespaces' pods that shows it terminating, by UID."""
    first = {}
    for _, _, pod in run.in_order("pods"):
        if pod["metadata"]["namespace"] in namespaces and "deletionTimestamp" in pod["metadata"]:
            first.setdefault(pod["metadata"]["uid"], pod)
    return first


def _only_idled_first(versions):
    """Whether it only reported the rank that stops seconds before the others, which the short timers can notice."""
    status = versions[-1].get("status", {})
    return "podUID" in status and (status["verdict"], status["phase"]) == ("Idle", "Ended") and "restart" not in status


def _restarts(run, stall):
    statuses = (body.get("status", {}) for bodies in _incidents(run, stall).values() for body in bodies)
    return {status["restart"]["startedAt"] for status in statuses if "restart" in status}


def a_hung_job_is_one_incident_that_names_its_rank(run):
    for stall in run.stalls:
        incidents = [versions for versions in _incidents(run, stall).values() if not _only_idled_first(versions)]
        if len(incidents) != 1:
            yield f"{stall.job} had {len(incidents)} incidents for one stall"
        elif stall.hung:
            named = [suspect["node"] for suspect in incidents[0][-1].get("status", {}).get("suspects", [])]
            if named != [stall.awaited]:
                yield f"{stall.job} waited for {stall.awaited}, and its incident names {named}"


def a_hung_job_is_restarted_once(run):
    terminated = _terminated(run, TRAINING, SERVING)
    for stall in (stall for stall in run.stalls if stall.hung):
        if (restarts := len(_restarts(run, stall))) != 1:
            yield f"{stall.job} was restarted {restarts} times for one {stall.kind}"
        if left := stall.pods - terminated.keys():
            yield f"{len(left)} of the pods of {stall.job} were left hung"


def a_job_that_works_or_idles_is_not_restarted(run):
    for stall in run.stalls:
        if not stall.hung and _restarts(run, stall):
            yield f"{stall.job} was restarted for its {stall.kind}"


def a_hung_job_takes_no_node_and_no_budget(run):
    """The nodes of the Jobs and of the server get no other fault."""
    nodes = {node for stall in run.stalls for node in stall.nodes}
    for plural, _, body in run.in_order("nodes", "gpuremediations"):
        if plural == "nodes" and body["metadata"]["name"] in nodes and body["spec"].get("unschedulable"):
            yield f"{body['metadata']['name']} was cordoned"
        elif body["spec"].get("nodeName") in nodes and "admittedAt" in body.get("status", {}):
            yield f"{body['spec']['nodeName']} took a repair slot"


def no_working_rank_is_evicted(run):
    for uid, pod in _terminated(run, TRAINING, SERVING).items():
        during = (stall for stall in run.stalls if stall.began < version(pod) <= stall.ended)
        if not any(stall.hung and uid in stall.pods for stall in during):
            yield f"{pod['metadata']['name']} was evicted from a job that had not hung"


def nothing_is_evicted_in_another_namespace(run):
    for pod in _terminated(run, NEIGHBOURS).values():
        yield f"{NEIGHBOURS}/{pod['metadata']['name']} was evicted"
