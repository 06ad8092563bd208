"""The three requests that are made of Kubernetes. They block, and each makes one try."""

import os
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

import msgspec

from tidegate.events import FailureKind
from tidegate.providers.base import ProviderError
from tidegate.providers.kuberay.objects import PodList, RayCluster, Snapshot

REQUEST_TIMEOUT_S: Final = 30
OWN_NAMESPACE: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

RAY_CLUSTER: Final = "/apis/ray.io/v1/namespaces/{namespace}/rayclusters/{name}"
PODS: Final = "/api/v1/namespaces/{namespace}/pods"

REFUSALS: Final[Mapping[int, tuple[FailureKind, str]]] = {
    400: ("bad_config", "BadRequest"),
    401: ("auth", "Unauthorized"),
    403: ("auth", "Forbidden"),
    404: ("bad_config", "NotFound"),
    409: ("throttled", "Conflict"),
    422: ("bad_config", "Invalid"),
    429: ("throttled", "TooManyRequests"),
}

T = TypeVar("T")


class Connection(NamedTuple):
    client: Any
    namespace: str


class Api:
    """One RayCluster. Without a namespace, it is looked for where `kubectl` would."""

    def __init__(self, name: str, namespace: str) -> None:
        self.name = name
        self._namespace = namespace

    def manifest(self) -> dict[str, Any]:
        return self._request("GET", RAY_CLUSTER, dict[str, Any])[0]

    def snapshot(self) -> Snapshot:
        """The pods are read last, so one that the resource names and the list lacks is really gone."""
        cluster, _ = self._request("GET", RAY_CLUSTER, RayCluster)
        workers = ("labelSelector", f"ray.io/cluster={self.name},ray.io/node-type=worker")
        pods, now_s = self._request("GET", PODS, PodList, query=[workers])
        return Snapshot(cluster, pods.items, now_s)

    def patch(self, operations: list[dict[str, Any]]) -> None:
        self._request("PATCH", RAY_CLUSTER, RayCluster, body=operations)

    def _request(
        self, method: str, path: str, answer: type[T], query: Sequence[tuple[str, str]] = (), body: Any = None
    ) -> tuple[T, int]:
        """The answer, and the server's time."""
        client, usual_namespace = _connect(os.environ.get("KUBECONFIG", ""))
        try:
            request = client.param_serialize(
                method,
                path,
                path_params={"namespace": self._namespace or usual_namespace, "name": self.name},
                query_params=list(query),
                header_params={"Accept-Encoding": "gzip", "Content-Type": "application/json-patch+json"},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=REQUEST_TIMEOUT_S)
            data = response.read()
            if response.status == 200:
                now = parsedate_to_datetime(response.headers["Date"])
                return msgspec.json.decode(data, type=answer), int(now.timestamp())
        except Exception as error:  # urllib3's, the client's own, a credential plug-in's, or msgspec's.
            raise ProviderError("unknown", type(error).__name__, f"Kubernetes: {error}") from error
        if response.status == 401:
            _connect.cache_clear()
        kind, code = REFUSALS.get(response.status, ("unknown", f"Http{response.status}"))
        raise ProviderError(kind, code, f"Kubernetes: {_message(data)}")


def _message(refusal: bytes) -> str:
    try:
        return str(msgspec.json.decode(refusal, type=dict[str, Any])["message"])
    except (msgspec.DecodeError, KeyError):
        return refusal.decode(errors="replace")


@cache
def _connect(kubeconfig: str) -> Connection:
    """Use $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    from kubernetes import client, config

    settings = client.Configuration(retries=False)
    try:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
            namespace = OWN_NAMESPACE.read_text().strip()
        else:
            file = kubeconfig or "~/.kube/config"
            config.load_kube_config(file, client_configuration=settings, persist_config=False)  # type: ignore[no-untyped-call]
            _, current = config.list_kube_config_contexts(file)  # type: ignore[no-untyped-call]
            namespace = current["context"].get("namespace", "default")
        return Connection(client.ApiClient(settings), namespace)
    except Exception as error:  # The loader lets the errors of YAML, of files and of plug-ins through.
        raise ProviderError("auth", "NoCredentials", f"no credentials for Kubernetes: {error}") from error
