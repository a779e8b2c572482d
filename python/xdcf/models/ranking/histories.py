"""Each user's events, oldest first."""

from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Mask, Offsets, owners, runs
from xdcf.models.storage.shapes import NOT_NEGATIVE, Sizes, compressed, shaped, within

# The time of an event that has no date among others that have. It is older than all of them.
UNDATED: Final = -1e18
# The last events are strays if they are at most this share of all, and follow a gap of this share
# of the others' span.
_STRAY_SHARE: Final = 0.005
_STRAY_GAP: Final = 0.15


@dataclass(frozen=True, eq=False)
class Histories:
    """User ``u`` has the events ``starts[u]:starts[u + 1]``.

    Events of one time keep the order of their rows. Without times they are in order of item, so
    that the order of a file changes nothing.
    """

    starts: Offsets
    item: Codes
    domain: Domains
    time: Doubles | None = None
    kind: Levels | None = None
    quantity: Floats | None = None
    stars: Floats | None = None  # 0 where an event has no rating

    @classmethod
    def of(
        cls,
        user: Codes,
        item: Codes,
        domain: Domains,
        user_count: int,
        threads: int,
        *,
        time: Doubles | None = None,
        kind: Levels | None = None,
        quantity: Floats | None = None,
        stars: Floats | None = None,
    ) -> Self:
        """Sort rows of known users and items. NaN marks a missing value. Returns are left out."""
        if time is not None and (undated := np.isnan(time)).any():
            time = None if undated.all() else np.where(undated, UNDATED, time)
        starts, order = _core.sort_pairs(
            user, item if time is None else _ranks(time), user_count, threads
        )
        sorted_rows = cls(
            starts,
            item[order],
            domain[order],
            None if time is None else time[order],
            None if kind is None else kind[order],
            None if quantity is None else np.nan_to_num(quantity[order], copy=False, nan=1),
            None if stars is None else np.nan_to_num(stars[order], copy=False),
        )
        if sorted_rows.quantity is None or sorted_rows.quantity.min(initial=0) >= 0:
            return sorted_rows
        return sorted_rows.take(sorted_rows.quantity >= 0)

    def __len__(self) -> int:
        return len(self.item)

    @property
    def user_count(self) -> int:
        return len(self.starts) - 1

    def counts(self) -> Offsets:
        return np.diff(self.starts)

    def take(self, keep: Mask) -> Self:
        """Some of the events, for the same users."""
        places = np.flatnonzero(keep)
        return self.at(np.searchsorted(places, self.starts), places)

    def at(self, starts: Offsets, places: Array | slice) -> Self:
        """The events at these places, divided into histories by ``starts``."""
        columns = (getattr(self, each.name) for each in fields(self)[1:])
        return type(self)(starts, *(None if x is None else x[places] for x in columns))  # type: ignore[arg-type]

    def renumbered(self, users: Array, moved_items: Codes | None = None) -> Self:
        """The events of these users (none for -1), with each item's new code in ``moved_items``."""
        picked = self.at(*runs(self.starts, users))
        if moved_items is not None:
            picked.item[:] = moved_items[picked.item]
        return picked

    def followed_by(self, newer: Self, threads: int = 1) -> Self:
        """These events and the ``newer`` ones of the same users.

        If only one of the two has times, old events are undated and new ones are the latest.
        """
        if len(self) == 0 or len(newer) == 0:
            return newer if len(newer) else self
        latest = np.nan if self.time is None else self.time.max()
        gaps = {"time": (np.nan, latest), "kind": (0, 0), "quantity": (1, 1), "stars": (0, 0)}
        return self.of(
            np.append(owners(self.starts), owners(newer.starts)),
            np.append(self.item, newer.item),
            np.append(self.domain, newer.domain),
            self.user_count,
            threads,
            **{name: _joined(name, (self, newer), gap) for name, gap in gaps.items()},
        )

    def check_shapes(self, sizes: Sizes) -> None:
        compressed(self.starts, sizes.users, self.item, sizes.items)
        present = [each.name for each in fields(self)[2:] if getattr(self, each.name) is not None]
        shaped(self, **dict.fromkeys(present, len(self)))
        within(self, domain=(0, sizes.domains - 1))
        within(self, **{name: NOT_NEGATIVE for name in ("quantity", "stars") if name in present})


def present(*parts: Histories | None) -> float:
    """The time of the latest event, or ``UNDATED``. A few mistyped dates do not move it."""
    times = [part.time for part in parts if part and part.time is not None]
    step = sum(map(len, times)) // 20_000 + 1
    sample = np.concatenate([np.zeros(0), *(each[::step] for each in times)])
    sample = np.sort(sample[sample > UNDATED])
    if not len(sample):
        return max((float(each.max()) for each in times), default=UNDATED)
    first, usual = sample[len(sample) // 100], sample[int((1 - _STRAY_SHARE) * len(sample))]
    last = np.sort(np.concatenate([[usual], *(each[each > usual] for each in times)]))
    gaps = np.flatnonzero(np.diff(last) > _STRAY_GAP * (usual - first))
    return float(last[gaps[0] if len(gaps) and usual > first else -1])


def _ranks(time: Doubles) -> Codes:
    """Whole numbers in the order of these times. Whole seconds need no sorting for that."""
    if len(time) and time.max() - time.min() < 2**31 - 1:
        since = time - time.min()
        if np.array_equal(seconds := since.astype(np.int32), since):
            return seconds
    return np.unique(time, return_inverse=True)[1].astype(np.int32)


def _joined(name: str, parts: tuple[Histories, ...], gaps: tuple[float, ...]) -> Array | None:
    """One column of all parts. A part that lacks it is filled with its entry of ``gaps``."""
    columns = [getattr(part, name) for part in parts]
    dtype = next((column.dtype for column in columns if column is not None), None)
    if dtype is None:
        return None
    return np.concatenate(
        [
            np.full(len(part), gap, dtype) if column is None else column
            for part, column, gap in zip(parts, columns, gaps, strict=True)
        ]
    )
