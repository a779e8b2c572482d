"""Rows in batches that each go through one branch and waste little on padding."""

import numpy as np

from xdcf.arrays import Array, Codes, Domains, Mask, Offsets
from xdcf.models.neural.vocabulary import END, Corpus


def batches_of(rows: Array, branch: Domains, lengths: Offsets | None, budget: int) -> list[Array]:
    """Cut ``rows`` into batches of one branch and like lengths, of up to ``budget`` padded steps.

    Without lengths the budget counts rows. Rows that tie keep their order.
    """
    keys: list[Array] = [branch[rows]] if lengths is None else [-lengths[rows], branch[rows]]
    rows = rows[np.lexsort(keys)]
    batches = []
    for group in np.split(rows, np.flatnonzero(np.diff(branch[rows])) + 1):
        start = 0
        while start < len(group):
            size = budget if lengths is None else max(budget // lengths[group[start]], 1)
            batches.append(group[start : start + size])
            start += size
    return batches


def padded(corpus: Corpus, rows: Array) -> tuple[Codes, Codes, Mask]:
    """Inputs and targets (steps × rows), and which of them are real.

    The inputs lag the targets by one step, so no word is ever predicted from itself.
    """
    first, last = corpus.starts[rows], corpus.starts[rows + 1]
    places = first + np.arange((last - first).max())[:, None]
    real = places < last
    targets = np.where(real, corpus.codes.take(places, mode="clip"), END)
    return np.vstack([np.full_like(targets[:1], END), targets[:-1]]), targets, real
