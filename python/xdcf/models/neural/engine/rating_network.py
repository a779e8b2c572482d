"""The paper's rating regression component."""

from itertools import pairwise
from typing import Final

import numpy as np
import torch
from torch import Tensor, nn

from xdcf.arrays import Floats
from xdcf.data.index import Pairs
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
        # A domain shifts the first layer, the output's weights, and every item's taste vector.
        self._domain_sizes = [sizes[1], sizes[-2], shape.factors]
        self.domains = (
            blank(shape.domains, sum(self._domain_sizes)) if shape.marks_domains else None
        )

    def forward(self, pairs: Pairs) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The corrections for rows of one branch, and the user and item vectors that were used."""
        user, item = self.vectors(pairs)
        used = [(user, item)]
        first = last = leaning = user.new_zeros(1)
        if self.domains is not None:
            rows = self.domains.index_select(0, to_tensor(pairs.domain, user.device))
            first, last, leaning = rows.split_with_sizes(self._domain_sizes, dim=1)
        if self.own.layers:
            entry, *middle, output = self.towers[self.shape.branch(pairs.domain)[0]].children()
            hidden = (entry(torch.cat([user, item], dim=1)) + first).relu()
            for layer in middle:
                hidden = layer(hidden).relu()
            correction = output(hidden)[:, 0] + (hidden * last).sum(dim=1)
        else:
            correction = (user * item).sum(dim=1)
        if self.tastes is not None:
            taste, trait = self.tastes(pairs)
            used.append((taste, trait))
            correction = correction + (taste * (trait + leaning)).sum(dim=1)
        return correction, used

    @torch.no_grad()
    def corrections(self, pairs: Pairs) -> Floats:
        """The corrections for any rows."""
        result = np.empty(len(pairs.user), np.float32)
        branch = self.shape.branch(pairs.domain)
        order = np.argsort(branch, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(branch[order])) + 1):
            for start in range(0, len(rows), _BLOCK):
                block = rows[start : start + _BLOCK]
                result[block] = self(pairs.take(block))[0].cpu().numpy()
        return result
