"""Small shops, in each of which one thing decides what is bought."""

import numpy as np
import pandas as pd

DAY = 86_400
START = 1_700_000_000


def clubs(users=300, items=120, count=6, each=8, seed=0):
    """User ``u`` buys ``each`` items, nearly all with ``item % count == u % count``."""
    rng = np.random.default_rng(seed)
    odds = np.where(np.arange(users)[:, None] % count == np.arange(items) % count, 60, 1)
    item = np.argsort(rng.exponential(size=odds.shape) / odds, axis=1)[:, :each]
    return pd.DataFrame({"user": np.arange(users).repeat(each), "item": item.ravel()})


def dated(events, seed=0):
    """At random times over a hundred days."""
    seconds = np.random.default_rng(seed).integers(0, 100 * DAY, len(events))
    return events.assign(timestamp=START + seconds)


def in_own_club(lists, count=6):
    return (lists.item % count == lists.user % count).mean()
