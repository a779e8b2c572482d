"""The model for purchases and clicks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from xdcf.data.reading.api import read_events
from xdcf.errors import SettingError
from xdcf.messages import Option
from xdcf.models.fitted import Fitted, ready
from xdcf.models.learned import Learned
from xdcf.models.recommender import Recommender
from xdcf.models.settings import Abilities, setting
from xdcf.ranking.notes import domain_notes, placement_notes
from xdcf.ranking.signals import SIGNALS
from xdcf.ranking.training.fitting import RankerSettings
from xdcf.ranking.training.holdout import Method
from xdcf.runtime import usable_cores
from xdcf.storage.model_file import PathName


@dataclass(kw_only=True, eq=False, repr=False)
class Ranker(Recommender[Learned]):
    """Lists from events, for one domain or many, with nothing to tune.

    Several signals score each item for a user. For each placement, a blend of them that is learned
    on held-out events gives the item's share of the user's events. ``docs/ranker.md`` has it all.

    Settings:
        target: The kind of event to predict, such as ``"buy"``. Other kinds are evidence, and do
            not count as seen. By default purchases, if there are enough, and else every kind of
            interest.
        holdout: What lists predict by default: the latest period of ``"time"``, each user's
            ``"last"`` event, or ``"random"`` events. ``"auto"`` follows the split that made the
            events; without one it is time if there are times, and random otherwise.
        signals: The names of the signals to use, such as ``["als"]``, among xdcf's and any that the
            program has registered. By default all but ``"ease"``.
        product: The catalogue's column that groups variants, such as sizes. They then pool their
            events, and a list has one of them. A known export sets it, unless it is False.
    """

    target: str | None = setting(None, str)
    holdout: Literal["auto", Method] = setting("auto", choices=("auto", *get_args(Method)))
    signals: Sequence[str] | None = None
    product: str | Literal[False] | None = None

    abilities = Abilities(fits_events=True)

    def fit(  # type: ignore[override]
        self,
        events: Any,
        *,
        item_features: Any = None,
        user_features: Any = None,
        interactions: Any = None,
        client: Any = None,
        keep_users: bool | None = None,
        **options: Any,
    ) -> Self:
        """Learn from the events, and return the model. A failed fit leaves it as it was.

        Args:
            events: Anything that ``read_events`` takes. With a ``client``, files that every worker
                can open, such as a folder of Parquet parts.
            item_features, user_features, interactions: As in ``Model.fit``.
            client: A ``dask.distributed.Client``, whose workers read the events and share the fit.
            keep_users: Whether a fit on a cluster gathers the users' events into the model. By
                default it does if they take under a quarter of the smallest machine's memory.
                Without them, the model holds the items' side alone and serves ``history=``.
            **options: Those of ``read_events``, such as ``shared`` or the names of columns.
        """
        sides = {"item_features": item_features, "user_features": user_features}
        sides["interactions"] = interactions
        if client is not None:
            fitted = self._fit_on_cluster(client, events, options, keep_users, sides)
        elif keep_users is not None:
            raise SettingError(Option("keep_users"), " applies only to a fit on a cluster.")
        else:
            events = read_events(events, **options) if options else events
            fitted = super().fit(events, **sides)._fitted

        clock, ranking = fitted.log.get().clock, fitted.ranking.get()
        notes = [*fitted.notes, *(clock.notes() if clock else ())]
        notes += [*domain_notes(ranking, fitted.index), f"Signals: {', '.join(ranking.signals)}."]
        if ranking.holdout != "none":
            notes += placement_notes(ranking.scorers[0], clock)
        return self._set_fit(replace(fitted, notes=tuple(notes)))

    def write_lists(
        self, folder: PathName, k: int = 10, *, client: Any, history: Any = None, **options: Any
    ) -> int:
        """Have a cluster's workers write every user's list as Parquet. Gives the number of users.

        Args:
            folder: One that all workers can write: new, empty, or of earlier lists, which go.
            k: The length of each list.
            client: A ``dask.distributed.Client``.
            history: Files of events, which the workers read. The lists are then for their users,
                as in ``recommend``. A model that holds the items' side alone needs them.
            **options: As in ``recommend``, such as ``placement``, ``deny`` and ``where``.
        """
        from xdcf.ranking.cluster.lists import write_lists

        return write_lists(self, Path(folder), client, history, {"k": k, **options})

    def check_settings(self, loading: bool = False) -> None:
        super().check_settings(loading)
        if (names := self._ranker_settings().signals) is None:
            return
        are_names = isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)
        # A program that loads a model need not have registered the file's signals.
        if not (are_names and names and (loading or set(names) <= set(SIGNALS))):
            known = ", ".join(map(repr, SIGNALS))
            raise SettingError(f"signals must be some of {known}, not {self.signals!r}.")

    def _ranker_settings(self) -> RankerSettings:
        names = [self.signals] if isinstance(self.signals, str) else self.signals
        return RankerSettings(self.seed, self.holdout, names)

    def _fit_on_cluster(
        self, client: Any, source: Any, options: Any, keep_users: bool | None, sides: Any
    ) -> Fitted[Learned]:
        from xdcf.ranking.cluster.events import ClusterEvents

        self.check_settings()
        data = ClusterEvents.read(client, source, options, self.get_params(), sides)
        threads = self.threads or usable_cores()  # a LocalCluster sets OMP_NUM_THREADS=1 here too
        settings = self._ranker_settings()
        with self._within_memory():
            ranking = ready(settings.fit(data.index, data.log, "auto", threads, data.shards()))
            index, log, notes = data.kept(keep_users)
        return Fitted(self.clone(), index, ready(log), Learned(), ranking=ranking, notes=notes)
