"""The baseline that gives everyone the same answer."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xdcf.arrays import group_means
from xdcf.models.classical.biases import LearnedBiases
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training


@dataclass(kw_only=True, eq=False, repr=False)
class Popular(RatingModel[LearnedBiases]):
    """Lists the most rated items, and predicts r̂ = the domain's mean + an item offset.

    The offset is the sum of the item's residuals over (its count + ``shrink``).
    """

    shrink: float = setting(4.0, search=(0.5, 50))

    learned_type = LearnedBiases
    ranker_name: ClassVar[str] = "Popular"

    def _fit(self, train: Training) -> LearnedBiases:
        rows, means = train.rows, train.domain_means()
        item = group_means(
            rows.item, rows.stars - means[rows.domain], train.item_count, self.shrink
        )
        user = np.zeros(train.user_count, np.float32)
        return LearnedBiases(ShrunkOffsets(means, user, item, 0, self.shrink))
