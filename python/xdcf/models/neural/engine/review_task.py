"""The negative log-likelihood of the reviews: L_s in the paper."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
import torch
from torch import Tensor

from xdcf.arrays import Array, Doubles, Floats
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.batches import batches_of, padded
from xdcf.models.neural.engine.device import softmax_precision, to_tensor
from xdcf.models.neural.engine.review_network import ReviewNetwork
from xdcf.models.neural.engine.softmax import SampledSoftmax, exact_costs
from xdcf.models.neural.engine.task import LEARNING_RATE, Task
from xdcf.models.neural.engine.word_vectors import can_use_word2vec, word_vectors
from xdcf.models.neural.vocabulary import Corpus
from xdcf.runtime import progress

# The share of reviews that are learned without their rating, as perplexity will read them.
_RATING_WITHHELD: Final = 0.4
# Symbols in a batch that is only scored, and in all of one validation.
_SCORING_STEPS: Final = 4096
_VALIDATION_STEPS: Final = 25_000
# A batch of fewer symbols has a noisy gradient, and so a lower rate.
_FULL_RATE_STEPS: Final = 2000
# An ID with n reviews is hidden with a chance of 0.01 + 0.8 / n, and a user's with n² for n.
_ALWAYS_HIDDEN: Final = 0.01
_HIDDEN_IF_RARE: Final = 0.8


@dataclass(eq=False)
class ReviewTask(Task):
    network: ReviewNetwork
    pairs: Pairs
    stars: Floats
    corpus: Corpus
    counts: Doubles  # of each symbol
    kept: Array
    held: Array
    weight: float
    batch_size: int
    dropout: float
    softmax_samples: int | None
    precision: str
    seed: int

    def __post_init__(self) -> None:
        self._lengths = self.corpus.lengths
        self.size = int(self._lengths[self.kept].sum())
        self._softmax = SampledSoftmax(self.counts, self.softmax_samples)
        own, steps = self.network.own, self.size * min(self.batch_size / len(self.kept), 1)
        rivals = min(own.symbols, self.softmax_samples or own.symbols)
        self.step_floats = int(
            steps * (12 * own.layers * own.hidden_size + 6 * own.word_size + 2 * rivals)
        )
        self._uses_word2vec = not own.characters and can_use_word2vec(required=not own.tied)
        self._id_counts = [np.bincount(codes[self.kept]) for codes in self.pairs[:2]]
        held = np.random.default_rng(self.seed).permutation(self.held)
        self.held = held[np.cumsum(self._lengths[held]) - self._lengths[held] < _VALIDATION_STEPS]

    @property
    def learning_rate(self) -> float:
        words = self.batch_size * self.size / len(self.kept)
        return LEARNING_RATE * min(max(words / _FULL_RATE_STEPS, 0.4), 1) ** 0.5

    def initialise(self) -> None:
        own, words = self.network.own, self.network.words
        vectors: Array
        if not self._uses_word2vec:
            vectors = np.random.default_rng(self.seed).normal(0, 0.2, words.shape)
        else:
            read = self.corpus.take(self.kept)
            vectors = word_vectors(read, own.symbols, own.word_size, self.seed, own.tied)
        words.copy_(to_tensor(vectors, words.device))
        shares = (self.counts + 0.5) / (self.counts + 0.5).sum()
        for branch in self.network.branches:
            branch.get_parameter("bias").copy_(to_tensor(np.log(shares), words.device))

    def batches(self, rng: np.random.Generator, processes: int) -> list[Array]:
        branch = self.network.shape.branch(self.pairs.domain)
        budget = self.batch_size * processes * self.size // len(self.kept)
        return batches_of(rng.permutation(self.kept), branch, self._lengths, budget)

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        network, device = self.network, self.network.words.device
        pairs, masks = self.pairs.take(rows), None
        stars = np.where(rng.random(len(rows)) < _RATING_WITHHELD, np.nan, self.stars[rows])
        if self.dropout:
            pairs = self._with_ids_hidden(pairs, rng)
            masks = (
                self._mask((len(rows), network.own.word_size), rng),
                self._mask((len(rows), network.own.hidden_size), rng),
            )
        inputs, targets, real = padded(self.corpus, rows)
        branch, context = network.branch(pairs), network.context(pairs, stars)
        features, _ = network(branch, to_tensor(inputs, device), context, masks=masks)
        with softmax_precision(device, self.precision):
            weights, bias = network.softmax_weights(branch)
            flat = features.flatten(0, 1)
            costs = self._softmax.costs(flat, weights, bias, targets.ravel(), rng.random())
        return costs @ to_tensor(real.ravel(), device), 0.0

    def validate(self) -> float | None:
        if not len(self.held):
            return None
        costs = review_costs(self.network, self.pairs.take(self.held), self.corpus.take(self.held))
        return float((costs / self._lengths[self.held]).mean())

    def _with_ids_hidden(self, pairs: Pairs, rng: np.random.Generator) -> Pairs:
        """Hide rare IDs often. It teaches the prior, and stops an ID from memorising a review."""
        # Users are hidden less, or their own words would be credited to the items and the domain.
        user, item = (
            np.where(
                rng.random(len(codes)) < _ALWAYS_HIDDEN + _HIDDEN_IF_RARE / counts[codes] ** power,
                -1,
                codes,
            )
            for codes, counts, power in zip(pairs[:2], self._id_counts, (2, 1), strict=True)
        )
        return Pairs(user, item, pairs.domain)

    def _mask(self, size: tuple[int, int], rng: np.random.Generator) -> Tensor:
        """Dropout that holds for the whole of each review."""
        mask = (rng.random(size) >= self.dropout) / (1 - self.dropout)
        return to_tensor(mask, self.network.words.device)


@torch.no_grad()
def review_costs(network: ReviewNetwork, pairs: Pairs, corpus: Corpus) -> Doubles:
    """−log p of each row's review, by the full softmax and with its rating withheld."""
    totals = np.zeros(len(pairs.user))
    for rows, costs in symbol_costs(network, pairs, corpus):
        totals[rows] = costs.sum(axis=0, dtype=np.float64)
    return totals


def symbol_costs(
    network: ReviewNetwork, pairs: Pairs, corpus: Corpus
) -> Iterator[tuple[Array, Floats]]:
    """Batches of rows, each with −log p of its symbols (steps × rows; zero past the end)."""
    lengths, branches = corpus.lengths, network.shape.branch(pairs.domain)
    batches = batches_of(np.flatnonzero(lengths), branches, lengths, _SCORING_STEPS)
    for rows in progress(batches, "Scoring reviews"):
        inputs, targets, real = padded(corpus, rows)
        branch, context = network.branch(pairs.take(rows)), network.context(pairs.take(rows))
        features, _ = network(branch, to_tensor(inputs, context.device), context)
        weights, bias = network.softmax_weights(branch)
        costs = exact_costs(features.flatten(0, 1), weights, bias, targets.ravel())
        yield rows, costs.cpu().numpy().reshape(real.shape) * real
