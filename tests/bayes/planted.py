"""Ratings with a truth that is known."""

import numpy as np
import pandas as pd
from scipy.stats import norm

CUTS = np.array([-1.8, -0.9, 0.1, 1.2])


def ratings_of(rng, user, item, liking, cuts=CUTS, noise=1.0):
    """``truth`` is each pair's expected rating. Cuts and noise may vary by rating."""
    latents = rng.normal(liking, noise)
    truth = 1 + norm.sf(((cuts - liking[:, None]).T / noise).T).sum(axis=1)
    rating = 1 + (cuts < latents[:, None]).sum(axis=1)
    return pd.DataFrame({"user": user, "item": item, "rating": rating, "truth": truth})


def domain_of(rng, leniency, items, density, cuts=CUTS):
    """Biases only."""
    user, item = np.nonzero(rng.random((len(leniency), items)) < density)
    return ratings_of(rng, user, item, leniency[user] + rng.normal(0, 0.5, items)[item], cuts)


def log_loss(model, frame):
    chances = model.predict_proba(frame, unknown="ignore").to_numpy()
    return -np.log(chances[np.arange(len(frame)), model.levels.searchsorted(frame.rating)]).mean()
