"""Learning how to weigh the signals, from validation cases.

The blend starts as a fixed weighted sum. The sum's weights are learned first, then a small network
that corrects it. Each is drawn toward what came before, and is kept only as far as cases that it
did not learn from bear it out.
"""

from contextvars import ContextVar
from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, Floats
from xdcf.ranking.query import STAND_INS, served_by
from xdcf.ranking.scorer import DEPTH, LOG_USERS, Blend, Scorer, Signals
from xdcf.ranking.training.cases import Cases, Validation, case_count, of_placement, sampled
from xdcf.ranking.training.examples import Examples, ExampleWriter, Schedule, trained

# Chosen by their NDCG on validation rows (bench/README.md).
_INITIAL_WEIGHTS: Final = {
    "popularity.log_share": 0.9,
    "markets.lift": 0.9,
    "history.relative_score": 5,
    "constant": -10,
}
_INITIAL_LINK_WEIGHT: Final = 3.0  # of all links together
_INITIAL_COSINE_WEIGHT: Final = 3.0
_SUM_CASES: Final = 1500
_SUM: Final = Schedule(60, 0.08, tail=2, ridge=10)
_NETWORK: Final = Schedule(800, 0.012, tail=0.5, ridge=5, margin=1.5, batch=64, is_linear=False)
# Beside the default, a placement gets all its cases and steps in a fit that is the size of so many
# events, and in a smaller one a share of them, so that it stays quick.
_FULL_EFFORT: Final = {"next": 1_000_000, "visit": 2_000_000, "cart": 1_000_000}
_LEAST_EFFORT: Final = 0.2
_MOST_CASES: Final = 12_000
_DISTILLATION: Final = Schedule(60, 0.06, tail=5, ridge=0)
# A power of the network's probabilities, so that its first entries count most.
_SHARPNESS: Final = 2
_LEAST_CASES: Final = 60
# An item with this many times the users of the most popular held-out one is a hit (scorer.py).
_USUAL_GROWTH: Final = 1.4
# With a smaller share of items that have one user, the blend knows nothing of such items.
_RARE_SHARE: Final = 0.02

# The depth is the first of these whose lists expect this share of the reference depth's hits. A
# deep search is slow, so it must be clearly needed.
_DEPTHS: Final = {DEPTH: 0.998, 144: 0.998, 216: 0.996, 320: 0.994, 480: 0.98, 1000: 0}
_REFERENCE_DEPTH: Final = 1500
_RECALL_CASES: Final = 150

# An evaluation of the default lists sets this, to spare its many fits the other placements.
only_default: Final = ContextVar("only_default", default=False)

_LEADING: Final = 10  # the items of a list that set its temperature
_POWERS: Final = np.geomspace(0.4, 2, 5)  # of the probabilities; the best is interpolated
_PRIOR_HITS: Final = 3  # as the blend has them
_TOTAL_CASES: Final = 500  # for the regression of the sum of a user's scores
_TOTAL_RIDGE: Final = 0.5


def fit_blends(
    signals: Signals, validation: Validation, default: str, size: int, writer: ExampleWriter
) -> dict[str, Blend]:
    """Of each placement that has enough cases. ``signals`` are any of those in ``validation``."""
    blends: dict[str, Blend] = {}
    taught = {name: of_placement(validation, name) for name in (default, *STAND_INS)}
    taught = {x: y for x, y in taught.items() if x == default or case_count(y) >= _LEAST_CASES}
    usual = {default, default if signals.stats.users_return else served_by("visit", taught)}
    for placement, cases in taught.items():
        effort = 1.0
        if placement not in usual:
            if only_default.get():
                continue
            effort = float(np.clip(size / _FULL_EFFORT[placement], _LEAST_EFFORT, 1))
            cases = sampled(cases, int(effort * _MOST_CASES))
        blend = _fit_blend(signals, cases, effort, writer)
        # A cart is searched no more deeply than the default, so that it is about as quick.
        has_own_depth = placement in usual or (placement == "next" and effort == 1)
        depth = _depth(blend, placement, cases, writer.threads) if has_own_depth else None
        blends[placement] = replace(blend, depth=depth or blends[default].depth)
    return blends


def _fit_blend(signals: Signals, cases: Validation, effort: float, writer: ExampleWriter) -> Blend:
    users = np.rint(signals.item_users)
    knows_rare_items = bool((users == 1).sum() > _RARE_SHARE * (users > 0).sum())
    blend = linear_blend(signals, _initial_weights(signals))
    blend = replace(blend, knows_rare_items=knows_rare_items)
    if case_count(cases) < _LEAST_CASES:
        return blend

    rng = np.random.default_rng([writer.seed, 4])
    few = writer.write(blend.retrieval_weights, sampled(cases, int(effort**0.5 * _SUM_CASES)))
    blend.weights[signals.features.index("constant"), -1] -= _log_total(blend, few)
    weights = trained(blend, few, signals, _SUM, rng).weights
    summed = replace(blend, weights=weights, retrieval_weights=weights[:-1, -1].copy())
    examples = writer.write(summed.retrieval_weights, cases)
    plenty = np.clip(len(examples) / _MOST_CASES, 1, 2)
    schedule = replace(_NETWORK, steps=int(effort * plenty * _NETWORK.steps))
    network = trained(summed, examples, signals, schedule, rng)

    outputs = examples.outputs(network.weights)
    network = replace(_tempered(network, examples, outputs), cases=len(examples))
    most_users = max(each.item_users.max() for each, _ in cases)
    network.limits[1, signals.features.index(LOG_USERS)] = np.log1p(_USUAL_GROWTH * most_users)
    if len(signals.members) <= DEPTH // 2:  # every item is a candidate
        return network
    # The sum that picks candidates does best by imitating the network that will rank them.
    distilled = trained(summed, _labelled(examples, outputs), signals, _DISTILLATION, rng)
    return replace(network, retrieval_weights=distilled.weights[:-1, -1].copy())


def single_blend(signals: Signals, name: str) -> Blend:
    """One signal's own order. Popularity only orders the items that it says nothing about."""
    signal, initial = signals.fitted[name], _initial_weights(signals)
    if not (signal.links or signal.embeddings or signal.sparse_embeddings or signal.own_history):
        first_column = {f"{name}.{column}": 1.0 for column in list(signal.columns)[:1]}
        return linear_blend(signals, first_column | {"constant": initial["constant"]})
    weights = initial | {"popularity.log_share": 1e-3}
    for part in signals.embeddings:
        weights |= {f"{part}.cosine": 0, f"{part}.stand_in_cosine": 0}
        weights |= {f"{part}.score": 1, f"{part}.log_score": 1}
    weights |= {f"{part}.cosine": 1e-3 if signal.links else 1 for part in signals.sparse_embeddings}
    retrieval = linear_blend(signals, initial if signal.embeddings else weights).retrieval_weights
    # Only a deep search finds the order of a score by the cosine.
    depth = _REFERENCE_DEPTH if signal.embeddings else DEPTH
    return replace(linear_blend(signals, weights), retrieval_weights=retrieval, depth=depth)


def _initial_weights(signals: Signals) -> dict[str, float]:
    by_score = {
        f"{name}.{label}.relative_score": weighting
        for name, links in signals.links.items()
        for label, weighting in links.weightings.items()
    }
    usual = sum(each.initial_weight for each in by_score.values() if each.of != "current")
    scale = _INITIAL_LINK_WEIGHT / np.sqrt(usual or 1)
    of_links = {name: scale * each.initial_weight for name, each in by_score.items()}
    spaces = signals.embeddings.items()
    cosines = [f"{name}.stand_in_cosine" if x.space else f"{name}.cosine" for name, x in spaces]
    return _INITIAL_WEIGHTS | of_links | dict.fromkeys(cosines, _INITIAL_COSINE_WEIGHT)


def linear_blend(signals: Signals, by_name: dict[str, float]) -> Blend:
    """The blend that is this weighted sum in both stages."""
    by_feature = np.array([by_name.get(name, 0) for name in signals.features], np.float32)
    weights = np.zeros((len(by_feature) + 1, _core.BLEND_UNITS), np.float32)
    weights[:, -1] = *by_feature, 1
    limits = np.repeat([[-1e4], [1e4]], len(by_feature), axis=1).astype(np.float32)
    return Blend(signals.features, by_feature, weights, limits)


def _log_total(blend: Blend, examples: Examples) -> float:
    """The logarithm of what a usual list's probabilities add up to."""
    whole_lists = np.argsort(-examples.anchors, kind="stable")[:300].astype(np.int32)
    probabilities = np.exp(examples.outputs(blend.weights, whole_lists).astype(float))
    totals = (probabilities * examples.sample_weights[whole_lists]).sum(axis=1)
    return float(np.median(np.log(totals + 1e-12)))


def _labelled(examples: Examples, outputs: Floats) -> Examples:
    """The examples, with a blend's probabilities for labels."""
    below_best = (outputs - outputs.max(axis=1, keepdims=True)).clip(-20)
    masses = np.exp(_SHARPNESS * below_best) * examples.sample_weights
    labels = masses / masses.sum(axis=1, keepdims=True)
    return replace(examples, labels=labels, anchors=0 * examples.anchors)


def _depth(blend: Blend, placement: str, validation: Validation, threads: int) -> int:
    if not blend.cases or len(validation[0][0].members) <= DEPTH:
        return DEPTH
    validation = sampled(validation, _RECALL_CASES)
    scorers = {signals: Scorer(signals, {placement: blend}) for signals in dict(validation)}
    # Items that are new to the user are the harder ones to find.
    requests = [(scorers[x], cases.query.changed(exclude_seen=True)) for x, cases in validation]

    def hits(depth: int) -> Array:
        lists = [scorer.top(query, 10, threads, depth) for scorer, query in requests]
        return np.vstack([each.scores for each in lists]).sum(axis=1) + 1e-30

    most = hits(_REFERENCE_DEPTH)
    return next(x for x, least in _DEPTHS.items() if not least or (hits(x) / most).mean() >= least)


def _tempered(blend: Blend, examples: Examples, outputs: Floats) -> Blend:
    """At the temperature that gives the leading items their shares of the held-out events."""
    weights, outputs = examples.sample_weights, outputs - outputs.max(axis=1, keepdims=True)
    leads = (outputs > np.partition(outputs, -_LEADING)[:, -_LEADING, None]) & (weights == 1)
    found = (leads[:, : -_core.SAMPLED_ROWS] * examples.shares).sum()
    masses = (np.exp(np.float32(power) * outputs.clip(-30)) * weights for power in _POWERS)
    expected = [((x * leads).sum(axis=1) / x.sum(axis=1)).sum() for x in masses]
    trust = found / (found + _PRIOR_HITS) * (expected[-1] > 1.1 * expected[0])
    tempered = blend.weights.copy()
    tempered[-1] *= np.interp(found, expected, _POWERS) ** trust
    return replace(blend, weights=tempered)


def normalised(
    blends: dict[str, Blend], signals: Signals, of_all_items: list[Cases], writer: ExampleWriter
) -> dict[str, Blend]:
    """Make a score the item's expected share of the user's events, for the final ``signals``.

    The sum of a user's scores would take a pass over all items. So a few leading items, the head,
    are added up, and the rest is regressed on them and on the features of the user. No filter
    changes either. The default blend also serves "again", among what the user has.
    """
    found, sold = blends.copy(), signals.item_users > 0
    of_sold = [(signals, cases.asking(allowed=sold)) for cases in of_all_items]
    for placement, blend in blends.items():
        whole = of_placement(of_sold, placement)
        if not case_count(whole):
            continue
        examples = writer.write(blend.retrieval_weights, sampled(whole, _TOTAL_CASES))
        rows = examples.features.reshape(*examples.labels.shape, -1)
        first_stage = rows[:, : -_core.SAMPLED_ROWS] @ blend.retrieval_weights
        rows.clip(*blend.limits, out=rows)
        outputs = examples.outputs(blend.weights)
        masses = np.exp(outputs.astype(float)) * examples.sample_weights
        found[placement] = _with_total(blend, rows[:, 0], masses, first_stage)
        if placement == next(iter(blends)) and signals.stats.repeats and signals.uses_own_history:
            bought = masses * rows[:, :, blend.features.index("history.seen")].round()
            found["again"] = _with_total(blend, rows[:, 0], bought, first_stage)
    return found


def _with_total(blend: Blend, features: Floats, masses: Doubles, first_stage: Floats) -> Blend:
    """With ``total_weights`` for lists of these ``masses``, whose users have these ``features``."""
    order = np.where(masses[:, : first_stage.shape[1]] > 0, -first_stage, np.inf).argsort(axis=1)
    heads = np.sort(np.take_along_axis(masses, order[:, : _core.HEAD_ROWS], 1))
    weights = np.zeros(len(blend.features) + 1, np.float32)
    weights[-1] = 1
    if (full := heads[:, 0] > 0).any():
        totals, weak = masses[full].sum(axis=1), heads[full, : _core.HEAD_ROWS // 2].sum(axis=1)
        tails = (totals - heads[full].sum(axis=1)).clip(0.01 * weak)
        of_user = np.flatnonzero([name.startswith("user.") for name in blend.features])
        inputs = np.column_stack([features[full][:, of_user], np.log(weak)])
        centred = inputs - inputs.mean(axis=0)
        gram = centred.T @ centred + _TOTAL_RIDGE * np.eye(inputs.shape[1])
        weights[[*of_user, -1]] += np.linalg.solve(gram, centred.T @ np.log(tails / weak))
        foretold = np.exp(inputs @ weights[[*of_user, -1]])
        whole = totals - tails + foretold * tails.sum() / foretold.sum()
        shortfall = (tails / whole).sum() / (foretold / whole).sum()
        weights[blend.features.index("constant")] = np.log(shortfall)
    return replace(blend, total_weights=weights)
