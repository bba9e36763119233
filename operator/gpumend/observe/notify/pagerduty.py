"""PagerDuty keeps an incident open until it is resolved, so it gets an alert for each subject, not a digest."""

import hashlib
from dataclasses import asdict
from urllib.parse import urlencode

from gpumend.observe.notify import digest
from gpumend.observe.notify.digest import Item
from gpumend.observe.text import inert

MOST_AT_ONCE = 40
"""The rest waits for the next round, so that a storm is not one request for each node at the same moment."""
LONGEST_KEY = 255


def is_pagerduty(url: str) -> bool:
    return url.lower().startswith("pagerduty://")


def dedup_key(cluster: str, subject: str) -> str:
    """The same from every replica of the operator, so that a new leader resolves what the last one raised."""
    key = f"gpumend/{cluster}/{subject}"
    # Apprise decodes the key twice, so two that differ in a percent escape would be one alert.
    as_it_is = len(key) <= LONGEST_KEY and inert(subject) == subject and "%" not in subject
    return key if as_it_is else hashlib.sha256(key.encode()).hexdigest()


def message(url: str, item: Item, cluster: str) -> dict[str, str]:
    """The message for deliver.py that triggers or resolves the item's alert."""
    options = {"dedup": dedup_key(cluster, item.subject), "action": "resolve" if item.resolved else "trigger"}
    return {"url": url + ("&" if "?" in url else "?") + urlencode(options), **asdict(digest.digest([item], cluster))}
