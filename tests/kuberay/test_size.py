"""The books at the largest size that is accepted, without a server."""

from datetime import UTC, datetime
from random import Random

import msgspec

from tests.kuberay.manifests import group, manifest
from tidegate.events import Attempt
from tidegate.providers.kuberay.books import Books, Wishes
from tidegate.providers.kuberay.ledger import ANNOTATION, MAX_PODS
from tidegate.providers.kuberay.objects import Pod, RayCluster, Snapshot

ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
"""Of the names that Kubernetes generates."""
BORN = {"creationTimestamp": datetime.fromtimestamp(0, UTC)}


def test_the_largest_ledger_leaves_room_for_other_annotations():
    random, document = Random(0), manifest(group(maxReplicas=MAX_PODS))
    document["metadata"] |= BORN

    def pod(number):
        suffix = "".join(ALPHABET[number // len(ALPHABET) ** place % len(ALPHABET)] for place in range(5))
        name = f"a-rather-long-name-of-a-cluster-small-worker-{suffix}"
        metadata = {"name": name, "labels": {"ray.io/group": "small"}, **BORN}
        return msgspec.convert({"metadata": metadata, "spec": {"containers": [{"name": "ray"}]}}, Pod)

    def round_with(wishes):
        books = Books(Snapshot(msgspec.convert(document, RayCluster), pods, 0), wishes, 300, str)
        changes = {each["path"].rpartition("/")[2]: each["value"] for each in books.patch()}
        document["metadata"]["annotations"] = changes["annotations"]
        document["spec"]["workerGroupSpecs"][0]["replicas"] = changes["replicas"]
        return books.instances, changes

    pods = tuple(map(pod, random.sample(range(len(ALPHABET) ** 5), MAX_PODS)))
    nodes = [f"k3f9x2-{number}" for number in range(MAX_PODS + 10)]
    attempts = [
        Attempt(id=f"{nodes[n]}-1", node_type="small", nodes=tuple(nodes[n : n + 10]))
        for n in range(0, len(nodes), 10)
    ]
    instances, changes = round_with(Wishes(attempts))
    assert len({each.name for each in instances}) == changes["replicas"] == MAX_PODS
    assert len(changes["annotations"][ANNOTATION]) < 2**18 / 3
    _, changes = round_with(Wishes(leaving=set(nodes)))
    assert (changes["replicas"], len(changes["scaleStrategy"]["workersToDelete"])) == (0, MAX_PODS)
