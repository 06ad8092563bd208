"""The log on NATS JetStream."""

from tidegate.events.jetstream.link import Link, connect
from tidegate.events.jetstream.log import JetStreamLog
from tidegate.events.jetstream.stream import Extent, find_logs, stored_event

__all__ = ["Extent", "JetStreamLog", "Link", "connect", "find_logs", "stored_event"]
