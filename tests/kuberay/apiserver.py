"""A real kube-apiserver and etcd on loopback. They have no controllers, scheduler or nodes."""

import json
import secrets
import socket
import subprocess
from pathlib import Path

import pytest
import trustme
import urllib3

from tests.support.ray_cluster import wait_for

PROGRAMS = Path(__file__).parents[2] / ".tools/kubernetes/bin"
START_TIMEOUT_S = 180
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _with_properties(**properties):
    return ANYTHING | {"properties": properties}


# Of KubeRay's schema, only the defaults and types of what is scaled.
WORKER_GROUP = _with_properties(
    replicas={"type": "integer", "default": 0},
    minReplicas={"type": "integer", "default": 0},
    maxReplicas={"type": "integer", "default": 2**31 - 1},
    numOfHosts={"type": "integer", "default": 1},
    scaleStrategy={
        "type": "object",
        "properties": {"workersToDelete": {"type": "array", "items": {"type": "string"}}},
    },
)
SCHEMA = _with_properties(spec=_with_properties(workerGroupSpecs={"type": "array", "items": WORKER_GROUP}))
RAY_CLUSTERS = {
    "metadata": {"name": "rayclusters.ray.io"},
    "spec": {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"plural": "rayclusters", "kind": "RayCluster"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": SCHEMA},
            }
        ],
    },
}


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class ApiServer:
    def __init__(self, folder):
        if not (PROGRAMS / "kube-apiserver").exists():
            pytest.skip("needs kube-apiserver and etcd, which tests/setup.sh installs if micromamba is there")
        self._reserved = []
        self.folder, self.port, self._token = folder, self._reserve_port(), secrets.token_hex(16)
        self.url, self.etcd_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{self._reserve_port()}"
        authority = trustme.CA()
        own = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        own.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        own.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._pool = urllib3.PoolManager(
            ca_certs=str(folder / "ca.pem"), retries=False, timeout=30, maxsize=4
        )
        self._processes = {}

    def __enter__(self):
        peer = f"http://127.0.0.1:{self._reserve_port()}"
        try:
            self._run(
                "etcd",
                f"--listen-client-urls={self.etcd_url} --advertise-client-urls={self.etcd_url}",
                f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer} --unsafe-no-fsync",
            )
            self.start()
            self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", RAY_CLUSTERS)
            wait_for(lambda: self.answers("/apis/ray.io/v1/rayclusters"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)
        for held in self._reserved:
            held.close()

    def start(self):
        process = self._run(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url} --bind-address=127.0.0.1 --secure-port={self.port}",
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24 --tls-cert-file=cert.pem --tls-private-key-file=key.pem",
            f"--service-account-issuer={self.url} --service-account-key-file=key.pem",
            "--service-account-signing-key-file=key.pem --token-auth-file=tokens.csv",
            "--authorization-mode=RBAC --disable-admission-plugins=ServiceAccount",
        )
        wait_for(lambda: process.poll() is not None or self.answers("/readyz"), START_TIMEOUT_S)
        assert process.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-4000:]

    def kill(self, name="kube-apiserver"):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def call(self, method, path, body=None, token=None):
        """As the administrator. A PATCH is a merge patch, or a JSON patch if it is a list."""
        patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {
            "Authorization": f"Bearer {token or self._token}",
            "Content-Type": f"application/{patch if method == 'PATCH' else 'json'}",
        }
        data = None if body is None else json.dumps(body)
        response = self._pool.request(method, self.url + path, body=data, headers=headers)
        answer = response.json() if response.data.startswith(b"{") else {"message": response.data.decode()}
        if response.status >= 300:
            raise Refused(response.status, answer["message"])
        return answer

    def answers(self, path, token=None):
        try:
            return bool(self.call("GET", path, token=token))
        except (Refused, urllib3.exceptions.HTTPError):
            return False

    def compact(self):
        """Drop etcd's history, which is what expires watches and old resource versions."""
        revision = self.call("GET", "/api/v1/namespaces")["metadata"]["resourceVersion"]
        command = [PROGRAMS / "etcdctl", f"--endpoints={self.etcd_url}", "compaction", revision]
        subprocess.run(command, check=True, capture_output=True)

    def write_kubeconfig(self, path, namespace, token):
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "ca.pem")}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))

    def _reserve_port(self):
        """Bound but not listening: the kernel gives it to no one else, yet our server can have it."""
        self._reserved.append(held := socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]

    def _run(self, name, *options):
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [PROGRAMS / name, *" ".join(options).split()]
            self._processes[name] = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        return self._processes[name]
