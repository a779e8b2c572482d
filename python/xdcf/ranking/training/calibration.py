"""Making a score the item's expected share of the user's events.

A temperature makes the leading items' shares those that held-out events give them. The sum of a
user's scores would take a pass over all items. So a few leading items, the head, are added up, and
the rest is regressed on them and on the features of the user. No filter changes either.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Doubles, Floats
from xdcf.ranking.scorer import Blend, Signals
from xdcf.ranking.training.cases import ALL_ITEMS, Cases, case_count, sampled
from xdcf.ranking.training.examples import Examples, ExampleWriter

_LEADING: Final = 10
_POWERS: Final = np.geomspace(0.4, 2, 5)  # of the probabilities; the best is interpolated
_PRIOR_HITS: Final = 3  # as the blend has them
_CASES: Final = 500
_RIDGE: Final = 0.5


def tempered(blend: Blend, examples: Examples, outputs: Floats) -> Blend:
    """``outputs`` are the blend's for the ``examples``."""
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
    blends: dict[str, Blend], signals: Signals, all_cases: list[Cases], writer: ExampleWriter
) -> dict[str, Blend]:
    """For the final ``signals``. The default blend also serves "again", among what the user has."""
    found, sold = blends.copy(), signals.item_users > 0
    for placement, blend in blends.items():
        whole = [
            (signals, cases.asking(allowed=sold))
            for cases in all_cases
            if cases.scope == ALL_ITEMS and cases.query.placement == placement
        ]
        if not case_count(whole):
            continue
        examples = writer.write(blend.retrieval_weights, sampled(whole, _CASES))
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
        gram = centred.T @ centred + _RIDGE * np.eye(inputs.shape[1])
        weights[[*of_user, -1]] += np.linalg.solve(gram, centred.T @ np.log(tails / weak))
        foretold = np.exp(inputs @ weights[[*of_user, -1]])
        whole = totals - tails + foretold * tails.sum() / foretold.sum()
        shortfall = (tails / whole).sum() / (foretold / whole).sum()
        weights[blend.features.index("constant")] = np.log(shortfall)
    return replace(blend, total_weights=weights)
