"""The metrics of predicted ratings, of lists and of reviews. Those of lists are trec_eval's."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Final

import numpy as np
import pandas as pd
import scipy

from xdcf.arrays import Array, Doubles, places_within
from xdcf.constraints import Constraint
from xdcf.data.index import Pairs
from xdcf.errors import DataError, MissingExtraError
from xdcf.models.rating_model import RatingModel

RATING_METRICS: Final = ("rmse", "mae", "log_loss")
LIST_METRICS: Final = ("recall", "precision", "ndcg", "map", "hit_rate", "mrr")
_BINS: Final = 10
_LEAST_PROBABILITY: Final = 1e-15
# Ranks that are less likely than this to reach a sample's top k are not looked for.
_NEGLIGIBLE: Final = 1e-9
_ROUGE: Final = {"rouge1": "rouge_1", "rouge2": "rouge_2", "rougeL": "rouge_l"}


def sign_of(metric: str) -> int:
    """1 if more is better, and -1 if less is."""
    return -1 if metric in RATING_METRICS else 1


def mean_of(metric: str, total: Any, count: Any) -> Any:
    """A metric from its total over so many rows or lists. RMSE's total is of squared errors."""
    return (total / count) ** (0.5 if metric == "rmse" else 1)


def probability_scores(
    model: RatingModel[Any], pairs: Pairs, ratings: Doubles
) -> tuple[Doubles, pd.DataFrame]:
    """Each rating's log loss, and the sums for ``calibration`` by level and bin of probability."""
    index, domain, levels = model.index, pairs.domain, model.levels
    given = index.level_columns[domain, index.to_levels(index.to_stars(ratings, domain), domain)]
    probabilities, rows = model.level_probabilities(pairs), np.arange(len(ratings))
    log_losses = -np.log(np.maximum(probabilities[rows, given], _LEAST_PROBABILITY))

    cell, size = (probabilities * _BINS).astype(np.intp), len(levels) * _BINS
    np.minimum(cell, _BINS - 1, out=cell)
    cell += np.arange(len(levels)) * _BINS
    sums = {"rows": np.bincount(cell.ravel(), minlength=size)}
    sums["predicted"] = np.bincount(cell.ravel(), probabilities.ravel(), size)
    sums["observed"] = np.bincount(cell[rows, given], minlength=size)
    return log_losses, pd.DataFrame(sums, pd.Index(levels.repeat(_BINS), name="level"))


def calibration(bins: pd.DataFrame) -> pd.DataFrame:
    """From the sums of ``probability_scores``, each bin's ``predicted`` and ``observed`` share."""
    used = bins[bins["rows"] > 0].reset_index()
    return used.assign(predicted=used.predicted / used.rows, observed=used.observed / used.rows)


def list_metrics(owner: Array, rank: Doubles, k: int) -> pd.DataFrame:
    """A row for each list. Relevant item ``r`` has ``rank[r]`` in the list ``owner[r]``.

    Ranks count from 0, and are infinite for an item that is not listed. The relevant items are
    sorted by list and then by rank, and every list has one.
    """
    ideal_rank, is_hit = places_within(owner), rank < k
    relevant, hits = np.bincount(owner), np.bincount(owner, is_hit)
    dcg = np.bincount(owner, is_hit / np.log2(rank + 2))
    ideal_dcg = np.bincount(owner, (ideal_rank < k) / np.log2(ideal_rank + 2))
    precision_at_hit = is_hit * (ideal_rank + 1) / (rank + 1)
    scores: Any = {"recall": hits / relevant, "precision": hits / k, "ndcg": dcg / ideal_dcg}
    scores["map"] = np.bincount(owner, precision_at_hit) / relevant
    scores["hit_rate"] = (hits > 0).astype(float)
    scores["mrr"] = np.bincount(owner, precision_at_hit * (ideal_rank == 0))
    return pd.DataFrame(scores)


def sampled_metrics(
    owner: Array, rank: Doubles, k: int, irrelevant: Array, negatives: int
) -> pd.DataFrame:
    """As ``list_metrics``, with each relevant item ranked against a sample of ``negatives``.

    List ``u`` has ``irrelevant[u]`` items to draw from. The number of those drawn that outrank the
    relevant item is hypergeometric, so the expectation is exact and nothing is drawn. A list's row
    is the sum over its relevant items.
    """
    listed, places = np.isfinite(rank), np.arange(min(k, negatives + 1))
    ahead = (rank - places_within(owner))[listed, None]
    population = np.maximum(irrelevant[owner][listed, None], np.maximum(ahead, 1))
    drawn = np.minimum(population, negatives)
    probabilities = np.exp(scipy.stats.hypergeom.logpmf(places, population, ahead, drawn))
    expected = pd.DataFrame(probabilities) @ list_metrics(places, places.astype(float), k)
    return expected.groupby(owner[listed]).sum().reindex(range(len(irrelevant)), fill_value=0.0)


def sampled_depth(items: int, negatives: int, k: int) -> int:
    """How many of ``items`` can outrank one that may still reach a sample's top ``k``."""
    # The Poisson tail lies above the hypergeometric one.
    return int(np.ceil(items * scipy.special.gammainccinv(k, _NEGLIGIBLE) / negatives))


def text_scores(
    generated: Iterable[str], real: Iterable[str | None], *, max_words: int = 100
) -> "pd.Series[float]":
    """Corpus BLEU and mean ROUGE F-scores, from 0 to 100, and the share of distinct texts.

    Both sides are read as the models read them: in lower case, and in any script.

    Args:
        generated: The texts to score.
        real: The reviews, paired by position. Rows with none are left out.
        max_words: Each text is cut to this length.
    """
    try:
        from rouge_score.rouge_scorer import RougeScorer
        from sacrebleu.metrics.bleu import BLEU

        from xdcf.models.neural.text.tokens import tokenise
    except ImportError as error:
        raise MissingExtraError.of("text_scores", "neural") from error

    def spaced(text: object) -> str:
        return " ".join(tokenise(text, max_words)).lower() if isinstance(text, str) else ""

    Constraint(int, low=1).check("max_words", max_words)
    texts, reviews = list(map(spaced, generated)), list(map(spaced, real))
    if len(texts) != len(reviews):
        raise DataError(f"There are {len(texts):,} generated texts for {len(reviews):,} reviews.")
    if not any(reviews):
        raise DataError("None of these rows has a real review to compare with.")
    texts = [text for text, review in zip(texts, reviews, strict=True) if review]
    reviews = list(filter(None, reviews))

    # ROUGE's own tokeniser would drop every letter outside ASCII.
    scorer = RougeScorer(list(_ROUGE), tokenizer=SimpleNamespace(tokenize=_words))
    rouge = list(map(scorer.score, reviews, texts))
    scores = {"bleu": BLEU(tokenize="none", force=True).corpus_score(texts, [reviews]).score}
    for key, name in _ROUGE.items():
        scores[name] = 100 * float(np.mean([each[key].fmeasure for each in rouge]))
    return pd.Series(scores | {"distinct": len(set(texts)) / len(texts)})


def _words(text: str) -> list[str]:
    return [token for token in text.split() if token[0].isalnum()]
