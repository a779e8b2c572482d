"""Test rows that a fitted model has seen, which would flatter its ratings and sink its lists."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xdcf.arrays import Mask, Offsets, owners
from xdcf.data.events import Events
from xdcf.data.index import Pairs
from xdcf.data.matching import among, among_at
from xdcf.errors import option
from xdcf.models.recommender import Recommender


@dataclass(frozen=True)
class SeenRows:
    """Test rows, which are ``known`` in the model's codes, against its training events."""

    model: Recommender[Any]
    test: Events
    known: Pairs

    def rated(self) -> Mask:
        """The rows for whose user and item the model was given a rating."""
        stars, (places, pairs) = self.model.histories.stars, self._alike
        if stars is None:
            return np.zeros(len(self.test), bool)
        return among(self.known, pairs.take(stars[places] > 0), len(self.model.domains))

    def ratings_to_score(self, rated: Mask) -> tuple[Mask, list[str]]:
        """Those of the ``rated`` rows to score, and what to say of the rest."""
        seen = rated & self.rated()
        if not seen.any():
            return rated, []
        if (seen == rated).all():
            return rated, [
                "The model was fitted on all of these ratings, so its errors here are training "
                "errors, and flatter it. Test it on rows that were held out."
            ]
        return rated & ~seen, [
            f"The model was fitted on {seen.sum():,} of the {rated.sum():,} test ratings, so its "
            "errors are measured on the rest."
        ]

    def wanted_to_score(self, wanted: Mask, exclude_seen: bool) -> tuple[Mask, list[str]]:
        """Those of the ``wanted`` rows that lists can be held to, and what to say of the rest.

        A row of an item that its user has is a training row, or else a later repeat.
        """
        if not len(self._alike[0]):
            return wanted, []
        seen = self.model.seen
        has = wanted & among(
            self.known, Pairs(owners(seen.starts), seen.columns, self.known.domain)
        )
        trained = has & self._at_same_time(if_undated=exclude_seen or (has == wanted).all())
        kept, again = wanted & ~(has if exclude_seen else trained), ""
        if exclude_seen and not self.model.abilities.predicts:
            again = f" If buying again counts, pass {option('exclude_seen', False)}."
        if has.any() and not kept.any():
            return kept, [
                "No list can be scored: the model was fitted on every item that the test users "
                f"want.{again}"
            ]
        if trained.any():
            return kept, [
                f"The model was fitted on the user and item of {trained.sum():,} of the "
                f"{wanted.sum():,} wanted test rows, so lists are scored on the rest.{again}"
            ]
        return kept, []

    def _at_same_time(self, if_undated: bool) -> Mask:
        """The rows that the model saw at that very time. Without times, its ratings count so."""
        time, (places, pairs) = self.model.histories.time, self._alike
        if time is None or self.test.timestamp is None:
            return self.rated() | if_undated
        return among_at(self.known, self.test.timestamp, pairs, time[places])

    @cached_property
    def _alike(self) -> tuple[Offsets, Pairs]:
        """The training events that have a test row's user and item, and their places."""
        past = self.model.histories
        pairs = Pairs(owners(past.starts), past.item, past.domain)
        places = np.flatnonzero(among(pairs, self.known))
        return places, pairs.take(places)
