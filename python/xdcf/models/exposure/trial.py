"""Held-out entries, on which exposure's settings are judged."""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, Mask, owners
from xdcf.data.sparse import Sparse
from xdcf.models.exposure.factors import Seen
from xdcf.models.exposure.model import Exposure

DEPTH: Final = 20  # of the lists that are judged
_MOST_ENTRIES: Final = 2_000_000


class Trial:
    """Some users lose a few entries. Others, the newcomers, lose all or most of one group's."""

    def __init__(self, seen: Seen, rng: np.random.Generator) -> None:
        pattern = seen.by_user
        if len(pattern.columns) > _MOST_ENTRIES:
            share = _MOST_ENTRIES / len(pattern.columns)
            pattern = pattern.rows(np.flatnonzero(rng.random(len(pattern)) < share))
        user, group, counts = owners(pattern.starts), seen.groups[pattern.columns], pattern.counts()

        busy = rng.permutation(np.flatnonzero(counts >= 10))
        newcomers = busy[: min(len(busy) // 4, 900)]
        self.new_group = np.full(len(pattern), -1)
        self.new_group[newcomers] = group[
            rng.integers(pattern.starts[newcomers], pattern.starts[newcomers + 1])
        ]
        inside = group == self.new_group[user]
        there = np.bincount(user[inside], minlength=len(pattern))
        # About this many stay; none only for those who have another group to be known by.
        staying = rng.choice([0, 3, 10], len(pattern))
        staying[(staying == 0) & (there == counts)] = 3
        luck = rng.random(len(user))
        hidden = inside & (luck * there[user] >= staying[user])

        others = rng.permutation(np.flatnonzero((counts > 1) & (self.new_group < 0)))
        tested = np.zeros(len(pattern), bool)
        tested[others[: int(np.clip(2e8 / len(seen.groups), 1000, 3000))]] = True
        held = tested[user] & (luck < 0.15)
        self.kept = replace(seen, by_user=pattern.take(~(held | hidden)))
        self.held, self.hidden = pattern.take(held), pattern.take(hidden)

    def usual(self, exposure: Exposure, scope: Mask) -> Doubles:
        """The NDCG, over the groups in ``scope``, of each user who lost a few entries there."""
        allowed = scope[self.kept.groups]
        held = self.held.take(allowed[self.held.columns])
        return self._gains(exposure, np.flatnonzero(held.counts()), held, allowed)

    def newcomers(self, exposure: Exposure, scope: Mask) -> Doubles:
        """The NDCG of each newcomer to one of the scope's five commonest groups, in that group."""
        groups = np.where(self.hidden.counts() > 0, self.new_group, -1)
        sizes = np.bincount(groups + 1, minlength=len(scope) + 1)[1:]
        return np.concatenate(
            [
                self._gains(
                    exposure,
                    np.flatnonzero(groups == group),
                    self.hidden,
                    self.kept.groups == group,
                )
                for group in sorted(np.flatnonzero(scope), key=lambda group: -sizes[group])[:5]
            ]
        )

    def _gains(self, exposure: Exposure, users: Array, wanted: Sparse, allowed: Mask) -> Doubles:
        kept, wanted = self.kept, wanted.rows(users)
        lists, _ = exposure.top(
            users.astype(np.int32),
            kept.by_user,
            allowed,
            True,
            min(DEPTH, len(kept.groups)),
            kept.threads,
        )
        return _core.list_metrics(lists, wanted.starts, wanted.columns, DEPTH, kept.threads)[:, 2]
