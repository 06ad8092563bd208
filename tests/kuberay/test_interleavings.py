"""Our calls, the operator's rounds and pods' mishaps in a seeded random order."""

import os
from contextlib import suppress
from random import Random

import pytest

from tests.kuberay.manifests import group
from tests.kuberay.operator import name_of, ray_state, unhealthy
from tests.kuberay.steps import launch, pods_of, to_delete
from tests.providers.contract import live
from tidegate.providers.base import ProviderError

STEPS = 60
SEEDS = int(os.environ.get("KUBERAY_SEEDS", 4))
"""Four cover both modes of the operator, with one host to a replica and with two."""


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_running_pod_is_taken_unasked_and_none_is_left_behind(kube, seed):
    random, hosts = Random(seed), 1 + seed // 2 % 2
    kube.slow_deletion, kube.indexing = random.random() < 0.5, random.random() < 0.5
    spec = group(numOfHosts=hosts, maxReplicas=5, restart=random.choice(["Always", "Never"]))
    provider = kube.apply(spec, enableInTreeAutoscaling=bool(seed % 2))
    asked = set()

    def sound():
        return [p for p in kube.pods() if not unhealthy(p) and "deletionTimestamp" not in p["metadata"]]

    def some_pod(step, phase):
        if names := [name_of(pod) for pod in sound() if pod["status"]["phase"] == phase]:
            step(random.choice(sorted(names, key=list(kube.created).index)))

    async def terminate_one():
        if instances := await live(provider):
            one = random.choice(instances)
            unit = [each for each in instances if (each.group or each.id) == (one.group or one.id)]
            asked.update(pods_of(unit))
            await provider.terminate(unit)

    async def launch_some():
        with suppress(ProviderError):
            await launch(provider, hosts * random.randint(1, 2))

    def wait():
        kube.ahead_s += random.choice([2, 10, 100])

    steps = [launch_some, terminate_one, provider.instances, kube.reconcile, kube.reconcile, kube.reap, wait]
    steps += [lambda: some_pod(kube.start, "Pending")] * 3
    steps += [lambda: some_pod(random.choice([kube.evict, kube.delete]), "Running")]
    for _ in range(STEPS):
        step, named = random.choice(steps), to_delete(kube)
        if step in (launch_some, terminate_one, provider.instances):
            await step()
            at_work = {name_of(pod) for pod in sound() if "running" in ray_state(pod)}
            assert (to_delete(kube) - named) & at_work <= asked
        else:
            step()
        assert kube.picked == []

    for _ in range(3):
        kube.reap()
        kube.settle(start=False)
        kube.ahead_s += 100
        instances = await live(provider)
    kube.reap()
    assert pods_of(instances) == kube.names()
    assert len(instances) == kube.replicas("small") * hosts
