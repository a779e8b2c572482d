"""CDL's term: a denoising autoencoder of each item's words, whose code anchors its vector."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy import sparse
from torch import Tensor, nn

from xdcf.arrays import Array, Codes, owners
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.batches import batches_of
from xdcf.models.neural.engine.device import to_tensor
from xdcf.models.neural.engine.layers import Vectors, linear
from xdcf.models.neural.engine.task import Task
from xdcf.models.neural.vocabulary import Corpus

# An epoch has as many steps as that of the ratings, while the batches stay in this range.
_STEPS: Final = 100
_BATCH_SIZES: Final = (16, 512)


def item_words(corpus: Corpus, item: Codes, items: int, most: int) -> sparse.csr_array:
    """Each item's tf-idf over the ``most`` words of highest total, scaled to a length of 1."""
    words = corpus.codes > 1  # not the markers
    places = (item[owners(corpus.starts)][words], corpus.codes[words])
    size = (items, corpus.codes.max(initial=0) + 1)
    bags = sparse.csr_array((np.ones(words.sum(), np.float32), places), size)
    bags.sum_duplicates()  # SciPy 1.13.0 leaves them apart
    spread = np.bincount(bags.indices, minlength=size[1])
    bags.data = np.log1p(bags.data) * np.log((1 + items) / (0.5 + spread[bags.indices]))
    bags = bags[:, np.argsort(-bags.sum(axis=0), kind="stable")[:most]]
    bags.data /= np.repeat(np.sqrt(bags.power(2).sum(axis=1)), np.diff(bags.indptr))
    return bags.astype(np.float32)


class Autoencoder(nn.Module):
    def __init__(self, words: int, hidden: int, vectors: Vectors) -> None:
        super().__init__()
        self.vectors, factors = vectors, vectors.items.shape[1]
        self.encoder = nn.Sequential(linear(words, hidden), nn.Tanh(), linear(hidden, factors))
        self.decoder = nn.Sequential(linear(factors, hidden), nn.Tanh(), linear(hidden, words))


@dataclass(eq=False)
class ContentTask(Task):
    network: Autoencoder
    bags: sparse.csr_array
    weight: float
    anchor: float
    noise: float

    is_saved = False

    def __post_init__(self) -> None:
        self._items = np.flatnonzero(np.diff(self.bags.indptr)).astype(np.int32)
        self.size = max(len(self._items), 1)
        self._batch_size = int(np.clip(self.size // _STEPS, *_BATCH_SIZES))
        self.step_floats = 4 * self._batch_size * self.bags.shape[1]

    def batches(self, rng: np.random.Generator, processes: int) -> list[Array]:
        branch = np.zeros(self.bags.shape[0], np.int16)
        return batches_of(rng.permutation(self._items), branch, None, self._batch_size * processes)

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        network, clean = self.network, self.bags[rows]
        _, item = network.vectors(Pairs(np.full_like(rows, -1), rows, np.zeros(len(rows), "i2")))
        noisy = clean.copy()
        noisy.data *= (rng.random(noisy.nnz) >= self.noise) / np.float32(1 - self.noise)
        code = network.encoder(to_tensor(noisy.toarray(), item.device))
        errors = network.decoder(code) - to_tensor(clean.toarray(), item.device)
        return errors.square().sum(), self.anchor * (item - code).square().sum()
