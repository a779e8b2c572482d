"""Orders with a known structure."""

import numpy as np
import pandas as pd

START, DAY = 1_700_000_000, 86_400


def orders(users=120, each=12, *, domains=("books", "music"), related=True, seed=0):
    """Users buy from one of four genres of ten items, the same in every domain if ``related``."""
    rng = np.random.default_rng(seed)
    genre, frames = rng.integers(4, size=users), []
    for domain in domains:
        genre = genre if related else rng.integers(4, size=users)
        user = np.repeat(np.arange(users), each)
        item = 10 * genre[user] + rng.integers(10, size=len(user))
        item = np.where(rng.random(len(user)) < 0.1, rng.integers(40, size=len(user)), item)
        columns = {"user": [f"u{x}" for x in user], "item": [f"{domain[0]}{x}" for x in item]}
        times = START + DAY * rng.integers(100, size=len(user))
        frames.append(pd.DataFrame(columns | {"domain": domain, "timestamp": times}))
    return pd.concat(frames, ignore_index=True)


def pairs(events):
    frame = events if isinstance(events, pd.DataFrame) else events.to_pandas()
    return set(zip(frame.user, frame.item, strict=True))
