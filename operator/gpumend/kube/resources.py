"""Where each kind of object lives on the API server."""

from dataclasses import dataclass
from urllib.parse import quote

from gpumend.api.keys import API_VERSION


@dataclass(frozen=True)
class Collection:
    api_version: str
    plural: str
    namespace: str | None = None

    def within(self, namespace: str) -> "Collection":
        return Collection(self.api_version, self.plural, namespace)

    def path(self, name: str = "", subresource: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = ("namespaces", self.namespace) if self.namespace else ()
        parts = (quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part)
        return "/".join((root, self.api_version, *parts))


HEALTHS = Collection(API_VERSION, "gpuhealths")
INCIDENTS = Collection(API_VERSION, "gpujobincidents")
MAINTENANCES = Collection(API_VERSION, "gpumaintenances")
POLICIES = Collection(API_VERSION, "gpuremediationpolicies")
REMEDIATIONS = Collection(API_VERSION, "gpuremediations")

CONFIG_MAPS = Collection("v1", "configmaps")
CRDS = Collection("apiextensions.k8s.io/v1", "customresourcedefinitions")
DAEMON_SETS = Collection("apps/v1", "daemonsets")
DEPLOYMENTS = Collection("apps/v1", "deployments")
DISRUPTION_BUDGETS = Collection("policy/v1", "poddisruptionbudgets")
EVENTS = Collection("v1", "events")
JOBS = Collection("batch/v1", "jobs")
LEASES = Collection("coordination.k8s.io/v1", "leases")
NAMESPACES = Collection("v1", "namespaces")
NODES = Collection("v1", "nodes")
PERSISTENT_VOLUMES = Collection("v1", "persistentvolumes")
PODS = Collection("v1", "pods")
SERVICE_ACCOUNTS = Collection("v1", "serviceaccounts")
SELF_ACCESS_REVIEWS = Collection("authorization.k8s.io/v1", "selfsubjectaccessreviews")
