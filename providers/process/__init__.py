"""`provider: {type: process}`: each node is a real raylet on this machine."""

from tidegate.providers.process.provider import ProcessProvider as create

__all__ = ["create"]
