"""The levels into which BayesCF cuts a continuous scale."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Final, Self

import numpy as np

from xdcf.arrays import Codes, Domains, Floats, Levels
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS, STAR_SPAN
from xdcf.models.storage.shapes import Sizes, shaped
from xdcf.models.training import Training

# The outer bins start this many standard deviations out, so each holds 1 rating in 200.
_REACH: Final = 2.6
_FEWEST_OUTSIDE: Final = 3  # ratings in an outer bin, where ratings are few


@dataclass(frozen=True)
class Bins:
    """By domain, in stars: where each level ends, and the mean of its ratings.

    Equal bins would put nearly all of a long-tailed scale into the first, whose centre is not its
    mean. These are equal on the normal curve, which is how the model sees them.
    """

    edges: Floats
    values: Floats

    @classmethod
    def even(cls, level_counts: Codes) -> Self:
        """Each scale's own levels. The last is repeated to the length of the longest scale."""
        places = np.arange(level_counts.max()) / (level_counts[:, None] - 1)
        values = (LOWEST_STARS + STAR_SPAN * np.minimum(places, 1)).astype(np.float32)
        middles = (values[:, 1:] + values[:, :-1]) / 2
        return cls(np.where(middles < HIGHEST_STARS, middles, np.float32(HIGHEST_STARS)), values)

    @classmethod
    def fit(cls, train: Training) -> Self | None:
        """None if no scale is continuous."""
        scales, rows, normal = train.index.scales, train.rows, NormalDist()
        continuous = [domain for domain, scale in enumerate(scales) if scale.step is None]
        bins = cls.even(train.index.level_counts)
        for domain in continuous:
            stars, count = rows.stars[rows.domain == domain], scales[domain].level_count
            if len(stars) <= 2 * _FEWEST_OUTSIDE:
                continue
            reach = min(_REACH, -normal.inv_cdf(_FEWEST_OUTSIDE / len(stars)))
            shares = [normal.cdf(z) for z in np.linspace(-reach, reach, count - 1)]
            edges = bins.edges[domain, : count - 1] = np.quantile(stars, shares).astype(np.float32)
            levels = edges.searchsorted(stars)
            sizes = np.bincount(levels, minlength=count)
            means = np.bincount(levels, stars, count) / np.maximum(sizes, 1)
            values = np.where(sizes > 0, means, np.append(edges, edges[-1]))
            bins.values[domain] = np.pad(values, (0, bins.values.shape[1] - count), "edge")
        return bins if continuous else None

    def levels(self, stars: Floats, domain: Domains) -> Levels:
        levels = np.zeros(len(stars), np.uint8)
        for edges in self.edges.T:
            levels += stars > edges[domain]
        return levels

    def shares(self, level_counts: Codes) -> Floats:
        """By domain and bin, its parts in the scale's two nearest levels, which keep its mean."""
        places = (self.values - LOWEST_STARS) / STAR_SPAN * (level_counts[:, None] - 1)
        distances = np.abs(places[..., None] - np.arange(self.values.shape[1]))
        return np.maximum(1 - distances, 0).round(6).astype(np.float32)

    def check_shapes(self, sizes: Sizes) -> None:
        shaped(self, edges=(sizes.domains, sizes.levels - 1), values=(sizes.domains, sizes.levels))
