import secrets

import pytest
import yaml
from msgspec.structs import replace

from tests.kuberay.apiserver import ApiServer
from tests.kuberay.manifests import DEPLOY, manifest
from tests.kuberay.operator import Operator
from tests.support.ray_cluster import wait_for
from tidegate.daemon.config.kuberay import describe
from tidegate.providers import create_provider
from tidegate.providers.base import Site
from tidegate.providers.kuberay.api import Api

RBAC_PATHS = {
    "ServiceAccount": "/api/v1/namespaces/{}/serviceaccounts",
    "Role": "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles",
    "RoleBinding": "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings",
}


class Kube(Operator):
    """A namespace of its own, in which tidegate has just the permissions that are shipped."""

    def __init__(self, server, folder):
        self.namespace, self.folder = f"test-{secrets.token_hex(4)}", folder
        super().__init__(server, self.namespace)
        server.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        for each in yaml.safe_load_all((DEPLOY / "rbac.yaml").read_text()):
            server.call("POST", RBAC_PATHS[each["kind"]].format(self.namespace), each)
        account = RBAC_PATHS["ServiceAccount"].format(self.namespace)
        self.token = server.call("POST", f"{account}/tidegate/token", {"spec": {}})["status"]["token"]
        self.kubeconfig = folder / "kubeconfig"
        server.write_kubeconfig(self.kubeconfig, self.namespace, self.token)
        wait_for(lambda: server.answers(self.pods_path, self.token))

    def apply(self, *groups, **options):
        """Make the RayCluster, and return a provider for it."""
        document = manifest(*groups, **options)
        self.server.call("POST", self.path.rpartition("/")[0], document)
        self.config = describe([document])
        return self.provider()

    def provider(self, **site):
        return create_provider(self.config.spec, Site(self.folder, "127.0.0.1:1", "127.0.0.1", **site))

    def limit_pods(self, most):
        """A real ResourceQuota. No controller runs, so its use is counted here, at each call."""
        path = f"/api/v1/namespaces/{self.namespace}/resourcequotas"
        hard = {"pods": str(most)}
        if not self.server.answers(f"{path}/pods"):
            self.server.call("POST", path, {"metadata": {"name": "pods"}, "spec": {"hard": hard}})
        status = {"hard": hard, "used": {"pods": str(len(self.pods()))}}
        self.server.call("PATCH", f"{path}/pods/status", {"status": status})

    def by_our_clock(self, snapshot):
        """The snapshot as it would be if the server's clock moved only with `ahead_s`."""

        def dated(pod):
            born = self.moment(self.created[pod.name])
            return replace(pod, metadata=replace(pod.metadata, creation_timestamp=born))

        pods = tuple(map(dated, snapshot.pods))
        return replace(snapshot, pods=pods, now_s=int(self.moment(self.ahead_s).timestamp()))


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def kube(server, tmp_path, monkeypatch):
    kube, real = Kube(server, tmp_path), Api.snapshot
    monkeypatch.setenv("KUBECONFIG", str(kube.kubeconfig))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(Api, "snapshot", lambda api: kube.by_our_clock(real(api)))
    return kube
