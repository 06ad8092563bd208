"""Amazon EC2. boto3 is imported with the first call, not with this package."""

from tidegate.providers.ec2.provider import Ec2 as create
from tidegate.providers.ec2.request import is_spot

__all__ = ["create", "is_spot"]
