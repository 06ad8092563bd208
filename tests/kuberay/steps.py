"""What the tests of the provider do again and again."""

from tests.providers.contract import attempt_for, live


async def launch(provider, count=1, group="small"):
    return await provider.launch(await attempt_for(provider, group, count))


async def running(kube, provider, count, group="small"):
    """Launch instances, and return them as they are listed once their pods run."""
    ids = {each.id for each in await launch(provider, count, group)}
    kube.settle()
    return [each for each in await live(provider) if each.id in ids]


async def listed(provider, instance):
    return next(each for each in await provider.instances() if each.id == instance.id)


def pods_of(instances):
    return {each.name for each in instances}


def to_delete(kube, group="small"):
    return set(kube.group(group).get("scaleStrategy", {}).get("workersToDelete", ()))
