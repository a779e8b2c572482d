"""The negative log-likelihood of the reviews: L_s in the paper."""

import logging
from collections.abc import Iterator
from dataclasses import InitVar, dataclass
from typing import Final

import numpy as np
import torch
from torch import Tensor

from xdcf.arrays import Array, Doubles, Floats
from xdcf.data.index import Pairs
from xdcf.errors import MissingExtraError
from xdcf.models.neural.engine.layers import batches_of, to_tensor
from xdcf.models.neural.engine.review_network import ReviewNetwork, SampledSoftmax, exact_losses
from xdcf.models.neural.engine.trainer import LEARNING_RATE, Task, Trainer
from xdcf.models.neural.text.vocabulary import END, Corpus
from xdcf.runtime import progress

logger = logging.getLogger(__name__)

_FEWEST_TO_VALIDATE: Final = 5
_BATCH_SIZES: Final = (8, 32)
# The share of reviews that are learned without their rating, as perplexity will read them.
_RATING_WITHHELD: Final = 0.4
# Symbols in a batch that is only scored, and in all of one validation.
_SCORING_STEPS: Final = 4096
_VALIDATION_STEPS: Final = 25_000
# A batch of fewer symbols has a noisy gradient, and so a lower rate.
_FULL_RATE_STEPS: Final = 2000
# An ID with n reviews is hidden with a probability of 0.01 + 0.8 / n, and a user with n² for n.
_ALWAYS_HIDDEN: Final = 0.01
_HIDDEN_IF_RARE: Final = 0.8


@dataclass(eq=False)
class ReviewTask(Task):
    trainer: InitVar[Trainer]  # not kept, since the cycle would hold the GPU's memory
    network: ReviewNetwork
    corpus: Corpus
    counts: Doubles  # of each symbol
    dropout: float
    softmax_samples: int | None
    precision: str

    def __post_init__(self, trainer: Trainer) -> None:
        own, lengths, self.stars = self.network.own, self.corpus.lengths, trainer.train.rows.stars
        self.pairs, self.seed, self.lengths = trainer.pairs, trainer.model.seed, lengths
        written = lengths > 0
        held = written & trainer.held
        if not _FEWEST_TO_VALIDATE <= held.sum() < written.sum():
            held[:] = False
        self.rows = np.flatnonzero(written & ~held)
        shuffled = np.random.default_rng(self.seed).permutation(np.flatnonzero(held))
        self.held = shuffled[np.cumsum(lengths[shuffled]) - lengths[shuffled] < _VALIDATION_STEPS]

        self.size = int(lengths[self.rows].sum())
        self.branches = trainer.shape.branch(self.pairs.domain)
        usual = int(np.clip(written.sum() // 32, *_BATCH_SIZES))
        self.batch_size = trainer.model.batch_size or usual
        steps = self.batch_size * self.size / len(self.rows)
        self.learning_rate = LEARNING_RATE * min(max(steps / _FULL_RATE_STEPS, 0.4), 1) ** 0.5
        logits = min(own.symbols, self.softmax_samples or own.symbols)
        width = 12 * own.layers * own.hidden_size + 6 * own.word_size + 2 * logits
        self.step_floats = int(min(steps, self.size) * width)

        self._softmax = SampledSoftmax(self.counts, self.softmax_samples)
        self._uses_word2vec = not own.characters and _has_gensim(required=not own.tied)
        self._id_counts = [np.bincount(codes[self.rows]) for codes in self.pairs[:2]]
        device = trainer.device
        native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        self._bfloat16 = native if self.precision == "auto" else self.precision == "bfloat16"

    def initialise(self) -> None:
        words, rng = self.network.words, np.random.default_rng(self.seed)
        vectors = self._word2vec() if self._uses_word2vec else rng.normal(0, 0.2, words.shape)
        words.copy_(to_tensor(vectors, words.device))
        shares = (self.counts + 0.5) / (self.counts + 0.5).sum()
        for branch in self.network.branches:
            branch.get_parameter("bias").copy_(to_tensor(np.log(shares), words.device))

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        network, device = self.network, self.network.words.device
        pairs, masks = self.pairs.take(rows), None
        stars = np.where(rng.random(len(rows)) < _RATING_WITHHELD, np.nan, self.stars[rows])
        if self.dropout:
            # Hiding rare IDs teaches the unknown one, and stops an ID from memorising a review.
            # Users are hidden less, or their own words would be credited to the items.
            user = _hidden(pairs.user, self._id_counts[0][pairs.user] ** 2, rng)
            item = _hidden(pairs.item, self._id_counts[1][pairs.item], rng)
            pairs, own = Pairs(user, item, pairs.domain), network.own
            masks = self._mask(rows, own.word_size, rng), self._mask(rows, own.hidden_size, rng)
        inputs, targets, real = _padded(self.corpus, rows)
        branch, context = network.branch(pairs), network.context(pairs, stars)
        features, _ = network(branch, to_tensor(inputs, device), context, masks=masks)
        with torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16):
            weights, bias = network.softmax_weights(branch)
            flat = features.flatten(0, 1)
            losses = self._softmax.losses(flat, weights, bias, targets.ravel(), rng.random())
        return losses @ to_tensor(real.ravel(), device), 0.0

    def validate(self) -> float | None:
        if not len(self.held):
            return None
        pairs, corpus = self.pairs.take(self.held), self.corpus.take(self.held)
        return float((review_losses(self.network, pairs, corpus) / corpus.lengths).mean())

    def _mask(self, rows: Array, width: int, rng: np.random.Generator) -> Tensor:
        """Dropout that holds for the whole of each review."""
        mask = (rng.random((len(rows), width)) >= self.dropout) / (1 - self.dropout)
        return to_tensor(mask, self.network.words.device)

    def _word2vec(self) -> Array:
        """A vector for each word. Those that train further get fewer epochs, and one length."""
        from gensim.models import Word2Vec

        own, corpus = self.network.own, self.corpus.take(self.rows)
        window, epochs = (2, 3) if own.tied else (5, 5)
        # More than one worker would make the result depend on timing.
        model = Word2Vec(vector_size=own.word_size, window=window, min_count=1, workers=1,
                         seed=self.seed % 2**32, sorted_vocab=0)  # fmt: skip
        counts = np.bincount(corpus.codes, minlength=own.symbols) + 1
        model.build_vocab_from_freq(dict(enumerate(counts.tolist())))
        model.train(corpus, total_words=len(corpus.codes), epochs=epochs)
        vectors = model.wv.vectors[[model.wv.key_to_index[code] for code in range(own.symbols)]]
        if own.tied:
            vectors = vectors - vectors.mean(axis=0)
            norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
            vectors *= 0.15 * own.word_size**0.5 / norms
        return vectors


@torch.no_grad()
def review_losses(network: ReviewNetwork, pairs: Pairs, corpus: Corpus) -> Doubles:
    """−log p of each row's review, by the full softmax and with its rating withheld."""
    totals = np.zeros(len(pairs.user))
    for rows, losses in symbol_losses(network, pairs, corpus):
        totals[rows] = losses.sum(axis=0, dtype=np.float64)
    return totals


def symbol_losses(
    network: ReviewNetwork, pairs: Pairs, corpus: Corpus
) -> Iterator[tuple[Array, Floats]]:
    """Batches of rows, each with −log p of its symbols (steps × rows; zero past the end)."""
    lengths, branches = corpus.lengths, network.shape.branch(pairs.domain)
    batches = batches_of(np.flatnonzero(lengths), branches, _SCORING_STEPS, lengths)
    for rows in progress(batches, "Scoring reviews"):
        inputs, targets, real = _padded(corpus, rows)
        branch, context = network.branch(pairs.take(rows)), network.context(pairs.take(rows))
        features, _ = network(branch, to_tensor(inputs, context.device), context)
        weights, bias = network.softmax_weights(branch)
        losses = exact_losses(features.flatten(0, 1), weights, bias, targets.ravel())
        yield rows, losses.cpu().numpy().reshape(real.shape) * real


def _padded(corpus: Corpus, rows: Array) -> tuple[Array, Array, Array]:
    """Inputs and targets (steps × rows), and which of them are real.

    The inputs lag the targets by one step, so no word is ever predicted from itself.
    """
    first, last = corpus.starts[rows], corpus.starts[rows + 1]
    places = first + np.arange((last - first).max())[:, None]
    real = places < last
    targets = np.where(real, corpus.codes.take(places, mode="clip"), END)
    return np.vstack([np.full_like(targets[:1], END), targets[:-1]]), targets, real


def _hidden(codes: Array, counts: Array, rng: np.random.Generator) -> Array:
    return np.where(rng.random(len(codes)) < _ALWAYS_HIDDEN + _HIDDEN_IF_RARE / counts, -1, codes)


def _has_gensim(required: bool) -> bool:
    """Whether gensim is installed. Vectors that are trained further can start without it."""
    try:
        import gensim  # noqa: F401
    except ImportError as error:
        if required:
            cause = "tie_words=False takes its word vectors from gensim, which is not installed."
            advice = "Run pip install gensim, or use tie_words=True."
            raise MissingExtraError(f"{cause} {advice}") from error
        logger.warning("gensim is not installed, so the word vectors start at random.")
        return False
    return True
