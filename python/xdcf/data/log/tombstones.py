"""What is kept of forgotten users, so that an update does not bring them back."""

import secrets
import time
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Annotated, Final, Self

import numpy as np

from xdcf.arrays import Domains, Doubles, Mask, Offsets, lookup
from xdcf.data.clock import DAY, Clock
from xdcf.data.ids import NO_DOMAIN, IdColumn

_FURTHEST: Final = 31 * DAY  # a row dated further ahead has a wrong date, and may be an old one


@dataclass(frozen=True, eq=False)
class Tombstones:
    """A salted hash of each forgotten ID with its domain, in order, and when it was forgotten."""

    salt: Annotated[int, (0, 2**63)] = field(default_factory=lambda: secrets.randbits(63))
    hashes: Annotated[Offsets, "hashes"] = field(default_factory=lambda: np.zeros(0, np.int64))
    times: Annotated[Doubles, "hashes"] = field(default_factory=lambda: np.zeros(0))

    def adding(self, users: IdColumn, domain: Domains, clock: Clock | None) -> Self:
        """``NO_DOMAIN`` is every domain. No time is before the last on the model's ``clock``."""
        hashes = np.append(self._hashes(users, domain), self.hashes)
        now = max(time.time(), clock.last if clock else 0)
        times = np.append(np.full(len(users), now), self.times)
        hashes, newest = np.unique(hashes, return_index=True)
        return replace(self, hashes=hashes, times=times[newest])

    def bar(self, users: IdColumn, domain: Domains, times: Doubles | None) -> Mask:
        """The rows of forgotten users, but for those dated after that."""
        barred = np.zeros(len(users), bool)
        times = np.full(len(users), np.nan) if times is None else times
        for where in (np.full_like(domain, NO_DOMAIN), domain):
            hashes = self._hashes(users, where)
            places = self.hashes.searchsorted(hashes)
            since = lookup(self.times, places)
            is_new = (times > since) & (times < np.maximum(since, time.time()) + _FURTHEST)
            barred |= (lookup(self.hashes, places) == hashes) & ~is_new
        return barred

    def _hashes(self, users: IdColumn, domain: Domains) -> Offsets:
        key, names = self.salt.to_bytes(8), users.names.to_pylist()
        digests = b"".join(blake2b(x.encode(), digest_size=8, key=key).digest() for x in names)
        return np.frombuffer(digests, "<i8")[users.codes] ^ domain
