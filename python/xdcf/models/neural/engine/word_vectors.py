"""word2vec, from gensim, which is optional."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xdcf.arrays import Floats
from xdcf.errors import MissingExtraError
from xdcf.models.neural.vocabulary import Corpus

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Sentences:
    """A corpus in the form that gensim reads, once for each of its epochs."""

    corpus: Corpus

    def __iter__(self) -> Iterator[list[int]]:
        for start, stop in pairwise(self.corpus.starts):
            yield self.corpus.codes[start:stop].tolist()


def can_use_word2vec(required: bool) -> bool:
    """Whether gensim is installed. Vectors that are trained further can start without it."""
    try:
        import gensim  # noqa: F401
    except ImportError as error:
        if required:
            raise MissingExtraError(
                "tie_words=False takes its word vectors from gensim, which is not installed. "
                "Run pip install gensim, or use tie_words=True."
            ) from error
        logger.warning("gensim is not installed, so the word vectors start at random.")
        return False
    return True


def word_vectors(corpus: Corpus, words: int, size: int, seed: int, as_start: bool) -> Floats:
    """A vector for each code. Vectors that are only a start get less training, and one length."""
    from gensim.models import Word2Vec

    # More than one worker would make the result depend on timing.
    model = Word2Vec(vector_size=size, window=2 if as_start else 5, min_count=1, workers=1,
                     seed=seed % 2**32, sorted_vocab=0)  # fmt: skip
    counts = np.bincount(corpus.codes, minlength=words) + 1
    model.build_vocab_from_freq(dict(enumerate(counts.tolist())))
    model.train(_Sentences(corpus), total_words=len(corpus.codes), epochs=3 if as_start else 5)
    vectors: Floats = model.wv.vectors[[model.wv.key_to_index[code] for code in range(words)]]
    if as_start:
        vectors = vectors - vectors.mean(axis=0)
        vectors *= 0.15 * size**0.5 / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return vectors
