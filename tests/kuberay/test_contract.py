import pytest

from tests.kuberay.manifests import group
from tests.providers.contract import ProviderContract


class TestKubeRay(ProviderContract):
    @pytest.fixture(params=[True, False], ids=["in_tree", "random_deletion"])
    def connect(self, kube, request):
        self.kube = kube
        kube.apply(group(maxReplicas=3), enableInTreeAutoscaling=request.param)
        yield kube.provider
        kube.settle()
        assert kube.picked == []

    async def bring_up(self, provider, node, instance):
        self.kube.settle()
