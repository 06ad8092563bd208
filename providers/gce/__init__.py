"""Google Compute Engine. Its client library is imported with the first call, not with this package."""

from tidegate.providers.gce.provider import Gce as create
from tidegate.providers.gce.request import is_spot

__all__ = ["create", "is_spot"]
