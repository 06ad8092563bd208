"""Amazon EC2. boto3 is imported with the first call, not with this package."""

from tidegate.providers.ec2.provider import Ec2 as create
from tidegate.providers.ec2.request import Settings, is_spot

__all__ = ["Settings", "create", "is_spot"]
