"""The plain baseline."""

from dataclasses import dataclass, replace
from typing import Self

from xdcf.arrays import Codes, Floats
from xdcf.data.index import Pairs
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training


@dataclass(frozen=True, eq=False)
class LearnedBiases(Predictor):
    offsets: ShrunkOffsets

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self.offsets.score(pairs)

    def keep_users(self, users: Codes) -> Self:
        return replace(self, offsets=self.offsets.take(users))


@dataclass(kw_only=True, eq=False, repr=False)
class Biases(RatingModel[LearnedBiases]):
    """r̂ = the domain's mean + a user offset + an item offset (Koren, 2008).

    Settings:
        shrink: Each offset is the sum of its residuals over (its count + ``shrink``). By default
            it follows the data.
    """

    shrink: float | None = setting(None, search=(0.5, 50))

    learned_type = LearnedBiases

    def _fit(self, train: Training) -> LearnedBiases:
        return LearnedBiases(ShrunkOffsets.fit(train, self._threads, self.shrink))
