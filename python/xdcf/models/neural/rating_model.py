"""The rating side of a neural model, and the baselines that write no text."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Final

import numpy as np

from xdcf.arrays import Floats
from xdcf.constraints import Constraint
from xdcf.errors import SettingError
from xdcf.models.learned import Link
from xdcf.models.neural import engine
from xdcf.models.neural.engine.settings import NeuralModel, RatingShape, Shape
from xdcf.models.neural.learned import BaselinePredictor, LearnedRatings
from xdcf.models.neural.text.vocabulary import MAX_WORDS, learn_reviews
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import Abilities, setting
from xdcf.models.training import Training

_EPOCHS: Final = 12  # tuned, with the other defaults, on the data of bench/test_neural.py
# With fewer held-out rows, the link is fitted on the baseline's cross-validated scores.
_ROWS_FOR_A_LINK: Final = 100


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralRatingModel(NeuralModel[LearnedRatings], RatingModel[LearnedRatings]):
    """User and item vectors under ReLU layers, pooled over the domains.

    Settings:
        factors: The size of the user and item vectors.
        layers: The width of each ReLU layer. With none, the rating is the vectors' product.
        offsets: Let the network correct shrunk user and item offsets, not only the mean.
        product: Add a product of second vectors, which only the ratings train.
        l2: The penalty on the vectors. By default, from the noise and the ratings for each ID.
    """

    factors: int = setting(48, int, low=1, high=1024, search=[8, 20, 48])
    layers: tuple[int, ...] = (64, 32, 16, 8)
    offsets: bool = setting(True, bool)
    product: bool = setting(True, bool)
    l2: float | None = setting(None, search=(1, 100))

    learned_type = LearnedRatings
    abilities = Abilities(own_distribution=True)

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.layers, tuple | list) or len(self.layers) > 32:
            wanted = "up to 32 sizes, such as (64, 32)"
            raise SettingError(f"layers must be {wanted}, not {self.layers!r}.")
        for size in self.layers:
            Constraint(int, low=1, high=4096).check("Each of layers", size)

    def _shape(self, train: Training) -> Shape:
        return Shape(train.user_count, train.item_count, self.factors, domains=1, separate=False)

    def _fit(self, train: Training) -> LearnedRatings:
        return self._learn_ratings(engine.Trainer(self, train, self._shape(train)))[0]

    def _learn_ratings(
        self, trainer: "engine.Trainer", epochs: int = _EPOCHS, weight: float = 1.0
    ) -> tuple[LearnedRatings, dict[str, dict[str, Floats]]]:
        """Train on the ratings beside the trainer's other tasks, and return their weights too."""
        train, pairs, l2 = trainer.train, trainer.pairs, self.l2
        baseline, out_of_fold = BaselinePredictor.fit(train, self.seed, self._threads)
        start = out_of_fold
        if not self.offsets:
            baseline = BaselinePredictor.of_means(train)
            start = baseline.score(pairs)
        if l2 is None:
            # A product of vectors keeps only the patterns whose singular values exceed its
            # penalty. This is about half the largest that the residuals would have as pure noise.
            per_id = [np.bincount(codes)[codes].mean() for codes in pairs[:2]]
            l2 = float((train.rows.stars - out_of_fold).std() * np.sqrt(per_id).sum() / 2)
        own = RatingShape(tuple(map(int, self.layers)), self.product)
        task = engine.RatingTask(trainer, own, train.rows.stars - start, l2, self.offsets)
        trainer.tasks["rating"], task.weight = task, weight
        state = trainer.run(epochs)

        weights, held = state.best["rating"], task.held
        learned = LearnedRatings(trainer.shape, weights, own, baseline, 1.0, state.losses)
        with engine.using_threads(self._threads):
            corrections = learned.network().corrections(pairs.take(held))
        trust = task.trust(corrections)
        # The link needs scores of rows that were not fitted. The offsets have them for every row.
        rows, scores = np.arange(len(train)), out_of_fold
        if len(held) >= _ROWS_FOR_A_LINK:
            rows, scores = held, start[held] + trust * corrections
        link = Link.fit(train.index, scores, train.levels()[rows], pairs.domain[rows])
        return replace(learned, trust=trust, link=link), state.best


@dataclass(kw_only=True, eq=False, repr=False)
class NCF(NeuralRatingModel):
    """r̂ = ReLU layers over [v_u; v_i] + p_u · q_i, with separate vectors (He et al., 2017).

    It is fitted to ratings by squared error. Given several domains it pools them, which is the
    DHCD paper's cdNCF.
    """

    _published: ClassVar[dict[str, Any]] = {"product": True}


@dataclass(kw_only=True, eq=False, repr=False)
class CDL(NeuralRatingModel):
    """r̂ = v_u · v_i, with v_i drawn toward a code of the item's reviews (Wang et al., 2015).

    The code is the middle of a denoising autoencoder of the item's bag of words. The loss adds
    ``content_weight`` × its squared error, and ``anchor`` × ‖v_i − code‖².

    Settings:
        hidden_size: The width of the autoencoder's outer layers.
        noise: The share of an item's words that are dropped from its input.
        content_weight: The weight of the autoencoder's loss.
        anchor: How strongly an item's vector is drawn toward its code.
        min_count: How often a word must occur to be known.
        max_words: The words and marks that are read of each review.
    """

    layers: tuple[int, ...] = ()
    product: bool = setting(False, bool)
    hidden_size: int = setting(64, int, low=1, high=4096)
    noise: float = setting(0.3, high=0.9)
    content_weight: float = setting(10.0, search=(0.1, 100))
    anchor: float = setting(10.0, search=(0.1, 100))
    min_count: int | None = setting(None, int, low=1)
    max_words: int = setting(100, int, low=1, high=MAX_WORDS)

    abilities = Abilities(reads_reviews=True)
    _published: ClassVar[dict[str, Any]] = {"layers": (), "hidden_size": 64}

    def _fit(self, train: Training) -> LearnedRatings:
        trainer = engine.Trainer(self, train, self._shape(train))
        _, corpus = learn_reviews(train.review, self.max_words, self.min_count, "CDL")
        trainer.depends_on(corpus.starts, corpus.codes)
        task = engine.ContentTask(trainer, corpus, self.hidden_size, self.anchor, self.noise)
        trainer.tasks["words"], task.weight = task, self.content_weight
        return self._learn_ratings(trainer)[0]
