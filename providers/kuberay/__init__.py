"""Pods of a RayCluster's worker groups, made and deleted by the KubeRay operator at our request."""

import msgspec

from tidegate.providers.base import Provider, Site
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.provider import KubeRay, Settings
from tidegate.providers.spec import ClusterSpec


def create(spec: ClusterSpec, site: Site) -> Provider:
    settings = msgspec.convert(spec.provider, Settings)
    return KubeRay(Api(spec.name, settings.namespace), settings, site)
