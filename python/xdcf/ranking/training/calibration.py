"""Making each user's scores add up to about 1, so that a score is a share of their events.

The true sum would take a pass over all items. So its logarithm is regressed on the features of the
user, which no filter changes, and taken from the blend's linear term.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Array, Floats
from xdcf.ranking.scorer import MASSES, Blend
from xdcf.ranking.training.cases import ALL_ITEMS, Validation, case_count, sampled
from xdcf.ranking.training.examples import Examples

_CASES: Final = 600
_RIDGE: Final = 0.5


def calibrated(
    blend: Blend, placement: str, validation: Validation, seed: int, threads: int
) -> dict[str, Blend]:
    """By placement. The same blend serves "again", as a share of what a user buys again."""
    whole = [(signals, cases) for signals, cases in validation if cases.scope == ALL_ITEMS]
    if not case_count(whole):
        return {placement: blend}
    examples = Examples.of(blend.retrieval_weights, sampled(whole, _CASES), seed, threads)
    outputs = examples.outputs(blend.weights, np.arange(len(examples), dtype=np.int32), threads)
    masses = np.exp(outputs.astype(float)) * examples.sample_weights
    rows = examples.features.reshape(*outputs.shape, -1)
    blends = {placement: _normalised(blend, rows[:, 0], masses.sum(axis=1))}
    if (
        placement == "home"
        and blend.cases
        and "history.seen" in blend.features
        and whole[0][0].stats.repeats
    ):
        bought = masses * rows[:, :, blend.features.index("history.seen")]
        blends["again"] = _normalised(blend, rows[:, 0], bought.sum(axis=1))
    return blends


def _normalised(blend: Blend, features: Floats, totals: Array) -> Blend:
    if not (usable := totals > 0).any():
        return blend
    of_user = np.flatnonzero([name.startswith("user.") for name in blend.features])
    inputs, logs = features[usable][:, of_user].astype(float), np.log(totals[usable])
    centred = inputs - inputs.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + _RIDGE * np.eye(len(of_user)), centred.T @ logs)
    level = np.log(np.exp(logs - inputs @ slopes).mean())
    weights, limits = blend.weights.copy(), blend.limits.copy()
    places = [*of_user, blend.features.index("constant")]
    weights[places, -1] -= np.append(slopes, level) / weights[-1, -1]
    limits[:, np.isin(blend.features, MASSES)] = [[-1e4], [1e4]]
    return replace(blend, weights=weights, limits=limits, is_calibrated=True)
