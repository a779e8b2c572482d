"""The paper's rating regression component."""

from itertools import pairwise
from typing import Final

import numpy as np
import torch
from torch import Tensor, nn

from xdcf.arrays import Floats
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.batches import batches_of
from xdcf.models.neural.engine.device import to_tensor
from xdcf.models.neural.engine.layers import Vectors, blank, linear
from xdcf.models.neural.shapes import RatingShape, Shape

_BLOCK: Final = 8192


class RatingNetwork(nn.Module):
    """[v_u; v_i] → ReLU layers → a linear output, which corrects the prior's score."""

    def __init__(self, shape: Shape, own: RatingShape, vectors: Vectors) -> None:
        super().__init__()
        self.shape, self.own, self.vectors = shape, own, vectors
        sizes = [2 * shape.factors, *own.layers, 1]
        self.towers = nn.ModuleList(
            nn.ModuleList(linear(*pair) for pair in pairwise(sizes))
            for _ in range(shape.branches if own.layers else 0)
        )
        self.tastes = Vectors(shape) if own.product else None
        # A domain shifts the first layer, the output's weights, and the product's item vectors.
        self._domain_sizes = [sizes[1], sizes[-2], shape.factors]
        self.domains = (
            blank(shape.domains, sum(self._domain_sizes)) if shape.marks_domains else None
        )

    def forward(self, pairs: Pairs) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The corrections for rows of one branch, and the user and item vectors that were used."""
        user, item = self.vectors(pairs)
        used = [(user, item)]
        first = last = shift = user.new_zeros(1)
        if self.domains is not None:
            rows = self.domains.index_select(0, to_tensor(pairs.domain, user.device))
            first, last, shift = rows.split_with_sizes(self._domain_sizes, dim=1)
        if self.own.layers:
            entry, *middle, output = self.towers[self.shape.branch(pairs.domain)[0]].children()
            hidden = (entry(torch.cat([user, item], dim=1)) + first).relu()
            for layer in middle:
                hidden = layer(hidden).relu()
            correction = output(hidden)[:, 0] + (hidden * last).sum(dim=1)
        else:
            correction = (user * item).sum(dim=1)
        if self.tastes is not None:
            user_factors, item_factors = self.tastes(pairs)
            used.append((user_factors, item_factors))
            correction = correction + (user_factors * (item_factors + shift)).sum(dim=1)
        return correction, used

    @torch.no_grad()
    def corrections(self, pairs: Pairs) -> Floats:
        """The corrections for any rows."""
        result = np.empty(len(pairs.user), np.float32)
        for rows in batches_of(
            np.arange(len(result)), self.shape.branch(pairs.domain), None, _BLOCK
        ):
            result[rows] = self(pairs.take(rows))[0].cpu().numpy()
        return result
