"""Small data sets with a known structure."""

import numpy as np
import pandas as pd

WORDS = {1: "awful", 2: "poor", 3: "fine", 4: "good", 5: "superb"}


def simulate(users=60, items=40, density=0.4, *, seed=0, domains=None, levels=5, reviews=False):
    """Ratings from biases, two tastes and noise. Users are the same people in every domain."""
    rng = np.random.default_rng(seed)
    leniency, taste = rng.normal(0, 0.6, users), rng.normal(0, 0.7, (users, 2))
    frames = []
    for domain in domains or [None]:
        quality, trait = rng.normal(0, 0.6, items), rng.normal(0, 0.7, (items, 2))
        user, item = np.nonzero(rng.random((users, items)) < density)
        liking = leniency[user] + quality[item] + (taste[user] * trait[item]).sum(axis=1)
        liking += rng.normal(0.3, 0.4, len(user))
        frame = pd.DataFrame(
            {
                "user": [f"u{code}" for code in user],
                "item": [f"{(domain or 'i')[0]}{code}" for code in item],
                "rating": 1.0 + np.digitize(liking, np.linspace(-1.4, 1.4, levels - 1)),
            }
        )
        if domain is not None:
            frame["domain"] = domain
        if reviews:
            frame["review"] = [f"this one is {WORDS[min(int(r), 5)]} ." for r in frame.rating]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def split(frame, share=0.2, seed=0):
    held = np.random.default_rng(seed).random(len(frame)) < share
    return frame[~held], frame[held]


def rmse(predicted, observed):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(observed)) ** 2)))
