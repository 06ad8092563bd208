"""Cluster file in, typed description out."""

from tidegate.daemon.config.files import load, read
from tidegate.daemon.config.model import Config

__all__ = ["Config", "load", "read"]
