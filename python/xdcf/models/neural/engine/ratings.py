"""The paper's rating regression component, and the losses that train it: L_r, and CDL's."""

from itertools import pairwise
from typing import Any, Final

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from xdcf.arrays import Array, Codes, Floats, owners
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.layers import IdEmbeddings, batches_of, blank, linear, to_tensor
from xdcf.models.neural.engine.settings import RatingShape, Shape
from xdcf.models.neural.engine.trainer import Task, Trainer
from xdcf.models.neural.text.vocabulary import Corpus

_STEPS: Final = 100  # in an epoch, while the batches stay in these ranges
_BATCH_SIZES: Final = (32, 8192)
_ITEM_BATCH_SIZES: Final = (16, 512)
_BAG_WORDS: Final = 2000  # the autoencoder's cost grows with them


class RatingNetwork(nn.Module):
    """[v_u; v_i] → ReLU layers → a linear output, which corrects the baseline's score."""

    def __init__(self, shape: Shape, own: RatingShape, shared: IdEmbeddings | None = None) -> None:
        super().__init__()
        self.shape, self.own, self.vectors = shape, own, shared or IdEmbeddings(shape)
        sizes = [2 * shape.factors, *own.layers, 1]
        self.towers = nn.ModuleList(
            nn.ModuleList(linear(*pair) for pair in pairwise(sizes))
            for _ in range(shape.branches if own.layers else 0)
        )
        self.tastes = IdEmbeddings(shape) if own.product else None
        # A domain shifts the first layer, the output's weights, and the product's item vectors.
        self._domain_sizes = [sizes[1], sizes[-2], shape.factors]
        width = sum(self._domain_sizes)
        self.domains = blank(shape.domains, width) if shape.marks_domains else None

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
        result, branches = np.empty(len(pairs.user), np.float32), self.shape.branch(pairs.domain)
        for rows in batches_of(np.arange(len(result)), branches, _BATCH_SIZES[1], None):
            result[rows] = self(pairs.take(rows))[0].cpu().numpy()
        return result


class RatingTask(Task):
    """``residuals`` are the stars less the baseline's scores, and ``l2`` penalises the embeddings.

    If ``calibrated``, the corrections are scaled down to fit the held-out rows.
    """

    network: RatingNetwork

    def __init__(
        self, trainer: Trainer, own: RatingShape, residuals: Floats, l2: float, calibrated: bool
    ) -> None:
        self.network = RatingNetwork(trainer.shape, own, trainer.embeddings)
        self.pairs, self.residuals, self.calibrated = trainer.pairs, residuals, calibrated
        self.rows, self.held = np.flatnonzero(~trainer.held), np.flatnonzero(trainer.held)
        self.size, self.branches = len(self.rows), trainer.shape.branch(self.pairs.domain)
        usual = int(np.clip(self.size // _STEPS, *_BATCH_SIZES))
        self.batch_size = trainer.model.batch_size or usual
        width = 6 * trainer.shape.factors + sum(own.layers)
        self.step_floats = 3 * min(self.batch_size, self.size) * width
        # Each row pays its share of its vectors' penalty, so an epoch pays l2 · ‖v‖² once for each.
        counts = (np.bincount(x[self.rows], minlength=x.max() + 1) for x in self.pairs[:2])
        self._shares = [l2 / np.maximum(each, 1) for each in counts]

    def initialise(self) -> None:
        for tower in self.network.towers:
            *hidden, output = tower.children()
            # Start near the baseline, and with every ReLU alive.
            output.get_parameter("weight").mul_(0.1)
            for layer in hidden:
                layer.get_parameter("bias").fill_(0.1)

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        pairs = self.pairs.take(rows)
        corrections, used = self.network(pairs)
        errors = corrections - to_tensor(self.residuals[rows], corrections.device)
        shares = [to_tensor(self._shares[side][pairs[side]], errors.device) for side in (0, 1)]
        sides = (side for both in used for side in zip(both, shares, strict=True))
        penalty = sum((vectors * vectors).sum(dim=1) @ share for vectors, share in sides)
        return errors @ errors, penalty

    def validate(self) -> float | None:
        if not len(self.held):
            return None
        corrections = self.network.corrections(self.pairs.take(self.held))
        errors = self.trust(corrections) * corrections - self.residuals[self.held]
        return float(np.square(errors).mean())

    def trust(self, corrections: Floats) -> float:
        """The factor, from 0 to 1, by which the corrections best fit the held-out rows."""
        if not (len(self.held) and self.calibrated):
            return 1.0
        slope = corrections @ self.residuals[self.held] / (corrections @ corrections + 0.5)
        return float(np.clip(slope, 0, 1))


class ContentTask(Task):
    """CDL's term: a denoising autoencoder of each item's words, whose code anchors its vector."""

    network: nn.ModuleDict
    is_saved = False

    def __init__(
        self, trainer: Trainer, corpus: Corpus, hidden: int, anchor: float, noise: float
    ) -> None:
        # A held-out row's review would give its rating away to the validation.
        kept, shape = np.flatnonzero(~trainer.held), trainer.shape
        self.bags = _item_words(corpus.take(kept), trainer.pairs.item[kept], shape.items)
        self.anchor, self.noise, words = anchor, noise, self.bags.shape[1]
        self.network = nn.ModuleDict({"vectors": trainer.embeddings})
        sizes = {"encoder": (words, shape.factors), "decoder": (shape.factors, words)}
        for name, (inputs, outputs) in sizes.items():
            layers = linear(inputs, hidden), nn.Tanh(), linear(hidden, outputs)
            self.network[name] = nn.Sequential(*layers)
        self.rows = np.flatnonzero(np.diff(self.bags.indptr)).astype(np.int32)
        self.size, self.branches = max(len(self.rows), 1), np.zeros(shape.items, np.int16)
        self.batch_size = int(np.clip(self.size // _STEPS, *_ITEM_BATCH_SIZES))
        self.step_floats = 4 * self.batch_size * words

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        embeddings, encoder, decoder = self.network.values()
        _, item = embeddings(Pairs(np.full_like(rows, -1), rows, self.branches[rows]))
        clean = self.bags[rows]
        noisy = clean.copy()
        noisy.data *= (rng.random(noisy.nnz) >= self.noise) / np.float32(1 - self.noise)
        code = encoder(to_tensor(noisy.toarray(), item.device))
        errors = decoder(code) - to_tensor(clean.toarray(), item.device)
        return errors.square().sum(), self.anchor * (item - code).square().sum()


def _item_words(corpus: Corpus, item: Codes, items: int) -> Any:
    """Each item's tf-idf over the words of highest total, scaled to a length of 1."""
    words = corpus.codes > 1  # not the markers
    places = (item[owners(corpus.starts)][words], corpus.codes[words])
    size = (items, corpus.codes.max(initial=0) + 1)
    bags = scipy.sparse.csr_array((np.ones(words.sum(), np.float32), places), size)
    bags.sum_duplicates()  # SciPy 1.13.0 leaves them apart
    spread = np.bincount(bags.indices, minlength=size[1])
    bags.data = np.log1p(bags.data) * np.log((1 + items) / (0.5 + spread[bags.indices]))
    bags = bags[:, np.argsort(-bags.sum(axis=0), kind="stable")[:_BAG_WORDS]]
    bags.data /= np.repeat(np.sqrt(bags.power(2).sum(axis=1)), np.diff(bags.indptr))
    return bags.astype(np.float32)
