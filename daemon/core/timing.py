"""Every wait of the core, in milliseconds."""

from typing import Final

SETTLE_MS: Final = 12_000
"""Longer than Ray counts a task twice, or not at all."""
REFRESH_MS: Final = 3_000
"""Longer than the reports of different raylets lie apart."""
DIP_MS: Final = 1_500
"""Longer than Ray leaves out part of a queue."""
FREED_MS: Final = 2_000
"""Longer than room that was freed still shows as used."""
DECLINE_MS: Final = 30_000
"""A queue that stands still for this long, beside room on devices that may be split, does not fit there."""
WORKER_START_MS: Final = 660_000
"""The same beside any other room: longer than Ray lets a runtime environment install."""
STALL_MS: Final = 120_000
"""The same beside an empty node, which shows that no other node would help either."""
STALLED_MS: Final = 6 * 3_600_000
"""How long nothing more is bought for such a queue, unless it moves."""
NOTICE_MS: Final = 30_000
"""Longer than Ray takes to notice a dead node, and to ask for room for its work."""
PACE_MS: Final = 5_000
PACE_STEP_MS: Final = 500
"""Each node that joins raises the pace by a little. What that allows is planned no more often than this."""
HEARTBEAT_MS: Final = 60_000
"""The daemon decides at least this often, which shows readers that it lives."""
SILENT_MS: Final = HEARTBEAT_MS + 30_000
"""A daemon that has not decided for this long is stuck or gone."""
START_GRACE_MS: Final = 30_000
"""How long a raylet may take to show after a start command whose outcome we do not know."""
DRAIN_RETRY_MS: Final = 5_000
DRAIN_MS: Final = 60_000
"""Longer than Ray takes to answer a drain, and an idle raylet to exit after it."""
TERMINATE_RETRY_MS: Final = 30_000
TERMINATE_MS: Final = 600_000
"""A termination that has no outcome after this long is asked for again."""
CALL_MS: Final = 180_000
"""The deadline of one call to the cloud."""
ATTEMPT_MS: Final = 600_000
"""An attempt without an outcome is waited for this long, even past its nodes' deadline."""
COOL_DOWN_MS: Final = 120_000
"""How long a zone or a type without capacity is passed over."""
