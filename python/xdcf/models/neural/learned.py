"""What the neural models keep from a fit: weights as arrays, and how to predict from them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Final, Self

import numpy as np

from xdcf.arrays import Codes, Floats, lookup
from xdcf.data.index import Pairs
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Learned, Predictor
from xdcf.models.neural import engine
from xdcf.models.neural.engine.settings import RatingShape, ReviewShape, Shape
from xdcf.models.neural.text.vocabulary import Vocabulary, WordSymbols
from xdcf.models.training import Training
from xdcf.storage.shapes import ByItem, ByUser, Sizes, UserArrays, require

# The cross-validation of the baseline's offsets, and the regression on them.
_FOLDS: Final = 10
_ROUNDS: Final = 10
_TERMS: Final = 10
_RIDGE: Final = 100.0
_HALF_SUPPORT: Final = 8  # ratings


@dataclass(frozen=True)
class BaselinePredictor(UserArrays):
    """The score that a rating network corrects: shrunk offsets, or each domain's mean alone.

    A regression on the offsets' products and on the counts behind them flattens the sum near the
    ends of the scale, and corrects the shrinkage.
    """

    offsets: ShrunkOffsets
    user_evidence: ByUser[Floats]  # from 0 for no ratings toward 1 for many
    item_evidence: ByItem[Floats]
    slopes: Annotated[Floats, _TERMS]

    @classmethod
    def fit(cls, train: Training, seed: int, threads: int) -> tuple[Self, Floats]:
        """The baseline, and each training row's score from offsets fitted without that row.

        Offsets fit their own rows too well, so whatever corrects them must learn from these scores.
        """
        train = Training(train.index, train.rows)
        offsets = ShrunkOffsets.fit(train, threads)
        blank = replace(offsets, user=0 * offsets.user, item=0 * offsets.item)
        pairs, folds = train.rows.pairs(), min(_FOLDS, len(train))
        fold = np.random.default_rng(seed).permutation(len(train)) % folds
        scores, terms = np.empty(len(train), np.float32), np.empty((len(train), _TERMS), np.float32)
        for held in (fold == each for each in range(folds)):
            kept = train.take(~held) if folds > 1 else train
            rest = blank.continued(kept, threads, _ROUNDS)
            scores[held] = rest.score(pairs.take(held))
            terms[held] = cls._without_regression(kept, rest)._terms(pairs.take(held))
        moments = np.einsum("ri,rj->ij", terms, terms, dtype=np.float64) + _RIDGE * np.eye(_TERMS)
        targets = np.einsum("ri,r->i", terms, train.rows.stars - scores, dtype=np.float64)
        slopes = np.linalg.solve(moments, targets).astype(np.float32)
        baseline = replace(cls._without_regression(train, offsets), slopes=slopes)
        return baseline, scores + terms @ slopes

    @classmethod
    def of_means(cls, train: Training) -> Self:
        users, items = (np.zeros(n, np.float32) for n in (train.user_count, train.item_count))
        offsets = ShrunkOffsets(train.domain_means(), users, items, 1.0, 1.0)
        return cls._without_regression(train, offsets)

    def score(self, pairs: Pairs) -> Floats:
        return self.offsets.score(pairs) + self._terms(pairs) @ self.slopes

    @classmethod
    def _without_regression(cls, train: Training, offsets: ShrunkOffsets) -> Self:
        user, item = ((n / (n + _HALF_SUPPORT)).astype(np.float32) for n in train.counts())
        return cls(offsets, user, item, np.zeros(_TERMS, np.float32))

    def _terms(self, pairs: Pairs) -> Floats:
        user, item = lookup(self.offsets.user, pairs.user), lookup(self.offsets.item, pairs.item)
        of_user = lookup(self.user_evidence, pairs.user)
        of_item = lookup(self.item_evidence, pairs.item)
        straight = [np.ones_like(user), user, item, of_user, of_item]
        products = [user * user, user * item, item * item, user * of_user, item * of_item]
        return np.stack(straight + products, axis=1)


@dataclass(frozen=True, eq=False)
class SavedNetwork(UserArrays, Learned, ABC):
    """A network's weights at its best epoch."""

    shape: Shape
    weights: dict[str, Floats]

    @abstractmethod
    def _blank(self) -> Any:
        """The torch module that takes the weights."""

    def network(self, device: str = "cpu") -> Any:
        # By the device found, not the one named: a forked child cannot use its parent's GPU.
        place = engine.choose_device(device, required=False)
        if place not in self._networks:
            self._networks[place] = engine.restore(self._blank(), self.weights, place)
        return self._networks[place]

    def keep_users(self, users: Codes) -> Self:
        rows = np.append(0, users + 1)  # row 0 is the unknown user's
        weights = {k: x[rows] if k.endswith(".users") else x for k, x in self.weights.items()}
        shape = replace(self.shape, users=len(users) if self.shape.factors else 0)
        return replace(super().keep_users(users), shape=shape, weights=weights)

    def _check_weights(self, layers: int) -> None:
        require(layers * self.shape.branches <= len(self.weights), "there are too few weights")
        self.network()  # torch holds each weight to its shape

    @cached_property
    def _networks(self) -> dict[Any, Any]:
        return {}


@dataclass(frozen=True, eq=False)
class ReviewWriter(SavedNetwork):
    own: ReviewShape
    vocabulary: Vocabulary

    def _blank(self) -> "engine.ReviewNetwork":
        return engine.ReviewNetwork(self.shape, self.own)

    @cached_property
    def symbols(self) -> WordSymbols:
        return self.vocabulary.symbols(self.own.characters)

    def check_shapes(self, sizes: Sizes) -> None:
        require(len(self.symbols.counts) == self.own.symbols >= 2, "the words are miscounted")
        self._check_weights(self.own.layers)


@dataclass(frozen=True, eq=False)
class LearnedText(UserArrays, Learned):
    writer: ReviewWriter
    losses: dict[str, tuple[float, ...]]

    def check_shapes(self, sizes: Sizes) -> None:
        _check_curves(self.losses)


@dataclass(frozen=True, eq=False)
class LearnedRatings(SavedNetwork, Predictor):
    """The rating network. It runs on the CPU, being too small to repay the copies to a GPU."""

    own: RatingShape
    prior: BaselinePredictor
    trust: float  # the share of the network's correction that is used
    losses: dict[str, tuple[float, ...]]
    writer: ReviewWriter | None = None

    def _blank(self) -> "engine.RatingNetwork":
        return engine.RatingNetwork(self.shape, self.own)

    def score(self, pairs: Pairs, threads: int) -> Floats:
        with engine.using_threads(threads):
            return self.prior.score(pairs) + self.trust * self.network().corrections(pairs)

    def check_shapes(self, sizes: Sizes) -> None:
        require(self.shape.factors > 0, "the network has no factors")
        _check_curves(self.losses)
        self._check_weights(len(self.own.layers))


def _check_curves(losses: dict[str, tuple[float, ...]]) -> None:
    require(len(set(map(len, losses.values()))) <= 1, "the loss curves differ in length")
