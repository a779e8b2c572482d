"""Stochastic gradient descent on one set of ratings, an epoch at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, Mask, Offsets, aligned_zeros, counts_of
from xdcf.errors import SettingError
from xdcf.models.psychometric.parameters import Parameters
from xdcf.models.training import Training

_PADDING: Final = 16
# No prediction on the scale can be further off than this, squared.
_DIVERGED: Final = 16.0


def resting_rows(dimensions: int) -> tuple[Floats, Floats]:
    """The row of a user, and of an item, about whom nothing is known yet."""
    width = -(-dimensions // _PADDING) * _PADDING
    user = np.zeros(2 * width, np.float32)
    user[width : width + dimensions] = 1 / dimensions
    return user, np.zeros(width, np.float32)


def descend(
    blank: Parameters, train: Training, targets: Floats, serial: bool, threads: int
) -> Iterator[Parameters]:
    """Yield the model after each epoch, without end. Each shares its arrays with the next."""
    rows = train.rows
    grid = _core.BlockGrid(rows.starts, rows.item, targets, train.item_count, int(serial), threads)
    counts = np.diff(rows.starts), counts_of(rows.item, train.item_count)
    # The rows are made only once the caller has let go of the ratings, which the grid has copied.
    return _epochs(blank, grid, counts, len(rows), threads)


def _start(blank: Parameters, rated_users: Mask, rated_items: Mask) -> Parameters:
    rng = np.random.default_rng(blank.seed)
    schedule, dimensions, width = blank.schedule, blank.dimensions, len(blank.resting_item)
    reach = np.zeros(2 * width, np.float32)
    reach[:dimensions] = schedule.start
    reach[width : width + dimensions] = schedule.weight_start

    def scattered(resting: Floats, rated: Mask) -> Floats:
        table = aligned_zeros(len(rated), len(resting))
        rng.random(dtype=np.float32, out=table)
        table *= 2 * reach[: len(resting)]
        table += resting - reach[: len(resting)]
        table[~rated] = resting
        return table

    return replace(
        blank,
        users=scattered(blank.resting_user, rated_users),
        items=scattered(blank.resting_item, rated_items),
        thresholds=blank.thresholds.copy(),
    )


def _epochs(
    blank: Parameters,
    grid: _core.BlockGrid,
    counts: tuple[Offsets, Offsets],
    count: int,
    threads: int,
) -> Iterator[Parameters]:
    by_user, by_item = map(blank.schedule.row_factors, counts)
    rated = counts[0] > 0, counts[1] > 0
    del counts
    model = _start(blank, *rated)
    losses: list[float] = []
    while True:
        number = len(losses)
        rates = model.schedule.at(number)
        total = _core.psychometric_epoch(
            model, rates, by_user, by_item, grid, model.seed, number, threads
        )
        losses.append(total / count)
        if not (losses[-1] < _DIVERGED and np.isfinite(model.thresholds).all()):
            raise SettingError(
                f"The fit diverged in epoch {number + 1}. Lower learning_rate, weight_rate or "
                "threshold_rate."
            )
        yield replace(model, losses=np.array(losses, np.float32))
