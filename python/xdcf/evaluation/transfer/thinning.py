"""The folds of the transfer report: which target rows are hidden, and which are tested."""

from dataclasses import replace
from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Mask, lookup
from xdcf.data.events import Events
from xdcf.data.matching import pair_keys
from xdcf.errors import DataError
from xdcf.evaluation.scoring import in_domain
from xdcf.evaluation.splitting import are_dated_events, moment_of
from xdcf.evaluation.transfer.arms import Auxiliary
from xdcf.evaluation.uncertainty import group_of
from xdcf.messages import Option
from xdcf.split import Split, at_time, holding, shuffled_histories

# Users are put into this many parts. In each fold three parts are thinned, and everyone else
# hides one item in this many, so the target keeps about two thirds of its rows.
MOST_FOLDS: Final = 10
# For each thinned part: how far it lies from the fold's first, and the fewest and most items kept.
_THINNED: Final = [(0, 0, 0), (3, 1, 5), (6, 6, 20)]


def thinned(data: Events, target: str, source: Auxiliary, seed: int) -> list[Split]:
    """Splits that hide target items of the source's members, so that every group has users.

    No user is thinned to the same group twice, and other domains train in full. The hidden rows
    are the test; but of dated events, the past is thinned and the future tested.
    """
    if (count := source.members.sum()) < MOST_FOLDS:
        who = "shared users" if source.domains and data.index.shared == "users" else "users"
        cause = f"Too few {who} to test transfer: the target has {count or 'none'}, and it takes "
        markets = " Read markets that sell the same items with ", Option("shared", "items")
        shops = ", and shops that share no ID with ", Option("shared", "none")
        raise DataError(f"{cause}{MOST_FOLDS}.", *markets, *shops, " and their catalogues.")
    eligible = in_domain(data, target) & lookup(source.members, data.user)
    if not are_dated_events(data, target):
        return [holding(data, np.flatnonzero(rows)) for rows in _hidden(data, eligible, True, seed)]
    whole = at_time(data, domain=target)
    if not (in_test := whole.in_test & eligible).any():
        raise DataError(f"No shared user has an event in {target!r} from {moment_of(whole)} on.")
    hidden = _hidden(data, eligible & whole.in_train, False, seed)
    return [replace(whole, in_train=whole.in_train & ~rows, in_test=in_test) for rows in hidden]


def group_shares(data: Events, target: str, members: Mask, strangers: str) -> "pd.Series[float]":
    """The target's real mix of users: the share of its choices that each group made.

    A user's third item was chosen when they had two. Of dated events, only the last fifth counts.
    """
    rows = np.flatnonzero(in_domain(data, target))
    if is_dated := data.timestamp is not None and are_dated_events(data, target):
        rows = rows[np.nan_to_num(data.timestamp[rows], nan=-np.inf).argsort(kind="stable")]
    is_new = ~pd.Index(pair_keys(data.pairs.take(rows))).duplicated()
    user = data.user[rows]
    had = np.where(user < 0, 0, pd.Series(is_new).groupby(user).cumsum() - is_new)
    groups = pd.Series(np.where((had == 0) & ~lookup(members, user), strangers, group_of(had)))
    return groups.iloc[len(rows) * 4 // 5 * is_dated :].value_counts(normalize=True)


def _hidden(data: Events, eligible: Mask, of_everyone: bool, seed: int) -> list[Mask]:
    """The rows that each fold hides: the thinned users', and perhaps a few of everyone's."""
    folds = [np.zeros(len(data), bool) for _ in range(MOST_FOLDS)]
    rng, rows = np.random.default_rng([seed, 2]), np.flatnonzero(eligible)
    place, count = shuffled_histories(data, rows, seed)
    users, member = np.unique(data.user[rows], return_inverse=True)
    part = rng.permutation(len(users))[member] % MOST_FOLDS
    offset = rng.integers(MOST_FOLDS, size=len(users))[member]
    for fold, mask in enumerate(folds):
        hidden = ((place + offset) % MOST_FOLDS == fold) & of_everyone
        for shift, fewest, most in _THINNED:
            choices = np.minimum(most, count - 1) - fewest + 1  # of how many items to keep
            kept = fewest + np.floor(rng.random(len(users))[member] * choices)
            thin = (part == (fold + shift) % MOST_FOLDS) & (choices > 0)
            hidden = np.where(thin, place >= kept, hidden)
        mask[rows] = hidden
    return folds
