"""Shrunk user and item offsets, which several models start from: alone, and with factors in MF."""

from dataclasses import dataclass, replace
from typing import Annotated, Final, Self

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, aligned_zeros, lookup, owners
from xdcf.data.index import Pairs
from xdcf.errors import SettingError
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Groups, Training
from xdcf.runtime import progress
from xdcf.storage.shapes import NOT_NEGATIVE, ByDomain, ByItem, ByUser, UserArrays

# Small data gets more epochs, up to about so many steps. Chosen on the benchmarks' data sets.
_STEPS: Final = 1_500_000
_FEWEST_EPOCHS: Final = 20
_MOST_EPOCHS: Final = 60


@dataclass(frozen=True)
class ShrunkOffsets(UserArrays):
    """stars ≈ the domain's mean + the user's offset + the item's offset."""

    domain: ByDomain[Floats]
    user: ByUser[Floats]
    item: ByItem[Floats]
    user_shrink: Annotated[float, NOT_NEGATIVE]
    item_shrink: Annotated[float, NOT_NEGATIVE]

    @classmethod
    def fit(
        cls, train: Training, threads: int, shrink: float | None = None, rounds: int = 10
    ) -> Self:
        """Each offset is the sum of its residuals over (its count + shrink), alternated.

        By default users and items each get the ratio of the noise's variance to their offsets'.
        """
        user, item = np.zeros(train.user_count, np.float32), np.zeros(train.item_count, np.float32)
        asked = -1.0 if shrink is None else shrink
        return cls(train.domain_means(), user, item, asked, asked).continued(train, threads, rounds)

    def continued(self, train: Training, threads: int, rounds: int) -> Self:
        """More rounds, from these offsets and with their shrinkage."""
        rows, means = train.rows, train.domain_means()
        values = rows.stars - (means[rows.domain] if len(means) > 1 else means)
        user, item = self.user.copy(), self.item.copy()
        ratings, shrinks = (rows.starts, rows.item, values), (self.user_shrink, self.item_shrink)
        used = _core.fit_offsets(*ratings, *shrinks, rounds, user, item, threads)
        return type(self)(means, user, item, *used)

    def take(self, users: Codes, items: Codes | None) -> Self:
        item = self.item if items is None else lookup(self.item, items)
        return replace(self, user=lookup(self.user, users), item=item)

    def refit(self, groups: Groups, stars: Floats) -> Self:
        """New offsets for these users, or items, given the other side's."""
        own, other = (self.user, self.item) if groups.of_users else (self.item, self.user)
        shrink = self.user_shrink if groups.of_users else self.item_shrink
        residuals = stars - self.domain[groups.domain] - other[groups.other]
        own = own.copy()
        totals = np.bincount(owners(groups.starts), residuals, len(groups.codes))
        own[groups.codes] = totals / (np.diff(groups.starts) + shrink)
        return replace(self, user=own) if groups.of_users else replace(self, item=own)

    def score(self, pairs: Pairs) -> Floats:
        users, items = lookup(self.user, pairs.user), lookup(self.item, pairs.item)
        return self.domain[pairs.domain] + users + items


@dataclass(frozen=True, eq=False)
class LearnedBiases(UserArrays, Predictor):
    offsets: ShrunkOffsets

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self.offsets.score(pairs)


@dataclass(kw_only=True, eq=False, repr=False)
class Biases(RatingModel[LearnedBiases]):
    """r̂ = the domain's mean + a user offset + an item offset (Koren, 2008).

    Settings:
        shrink: Each offset is the sum of its residuals over (its count + ``shrink``). By default
            it follows the data.
    """

    shrink: float | None = setting(None, search=(0.5, 50))

    def _fit(self, train: Training) -> LearnedBiases:
        return LearnedBiases(ShrunkOffsets.fit(train, self._threads, self.shrink))


@dataclass(frozen=True, eq=False)
class LearnedMF(UserArrays, Predictor):
    offsets: ShrunkOffsets
    users: Annotated[Floats, "users", "factors"]
    items: Annotated[Floats, "items", "factors"]
    losses: Annotated[Floats, "epochs"]  # mean squared errors, in stars

    def score(self, pairs: Pairs, threads: int) -> Floats:
        products = _core.row_products(self.users, self.items, pairs.user, pairs.item, threads)
        return self.offsets.score(pairs) + products


@dataclass(kw_only=True, eq=False, repr=False)
class MF(RatingModel[LearnedMF]):
    """r̂ = the domain's mean + b_u + b_i + p_u·q_i (Koren, Bell and Volinsky, 2009).

    Fitted on several domains that share users, it is cdMF.

    Settings:
        factors: The length of p and q.
        epochs: By default 20, and up to 60 on small data.
        rate: The first epoch's step size. It falls evenly to a tenth.
        penalty, prior: A row of factors with n ratings pays an L2 penalty of
            ``prior`` + n × ``penalty``, so that thin users and items stay near the mean.
        shrink: The L2 penalty of an offset.
    """

    factors: int = setting(32, int, low=1, high=1024, search=[8, 16, 32, 64, 128])
    epochs: int | None = setting(None, int, low=1, high=100_000, search=(10, 80))
    rate: float = setting(0.04, low=1e-9, high=1, search=(0.003, 0.06))
    penalty: float = setting(0.03, search=(0.002, 0.2))
    prior: float = setting(8.0, search=(0.5, 40))
    shrink: float = setting(4.0, search=(0.5, 30))

    @property
    def loss_curve(self) -> "pd.Series[float]":
        """The mean squared error during each epoch, with every scale stretched to run 1 to 5."""
        losses = self._fitted.learned.losses
        return pd.Series(losses, pd.RangeIndex(1, len(losses) + 1, name="epoch"), float, "loss")

    def _memory_needed(self, train: Training) -> int:
        return 4 * self.factors * (train.user_count + train.item_count) + 20 * len(train)

    def _fit(self, train: Training) -> LearnedMF:
        rows, threads, rng = train.rows, self._threads, np.random.default_rng(self.seed)
        offsets = ShrunkOffsets.fit(train, threads, self.shrink, rounds=1)
        sides = zip(train.counts(), (offsets.user, offsets.item), strict=True)
        users, items = (self._start(counts, own, rng) for counts, own in sides)
        values = rows.stars - offsets.domain[rows.domain]
        grid = _core.BlockGrid(rows.starts, rows.item, values, train.item_count, 0, threads)
        epochs = self.epochs or min(max(_STEPS // len(rows), _FEWEST_EPOCHS), _MOST_EPOCHS)
        rates, losses = np.linspace(self.rate, self.rate / 10, epochs), np.zeros(epochs)
        for epoch, rate in enumerate(progress(rates.tolist(), "MF")):
            loss = _core.factorisation_epoch(users, items, rate, grid, self.seed, epoch, threads)
            losses[epoch] = loss / len(rows)
            if not losses[epoch] < 1e6:  # or not a number
                raise SettingError(f"MF diverged at rate={self.rate}. Use a lower rate.")
        return LearnedMF(offsets, users[0], items[0], losses.astype(np.float32))

    def _start(
        self, counts: Array, offsets: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Floats]:
        rows = aligned_zeros(len(counts), self.factors)
        rng.standard_normal(dtype=np.float32, out=rows)
        rows *= np.where(counts > 0, np.float32(0.1), np.float32(0))[:, None]
        each = 1 / np.maximum(counts, 1)
        penalties = self.penalty + self.prior * each, self.shrink * each
        # A step that took away more than the whole row would swing it past zero.
        row_penalties, offset_penalties = np.minimum(penalties, 0.5 / self.rate).astype(np.float32)
        return rows, offsets, row_penalties, offset_penalties
