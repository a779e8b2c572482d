"""The text side of a neural model: how it is trained, ``generate`` and ``perplexity``."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles, Floats, owners
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_table
from xdcf.errors import DataError, UnsupportedError
from xdcf.models.base import Unknown
from xdcf.models.neural.learned import Writer
from xdcf.models.neural.model import N, NeuralModel
from xdcf.models.neural.shapes import Decoding, ReviewShape
from xdcf.models.neural.symbols import Characters, Words
from xdcf.models.neural.vocabulary import MAX_WORDS, Corpus, Vocabulary, learn_reviews
from xdcf.models.settings import Rule, setting

if TYPE_CHECKING:
    from xdcf.models.neural.engine.fit import Fit
    from xdcf.models.neural.engine.review_task import ReviewTask

_FEWEST_TO_VALIDATE: Final = 5
_SMALL_CORPUS: Final = 200_000  # tokens
_LARGE_CORPUS: Final = 1_000_000


@dataclass(kw_only=True, eq=False, repr=False)
class TextModel(NeuralModel[N]):
    """A model that writes reviews."""

    word_size: int = setting(64, int, low=1, high=2048)
    hidden_size: int | None = setting(None, int, low=1, high=4096)
    lstm_layers: int = setting(1, int, low=1, high=8)
    tie_words: bool = setting(True, bool)
    dropout: float | None = setting(None, high=0.9, search=(0, 0.5))
    min_count: int | None = setting(None, int, low=1)
    max_words: int = setting(100, int, low=1, high=MAX_WORDS)
    softmax_samples: int | None = setting(256, int, low=16, optional=True)
    precision: str = setting("auto", choices=("auto", "float32", "bfloat16"))

    reads_reviews = True
    _reads_characters: ClassVar[bool] = False

    @property
    def vocabulary(self) -> list[str]:
        """The words that the model knows, in lower case, the commonest first."""
        return list(self._writer.vocabulary.code_of)[2:]

    def generate(
        self,
        pairs: Any,
        *,
        temperature: float = Decoding.temperature,
        top_p: float = Decoding.top_p,
        max_words: int | None = None,
        seed: int | None = None,
        rating: float | None = None,
        guidance: float = Decoding.guidance,
        unknown: Unknown = "warn",
    ) -> "pd.Series[str]":
        """A review for each pair. ``temperature=0`` is greedy: always the likeliest word.

        The text of a model of ratings follows its predicted rating, or ``rating`` if that is given.
        ``guidance`` exaggerates an unusual rating's effect on the choice of words.
        """
        recipe = self._fitted.recipe
        decoding = Decoding(
            recipe.max_words if max_words is None else max_words,
            recipe.seed if seed is None else seed,
            temperature,
            top_p,
            guidance,
        )
        table = read_table(pairs, rated=False)
        codes = self._encode(table, unknown if self._writer.shape.factors else "ignore")
        stars = self._mood(codes) if rating is None else self._given_mood(codes, rating)
        texts = self._writer.write(codes, stars, decoding, self.device, self._threads)
        return pd.Series(texts, table.labels, dtype=str, name="generated_review")

    def review_losses(self, ratings: Any, *, unknown: Unknown = "warn") -> pd.DataFrame:
        """For each row: its review's ``words`` and ``symbols``, and −log p of it in all.

        ``loss`` is this model's, and ``unigram_loss`` that of the training words' plain shares.
        The rating is never read. A row without a review has no words.
        """
        table, writer = read_table(ratings, rated=False), self._writer
        if table.review is None:
            raise DataError("These rows have no review column, so there is no text to score.")
        pairs = self._encode(table, unknown if writer.shape.factors else "ignore")
        corpus = writer.vocabulary.encode(table.review)
        columns = {
            "words": corpus.lengths,
            "symbols": writer.symbols.spell(corpus).lengths,
            "loss": writer.costs(pairs, corpus, self.device, self._threads),
            "unigram_loss": _unigram_costs(writer.vocabulary, corpus),
        }
        return pd.DataFrame(columns, table.labels)

    def perplexity(
        self, ratings: Any, *, per: Literal["word", "symbol"] = "word", unknown: Unknown = "warn"
    ) -> float:
        """exp of the mean over reviews of each review's mean −log p (the paper's equation 5).

        ``per="symbol"`` divides a character model's loss by characters instead of words.
        """
        Rule(choices=("word", "symbol")).check("per", per)
        rows = self.review_losses(ratings, unknown=unknown)
        rows = rows[rows["words"] > 0]
        if rows.empty:
            raise DataError("None of these rows has a review, so there is no text to score.")
        return float(np.exp((rows["loss"] / rows[f"{per}s"]).mean()))

    @property
    def _writer(self) -> Writer:
        writer = self._fitted.learned.writer
        assert writer is not None
        return writer

    def _mood(self, pairs: Pairs) -> Floats | None:
        """The stars that each pair's text should follow."""
        return None

    def _given_mood(self, pairs: Pairs, rating: float) -> Floats:
        if not self._writer.own.follows_rating:
            raise UnsupportedError(f"The text of {self!r} follows no rating; DHCD's does.")
        Rule(low=-np.inf).check("rating", rating)
        index, ratings = self._fitted.index, np.full(len(pairs.user), float(rating))
        index.require_on_scale(ratings, pairs.domain, "rating=")
        return index.to_stars(ratings, pairs.domain)

    def _review_task(
        self, fit: "Fit", weight: float = 1.0, follows_rating: bool = False
    ) -> tuple["ReviewTask", Vocabulary, int]:
        """Add the reviews to a fit. Also returns their vocabulary, and the epochs they need."""
        from xdcf.models.neural.engine.review_network import ReviewNetwork
        from xdcf.models.neural.engine.review_task import ReviewTask

        name = type(self).__name__
        vocabulary, words = learn_reviews(fit.train.review, self.max_words, self.min_count, name)
        symbols = (Characters if self._reads_characters else Words)(vocabulary)
        fit.depends_on(words.starts, words.codes)
        written = words.lengths > 0
        held = written & fit.held
        if not _FEWEST_TO_VALIDATE <= held.sum() < written.sum():
            held[:] = False
        small, large = len(words.codes) < _SMALL_CORPUS, len(words.codes) >= _LARGE_CORPUS
        suitable_dropout = 0.2 if small else 0.1
        own = ReviewShape(
            len(symbols.counts),
            self._reads_characters,
            self.word_size,
            self.hidden_size or (128 if large else 96),
            self.lstm_layers,
            self.tie_words,
            large and self.tie_words and fit.shape.factors > 0,
            follows_rating,
            float(fit.train.rows.stars[written].mean()),
        )
        task = fit.tasks["review"] = ReviewTask(
            ReviewNetwork(fit.shape, own, fit.vectors if fit.shape.factors else None),
            fit.pairs,
            fit.train.rows.stars,
            symbols.spell(words),
            symbols.counts,
            np.flatnonzero(written & ~held),
            np.flatnonzero(held),
            weight,
            self.batch_size or min(max(int(written.sum()) // 32, 8), 32),
            suitable_dropout if self.dropout is None else self.dropout,
            self.softmax_samples,
            self.precision,
            self.seed,
        )
        # A large corpus gives enough steps in a few passes, and a small one needs many.
        epochs = min(max(round(1150 / len(words.codes) ** 0.4), 2), 20)
        epochs = max(epochs, min(300 * task.batch_size // len(task.kept), 60))
        return task, vocabulary, epochs


def _unigram_costs(vocabulary: Vocabulary, corpus: Corpus) -> Doubles:
    counts = np.maximum(vocabulary.counts, 1)  # a marker may never have stood in training
    costs = -np.log(counts / counts.sum())
    return np.bincount(owners(corpus.starts), costs[corpus.codes], len(corpus.lengths)).astype(
        float
    )
