"""The model for purchases and clicks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, Self

from xdcf.data.index import Index
from xdcf.errors import SettingError, column_option, option
from xdcf.models.abilities import Abilities
from xdcf.models.learned import Learned
from xdcf.models.ranking.ranking import Ranking
from xdcf.models.ranking.signals import SIGNALS
from xdcf.models.recommender import Recommender
from xdcf.models.settings import setting
from xdcf.models.state.deferred import ready
from xdcf.models.state.evidence import Evidence
from xdcf.models.state.fitted import Fitted
from xdcf.models.training import Training

_BLENDS: Final = {
    "time": "Their blend was learned on the latest stretch of time.",
    "last": "Their blend was learned on each user's last event.",
    "random": "Their blend was learned on events held out at random.",
    "none": "",
}


@dataclass(kw_only=True, eq=False, repr=False)
class Ranker(Recommender[Learned]):
    """Lists from events, for one domain or many, with nothing to tune.

    Several signals score each item for a user. A blend of them, learned on held-out events, gives
    the chance that the user picks the item. ``docs/ranker.md`` has the whole model.

    Settings:
        target: The kind of event to predict, such as ``"buy"``. Other kinds are evidence, and do
            not count as seen. By default every kind counts.
        holdout: What the blend learns to predict: the latest stretch of ``"time"``, each user's
            ``"last"`` event, or ``"random"`` events. ``"auto"`` follows the split that made the
            events; without one it is time if there are times, and random otherwise.
        signals: The names of the signals to use, such as ``["als"]``. By default all.
    """

    target: str | None = setting(None, str)
    holdout: Literal["auto", "time", "last", "random"] = setting(
        "auto", choices=("auto", "time", "last", "random")
    )
    signals: Sequence[str] | None = None

    abilities = Abilities(fits_events=True)

    def _fit(self, train: Training) -> Learned:
        """Ratings teach it nothing apart from its ranking."""
        return Learned()

    def _check_settings(self) -> None:
        super()._check_settings()
        names = self._signal_names
        is_list = isinstance(names, list | tuple) and len(names) > 0
        if names is not None and not (is_list and set(map(str, names)) <= set(SIGNALS)):
            raise SettingError(
                f"signals must be some of {', '.join(map(repr, SIGNALS))}, not {self.signals!r}."
            )

    @property
    def _signal_names(self) -> Sequence[str] | None:
        return [self.signals] if isinstance(self.signals, str) else self.signals

    def _ranking_options(self, cut: str) -> dict[str, Any]:
        holdout = cut if self.holdout == "auto" else self.holdout
        return super()._ranking_options(holdout) | {"signals": self._signal_names}

    def _with_parts(self, fitted: Fitted[Learned], cut: str) -> Fitted[Learned]:
        fitted = super()._with_parts(fitted, cut)
        return replace(fitted, notes=(*fitted.notes, _choices(fitted.ranking.get())))

    def _adopt(self, index: Index, evidence: Evidence, ranking: Ranking, *notes: str) -> Self:
        """Become the model of a fit that was made elsewhere, such as on a cluster."""
        fitted = Fitted(self.clone(), index, ready(evidence), Learned(), None)
        self._hold(replace(fitted, ranking=ready(ranking), notes=(*notes, _choices(ranking))))
        return self

    def _fit_ranking(self, fitted: Fitted[Learned], cut: str, threads: int) -> Any:
        if self.holdout == "time" and fitted.evidence.get(threads).now is None:
            raise SettingError(
                f"{option('holdout', 'time')} needs the times of the events, and these have no "
                f"timestamp column. Name one with {column_option('timestamp')}, or leave it out."
            )
        return super()._fit_ranking(fitted, cut, threads)


def _choices(ranking: Ranking) -> str:
    return f"Signals: {', '.join(ranking.signals)}. {_BLENDS[ranking.holdout]}".strip()
