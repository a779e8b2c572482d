"""The text side of a neural model, and the baselines that know nothing but text."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Final, Literal, TypeVar

import numpy as np
import pandas as pd

from xdcf.arrays import Floats, owners
from xdcf.constraints import Constraint
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_table
from xdcf.data.table import Table
from xdcf.data.unknown import Unknown, report_unknown
from xdcf.errors import DataError, UnsupportedError
from xdcf.models.neural import engine
from xdcf.models.neural.engine.settings import Decoding, NeuralModel, ReviewShape, Shape
from xdcf.models.neural.learned import LearnedRatings, LearnedText, ReviewWriter
from xdcf.models.neural.text.vocabulary import MAX_WORDS, learn_reviews
from xdcf.models.settings import Abilities, setting
from xdcf.models.training import Training

N = TypeVar("N", bound=LearnedRatings | LearnedText)

# Tuned on Amazon reviews. A small corpus gets more dropout; a large one gets a
# wider LSTM, and a second vector for each word.
_SMALL_CORPUS: Final = 200_000  # tokens
LARGE_CORPUS: Final = 1_000_000
_DROPOUT, _SMALL_DROPOUT = 0.1, 0.2
_HIDDEN_SIZE, _LARGE_HIDDEN_SIZE = 96, 128
_FEWEST_STEPS: Final = 300


@dataclass(kw_only=True, eq=False, repr=False)
class TextModel(NeuralModel[N]):
    """A model that writes reviews.

    Settings:
        word_size: The size of the word vectors.
        hidden_size: The LSTM's width.
        lstm_layers: The LSTM's depth.
        tie_words: Train the word vectors, and use them in the softmax too.
        dropout: The share of units dropped in training. Above 0, rare IDs are also hidden.
        min_count: How often a word must occur to be known.
        max_words: The words and marks that are read of each review.
        softmax_samples: Negative samples for each word in training. ``None`` is the full softmax.
        precision: Of the softmax. ``"auto"`` is bfloat16 on a GPU that has it, else float32.
    """

    word_size: int = setting(64, int, low=1, high=2048)
    hidden_size: int | None = setting(None, int, low=1, high=4096)
    lstm_layers: int = setting(1, int, low=1, high=8)
    tie_words: bool = setting(True, bool)
    dropout: float | None = setting(None, high=0.9, search=(0, 0.5))
    min_count: int | None = setting(None, int, low=1)
    max_words: int = setting(100, int, low=1, high=MAX_WORDS)
    softmax_samples: int | None = setting(256, int, low=16, optional=True)
    precision: str = setting("auto", choices=("auto", "float32", "bfloat16"))

    abilities = Abilities(reads_reviews=True, writes_text=True)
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
        """An invented review for each pair. ``xdcf.quotes`` gives real sentences instead.

        Args:
            pairs: A table or file of users and items.
            temperature: 0 always takes the likeliest word; higher is more varied.
            top_p: Draw from the likeliest words that hold this share of the probability.
            max_words: The most words and marks in a text. By default, the model's setting.
            seed: The same rows and seed give the same texts. By default, the model's.
            rating: The rating that the text should follow. By default, the predicted one.
            guidance: How far to exaggerate the words of an unusual rating; 0 for not at all.
            unknown: Whether to ``"warn"`` of new IDs, ``"raise"`` or ``"ignore"`` them.
        """
        settings = self._fitted.settings
        max_words = settings.max_words if max_words is None else max_words
        seed = settings.seed if seed is None else seed
        decoding = Decoding(max_words, seed, temperature, top_p, guidance)
        table = read_table(pairs, "pairs")
        codes = self._encode(table, unknown)
        stars = self._stars_to_follow(codes) if rating is None else self._given_stars(codes, rating)
        texts = self._write(codes, stars, decoding)
        return pd.Series(texts, table.labels, dtype=str, name="generated_review")

    def review_losses(self, ratings: Any, *, unknown: Unknown = "warn") -> pd.DataFrame:
        """For each row: its review's ``words`` and ``symbols``, and −log p of it in all.

        ``loss`` is this model's, and ``unigram_loss`` that of the training words' plain shares.
        The rating is never read. A row without a review has no words.

        Args:
            ratings: A table or file of users, items and reviews.
            unknown: Whether to ``"warn"`` of new IDs, ``"raise"`` or ``"ignore"`` them.
        """
        table, writer = read_table(ratings, "pairs"), self._writer
        if table.review is None:
            raise DataError("These rows have no review column, so there is no text to score.")
        pairs = self._encode(table, unknown)
        corpus = writer.vocabulary.encode(table.review)
        spelt = writer.symbols.spell(corpus)
        with engine.using_threads(self._threads):
            losses = engine.review_losses(writer.network(self.device), pairs, spelt)
        counts = np.maximum(writer.vocabulary.counts, 1)  # a marker may never have occurred
        by_word = -np.log(counts / counts.sum())[corpus.codes]
        unigram = np.bincount(owners(corpus.starts), by_word, len(losses)).astype(float)
        columns = {"words": corpus.lengths, "symbols": spelt.lengths, "loss": losses}
        return pd.DataFrame(columns | {"unigram_loss": unigram}, table.labels)

    def perplexity(
        self, ratings: Any, *, per: Literal["word", "symbol"] = "word", unknown: Unknown = "warn"
    ) -> float:
        """exp of the mean over reviews of each review's mean −log p (the paper's equation 5).

        Args:
            ratings, unknown: As in ``review_losses``.
            per: ``"symbol"`` divides a character model's loss by characters, not by words.
        """
        Constraint(choices=("word", "symbol")).check("per", per)
        rows = self.review_losses(ratings, unknown=unknown)
        rows = rows[rows["words"] > 0]
        if rows.empty:
            raise DataError("None of these rows has a review, so there is no text to score.")
        return float(np.exp((rows["loss"] / rows[f"{per}s"]).mean()))

    @property
    def _writer(self) -> ReviewWriter:
        writer = self._fitted.learned.writer
        assert writer is not None
        return writer

    def _encode(self, table: Table, unknown: Unknown) -> Pairs:
        """The rows in the network's codes. No ID is unknown to a network that reads none."""
        pairs = self.index.encode(table)
        asked = {"user": (table.user, pairs.user), "item": (table.item, pairs.item)}
        report_unknown(unknown if self._writer.shape.factors else "ignore", asked)
        return self._fitted.as_learned(pairs)

    def _stars_to_follow(self, pairs: Pairs) -> Floats | None:
        """The stars that each pair's text should follow."""
        return None

    def _given_stars(self, pairs: Pairs, rating: float) -> Floats:
        if not self._writer.own.follows_rating:
            raise UnsupportedError(f"The text of {self!r} follows no rating; DHCD's does.")
        Constraint(low=-np.inf).check("rating", rating)
        index, ratings = self._fitted.index, np.full(len(pairs.user), float(rating))
        index.require_on_scale(ratings, pairs.domain, "rating=")
        return index.to_stars(ratings, pairs.domain)

    def _write(self, pairs: Pairs, stars: Floats | None, decoding: Decoding) -> list[str]:
        with engine.using_threads(self._threads):
            network = self._writer.network(self.device)
            return engine.Decoder(network, self._writer.symbols, decoding).write(pairs, stars)

    def _add_reviews(
        self, trainer: "engine.Trainer", weight: float = 1.0, follows_rating: bool = False
    ) -> tuple[ReviewWriter, int]:
        """Give the trainer the reviews. Returns a writer without weights, and the epochs needed."""
        train, shape, name = trainer.train, trainer.shape, type(self).__name__
        vocabulary, words = learn_reviews(train.review, self.max_words, self.min_count, name)
        symbols = vocabulary.symbols(self._reads_characters)
        trainer.depends_on(words.starts, words.codes)
        tokens = len(words.codes)
        large = tokens >= LARGE_CORPUS
        own = ReviewShape(
            symbols=len(symbols.counts),
            characters=self._reads_characters,
            word_size=self.word_size,
            hidden_size=self.hidden_size or (_LARGE_HIDDEN_SIZE if large else _HIDDEN_SIZE),
            layers=self.lstm_layers,
            tied=self.tie_words,
            styles=large and self.tie_words and shape.factors > 0,
            follows_rating=follows_rating,
            usual_stars=float(train.rows.stars[words.lengths > 0].mean()),
        )
        network = engine.ReviewNetwork(shape, own, trainer.embeddings)
        usual = _SMALL_DROPOUT if tokens < _SMALL_CORPUS else _DROPOUT
        dropout = usual if self.dropout is None else self.dropout
        options = dropout, self.softmax_samples, self.precision
        task = engine.ReviewTask(trainer, network, symbols.spell(words), symbols.counts, *options)
        trainer.tasks["review"], task.weight = task, weight
        # From 2 for a large corpus to 20 for a small one, or up to 60 for enough steps.
        epochs = min(max(round(1150 / tokens**0.4), 2), 20)  # 6 for 500,000 tokens
        for_steps = min(_FEWEST_STEPS * task.batch_size // len(task.rows), 60)
        return ReviewWriter(shape, {}, own, vocabulary), max(epochs, for_steps)


@dataclass(kw_only=True, eq=False, repr=False)
class WordLSTM(TextModel[LearnedText]):
    """DHCD's review network without its context: the paper's W-LSTM."""

    def _fit(self, train: Training) -> LearnedText:
        trainer = engine.Trainer(self, train, Shape(0, 0, factors=0, domains=1, separate=False))
        writer, epochs = self._add_reviews(trainer)
        state = trainer.run(epochs)
        return LearnedText(replace(writer, weights=state.best["review"]), state.losses)


@dataclass(kw_only=True, eq=False, repr=False)
class CharLSTM(WordLSTM):
    """The same network over characters: the paper's C-LSTM.

    It spells the words that the word models see, so its perplexity per word compares with theirs.
    """

    _reads_characters = True
