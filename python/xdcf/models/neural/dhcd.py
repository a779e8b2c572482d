"""The neural models of ratings: DHCD, the baselines that it builds on, and its ablations."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Final

import numpy as np

from xdcf.arrays import Floats
from xdcf.constraints import Constraint
from xdcf.data.index import Pairs
from xdcf.data.scale import LOWEST_STARS, STAR_SPAN
from xdcf.errors import SettingError
from xdcf.models.learned import Link
from xdcf.models.neural import engine
from xdcf.models.neural.engine.settings import Decoding, NeuralModel, RatingShape, Shape
from xdcf.models.neural.learned import BaselinePredictor, LearnedRatings
from xdcf.models.neural.text.vocabulary import MAX_WORDS, learn_reviews
from xdcf.models.neural.text_model import TextModel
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

    abilities = Abilities(own_distribution=True)

    def check_settings(self, loading: bool = False) -> None:
        super().check_settings(loading)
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


@dataclass(kw_only=True, eq=False, repr=False)
class CrossDomainModel(NeuralRatingModel):
    """Networks that know each row's domain.

    Settings:
        separate_networks: A network for each domain, not one with a few weights for each.
    """

    separate_networks: bool = setting(False, bool)

    def _shape(self, train: Training) -> Shape:
        pooled = super()._shape(train)
        return replace(pooled, domains=train.domain_count, separate=self.separate_networks)


@dataclass(kw_only=True, eq=False, repr=False)
class JointModel(TextModel[LearnedRatings], NeuralRatingModel):
    """Ratings and reviews from the same user and item vectors.

    Settings:
        rating_weight: The weight of the ratings' loss.
        review_weight: The weight of the reviews' loss.
        follow_rating: Show the LSTM the rating, so that a text's tone follows it.
    """

    rating_weight: float = setting(1.0, search=(0.1, 10))
    review_weight: float = setting(1.0)
    follow_rating: bool = setting(True, bool)

    def _fit(self, train: Training) -> LearnedRatings:
        trainer = engine.Trainer(self, train, self._shape(train))
        writer, epochs = self._add_reviews(trainer, self.review_weight, self.follow_rating)
        learned, best = self._learn_ratings(trainer, epochs, self.rating_weight)
        return replace(learned, writer=replace(writer, weights=best["review"]))

    def _stars_to_follow(self, pairs: Pairs) -> Floats:
        # The nearest level, since the network has only read reviews that had one.
        index = self._fitted.index
        levels = index.to_levels(self._fitted.learned.score(pairs, self._threads), pairs.domain)
        steps = index.level_counts[pairs.domain] - 1
        return (LOWEST_STARS + STAR_SPAN * levels / steps).astype(np.float32)

    def _explain(self, pairs: Pairs) -> list[str]:
        decoding = Decoding(self._fitted.settings.max_words, self._fitted.settings.seed)
        return self._write(pairs, self._stars_to_follow(pairs), decoding)


@dataclass(kw_only=True, eq=False, repr=False)
class DHCD(JointModel, CrossDomainModel):
    """The Deep Hybrid Cross Domain model (Doan and Sahebi, 2019): ratings and their reviews.

    A user has one vector v_u in all domains, and an item has its own, v_i. ReLU layers over
    [v_u; v_i] predict the rating, and an LSTM over [word2vec(t_j); v_u; v_i] predicts the review's
    next word. The loss is

        rating_weight · Σ (r − r̂)² − review_weight · Σ log p(word) + l2 · ‖v‖² + network_l2 · ‖Φ‖²

    with λ_r, λ_s and, for both penalties, λ in the paper. ``as_published()`` is the paper's model.
    The defaults train faster and generalise better; ``docs/reviews.md`` lists the differences.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class CDN(CrossDomainModel):
    """The cross-domain network: DHCD without reviews, as its paper reads Elkahky et al. (2015)."""


@dataclass(kw_only=True, eq=False, repr=False)
class CFGCN(JointModel):
    """Collaborative filtering with a generative concatenative network (Ni et al., 2017).

    Ratings and an LSTM share user and item vectors as in DHCD, but the domains are pooled.
    """

    _published: ClassVar[dict[str, Any]] = {"product": True}
