"""Collaborative deep learning."""

from dataclasses import dataclass
from typing import Any, ClassVar, Final

from xdcf.models.abilities import Abilities
from xdcf.models.neural.learned import LearnedRatings
from xdcf.models.neural.rating_model import NeuralRatingModel
from xdcf.models.neural.vocabulary import MAX_WORDS, learn_reviews
from xdcf.models.settings import setting
from xdcf.models.training import Training

# The words in an item's bag. The autoencoder's cost grows with them.
_BAG_WORDS: Final = 2000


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
        from xdcf.models.neural.engine.content_task import Autoencoder, ContentTask, item_words

        fit = self._begin(train)
        _, corpus = learn_reviews(train.review, self.max_words, self.min_count, "CDL")
        fit.depends_on(corpus.starts, corpus.codes)
        # A held-out row's review would give its rating away to the validation.
        kept = (~fit.held).nonzero()[0]
        bags = item_words(corpus.take(kept), fit.pairs.item[kept], train.item_count, _BAG_WORDS)
        network = Autoencoder(bags.shape[1], self.hidden_size, fit.vectors)
        fit.tasks["words"] = ContentTask(
            network, bags, self.content_weight, self.anchor, self.noise
        )
        return self._learn_ratings(fit)[0]
