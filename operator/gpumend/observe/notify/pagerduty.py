"""PagerDuty keeps an incident open until it is resolved, so it gets an alert for each subject, not a digest."""

import hashlib
from dataclasses import asdict
from urllib.parse import urlencode

from gpumend.observe.notify import digest
from gpumend.observe.notify.digest import Item

MOST_AT_ONCE = 40
"""The rest waits for the next round, so that a storm is not one request for each node at the same moment."""
LONGEST_KEY = 255


def is_pagerduty(url: str) -> bool:
    return url.lower().startswith("pagerduty://")


def dedup_key(cluster: str, subject: str) -> str:
    """The same from every replica of the operator, so that a new leader resolves what the last one raised."""
    key = f"gpumend/{cluster}/{subject}"
    return key if len(key) <= LONGEST_KEY else hashlib.sha256(key.encode()).hexdigest()


def message(url: str, item: Item, cluster: str) -> dict[str, str]:
    """The message for deliver.py that triggers or resolves the item's alert."""
    options = {"dedup": dedup_key(cluster, item.subject), "action": "resolve" if item.resolved else "trigger"}
    return {"url": url + ("&" if "?" in url else "?") + urlencode(options), **asdict(digest.digest([item], cluster))}
