"""The requests that are made of Kubernetes. They block, and each makes one try."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from tidegate.events import FailureKind
from tidegate.providers.base import ProviderError
from tidegate.providers.kuberay.objects import Metadata, PodList, RayCluster, Snapshot

REQUEST_TIMEOUT_S: Final = 30
WATCH_S: Final = 25
"""The server ends a quiet watch before its silence could pass for a broken connection."""
OWN_NAMESPACE: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

RAY_CLUSTERS: Final = "/apis/ray.io/v1/namespaces/{namespace}/rayclusters"
RAY_CLUSTER: Final = RAY_CLUSTERS + "/{name}"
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


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Connection(NamedTuple):
    client: Any
    namespace: str


class Api:
    """One RayCluster. Without a namespace, it is looked for where `kubectl` would."""

    def __init__(self, name: str, namespace: str) -> None:
        self.name = name
        self._namespace = namespace

    def manifest(self) -> dict[str, Any]:
        with self._request("GET", RAY_CLUSTER) as response:
            return msgspec.json.decode(response.data, type=dict[str, Any])

    def snapshot(self) -> Snapshot:
        """The pods are read last, so one that the resource names and the list lacks is really gone."""
        with self._request("GET", RAY_CLUSTER) as response:
            cluster = msgspec.json.decode(response.data, type=RayCluster)
        workers = f"ray.io/cluster={self.name},ray.io/node-type=worker"
        with self._request("GET", PODS, labelSelector=workers) as response:
            pods = msgspec.json.decode(response.data, type=PodList)
            now = parsedate_to_datetime(response.headers["Date"])
        return Snapshot(cluster, pods.items, int(now.timestamp()))

    def patch(self, operations: list[dict[str, Any]]) -> None:
        with self._request("PATCH", RAY_CLUSTER, operations) as response:
            response.read()

    def next_version(self, seen: Metadata | None) -> Metadata | None:
        """Watch until more than its status differs from `seen`, or the watch ends. None if it is deleted.

        A watch that names no `resourceVersion` begins with the present state, so it needs no history.
        """
        query = {"watch": True, "fieldSelector": f"metadata.name={self.name}", "timeoutSeconds": WATCH_S}
        with self._request("GET", RAY_CLUSTERS, **query) as response, closing(response):
            for line in response:
                event = msgspec.json.decode(line, type=WatchEvent)
                if event.type == "DELETED":
                    return None
                if event.type in ("ADDED", "MODIFIED"):
                    now = msgspec.json.decode(event.object, type=RayCluster).metadata
                    if now != seen:
                        return now
        return seen

    @contextmanager
    def _request(self, method: str, path: str, body: Any = None, /, **query: object) -> Iterator[Any]:
        """Gives urllib3's response if it is a success. What goes wrong in reading it is classified too."""
        client, usual_namespace = _connect(os.environ.get("KUBECONFIG", ""))
        try:
            request = client.param_serialize(
                method,
                path,
                path_params={"namespace": self._namespace or usual_namespace, "name": self.name},
                query_params=list(query.items()),
                header_params={"Accept-Encoding": "gzip", "Content-Type": "application/json-patch+json"},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=REQUEST_TIMEOUT_S).response
            if response.status == 200:
                yield response
                return
            refusal = response.data
        except Exception as error:  # urllib3's, the client's own, a credential plug-in's, or msgspec's.
            raise unanswered(error) from error
        if response.status == 401:
            _connect.cache_clear()
        kind, code = REFUSALS.get(response.status, ("unknown", f"Http{response.status}"))
        raise ProviderError(kind, code, f"Kubernetes: {_message(refusal)}")


def unanswered(error: Exception) -> ProviderError:
    return ProviderError("unknown", type(error).__name__, f"Kubernetes: {error}")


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
