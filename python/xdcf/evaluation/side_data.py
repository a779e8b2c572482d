"""What every fit of a comparison gets beside its training rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from xdcf.data.cut import Cut
from xdcf.data.events import Events
from xdcf.data.reading.api import read_events
from xdcf.data.reading.side_tables import Features, read_features


@dataclass(frozen=True)
class SideData:
    """The keyword arguments of ``fit``, read once for all the fits."""

    interactions: Events | None = None
    item_features: Features | None = None
    user_features: Features | None = None

    @classmethod
    def read(cls, interactions: Any, item_features: Any, user_features: Any) -> Self:
        return cls(
            None if interactions is None else read_events(interactions, rating=False),
            None if item_features is None else read_features(item_features, "item"),
            None if user_features is None else read_features(user_features, "user"),
        )

    def cut_by(self, cut: Cut | None) -> Self:
        """Without the interactions that would tell a model about the test rows."""
        if self.interactions is None or cut is None:
            return self
        keep = cut.keep(self.interactions)
        return replace(self, interactions=self.interactions.take(keep) if keep.any() else None)

    def frames(self) -> dict[str, pd.DataFrame]:
        """The parts that there are, as DataFrames by name."""
        frames = (
            {} if self.interactions is None else {"interactions": self.interactions.to_pandas()}
        )
        for role, features in [("item", self.item_features), ("user", self.user_features)]:
            if features is not None:
                keys = {role: features.ids.values()}
                if features.domain is not None:
                    keys["domain"] = features.domain.values()
                parts = [pd.DataFrame(keys), features.columns.to_pandas()]
                frames[f"{role}_features"] = pd.concat(parts, axis=1)
        return frames
