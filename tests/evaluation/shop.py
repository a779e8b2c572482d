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


def two_shops(*, related=True, seed=0):
    """A thin shop and a large one that share no ID, and a catalogue that words titles in two ways.

    Users choose within one of 20 genres of five items. Unrelated, the large shop has other genres.
    """
    rng, frames = np.random.default_rng(seed), []
    for domain, users, each in [("small", 100, 3), ("large", 500, 5)]:
        user = np.repeat(np.arange(users), each)
        item = 5 * rng.integers(20, size=users)[user] + rng.integers(5, size=len(user))
        item = item if related or domain == "small" else rng.permutation(100)[item]
        frames.append(pd.DataFrame({"user": user, "item": item, "domain": domain}))
    words = ["".join("bcdfghjklm"[int(digit)] + "a" for digit in f"{x:03}") for x in range(100)]
    catalogue = pd.DataFrame(
        {"item": [*range(100)] * 2, "domain": np.repeat(["small", "large"], 100)}
    )
    titles = [f"The {word} mug" for word in words] + [f"MUG, {word.upper()}" for word in words]
    return pd.concat(frames, ignore_index=True), catalogue.assign(title=titles)
