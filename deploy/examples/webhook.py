"""Post a cluster's failures to a webhook, as {"text": ..., "event": ...}. Slack takes that as it is.

export TIDEGATE_SUBSCRIBER_URL=$(cat /var/lib/tidegate/subscriber.url) WEBHOOK_URL=https://...
python webhook.py CLUSTER_NAME
"""

import asyncio
import html
import os
import sys
from urllib.request import Request, urlopen

import msgspec
from tenacity import retry, stop_after_attempt, wait_exponential

from tidegate.events.errors import TidegateError
from tidegate.events.sentences import is_failure, sentence
from tidegate.events.subscribe import Gap, subscribe


@retry(stop=stop_after_attempt(5), wait=wait_exponential(multiplier=0.25), reraise=True)
def post(url: str, text: str, event: object) -> None:
    body = msgspec.json.encode({"text": html.escape(text, quote=False), "event": event})
    urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=10).close()


async def forward(nats_url: str, webhook_url: str, cluster: str) -> None:
    async with subscribe(nats_url, cluster) as events:
        print(f"Following {cluster}", flush=True)
        async for event in events:
            if isinstance(event, Gap):
                text = f"events were missed: number {event.found} came where {event.expected} was due"
            elif is_failure(event):
                text = sentence(event)
            else:
                continue
            try:
                await asyncio.to_thread(post, webhook_url, f"{cluster}: {text}", event)
            except OSError as error:
                print(f"Not posted ({error}): {text}", file=sys.stderr)


if __name__ == "__main__":
    urls = [os.environ.get(name, "") for name in ("TIDEGATE_SUBSCRIBER_URL", "WEBHOOK_URL")]
    if len(sys.argv) != 2 or not all(urls):
        sys.exit(__doc__)
    try:
        asyncio.run(forward(urls[0], urls[1], sys.argv[1]))
    except TidegateError as error:
        sys.exit(str(error))
