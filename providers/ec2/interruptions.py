"""Spot warnings, from the SQS queue that an EventBridge rule fills."""

import logging
import time
from datetime import datetime
from typing import Final, Literal

import msgspec
from msgspec import Struct

from tidegate.providers.base import ProviderError
from tidegate.providers.ec2.api import Aws

logger = logging.getLogger(__name__)

NOTICE_S: Final = 120
HIDDEN_S: Final = 10
"""How long a warning that was read stays out of sight."""
MAX_READS: Final = 100
PER_READ: Final = 10
WAIT_S: Final = 1
"""Without a wait, SQS asks only some of its servers."""


class _Detail(Struct, rename="kebab"):
    instance_id: str


class _Warning(Struct, rename="kebab"):
    detail_type: Literal["EC2 Spot Instance Interruption Warning"]
    time: datetime
    detail: _Detail


class InterruptionQueue:
    """A warning stays in the queue until its time is up.

    So a crash loses none, and neither does another cluster that reads the same queue.
    """

    def __init__(self, aws: Aws, url: str) -> None:
        self._aws = aws
        self._url = url
        self._trouble = ""

    async def warnings(self) -> dict[str, int]:
        """Seconds left, by instance."""
        left_s: dict[str, int] = {}
        try:
            for _ in range(MAX_READS):
                if not await self._receive(left_s):
                    break
        except ProviderError as error:
            if error.code != self._trouble:
                logger.warning("provider.interruption_queue cannot be read: %s", error)
            self._trouble = error.code
        return left_s

    async def _receive(self, left_s: dict[str, int]) -> bool:
        """Whether there was anything new."""
        reply = await self._aws.call(
            "receive_message",
            "sqs",
            QueueUrl=self._url,
            MaxNumberOfMessages=PER_READ,
            VisibilityTimeout=HIDDEN_S,
            WaitTimeSeconds=WAIT_S,
        )
        known, spent = len(left_s), []
        for number, message in enumerate(reply.get("Messages", [])):
            instance, seconds = _read(message["Body"])
            if seconds > 0:
                left_s[instance] = seconds
            else:
                spent.append({"Id": str(number), "ReceiptHandle": message["ReceiptHandle"]})
        if spent:
            await self._aws.call("delete_message_batch", "sqs", QueueUrl=self._url, Entries=spent)
        return bool(spent) or len(left_s) > known


def _read(body: str) -> tuple[str, int]:
    try:
        warning = msgspec.json.decode(body, type=_Warning)
    except msgspec.DecodeError:
        return "", 0
    return warning.detail.instance_id, min(NOTICE_S, int(warning.time.timestamp() + NOTICE_S - time.time()))
