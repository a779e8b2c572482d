"""Made-up trials, which are looked at every day."""

import numpy as np
import pandas as pd

from xdcf.live.results import look_at


def looks_of(seed, users, share, gain=0.0, days=30, rate=0.02, spread=1.0):
    """What `xdcf results` would find on each day.

    Users arrive over all the days, and then buy at very different rates, of ``rate`` a day on
    average. An order has several lines, and each user a level of prices, whose log has this
    ``spread``. In the trial they order more often, by ``gain``.
    """
    rng = np.random.default_rng(seed)
    arrival, is_trial = days * rng.random(users) ** 2, rng.random(users) < share
    rates = rng.gamma(0.3, rate / 0.3, users) * (1 + gain * is_trial)
    buyer = np.arange(users).repeat(rng.poisson(rates * (days - arrival)))
    times, lines = rng.uniform(arrival[buyer], days), rng.geometric(0.4, len(buyer))
    sales = pd.DataFrame({"user": buyer.repeat(lines), "timestamp": times.repeat(lines)})
    prices = rng.lognormal(3, spread, users)[sales.user] * rng.lognormal(0, 0.5, len(sales))
    sales = sales.assign(purchases=1, revenue=prices)
    exposures = pd.DataFrame({"timestamp": arrival, "is_trial": is_trial})
    return look_at(exposures, sales, np.arange(1, days + 1))


def first_verdict(looks):
    """The first day on which a measure is clear, and 1 for a win or -1 for a loss; or (0, 0)."""
    clear = looks[(looks.low > 0) | (looks.high < 0)]
    return (clear.time.iloc[0], np.sign(clear.gain.iloc[0])) if len(clear) else (0, 0)
