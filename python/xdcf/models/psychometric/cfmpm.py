"""CFMPM and TLMPM: their settings, their fit and the tables of their parameters."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Final, Literal, Self

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Floats
from xdcf.data.scale import STAR_SPAN, Scale
from xdcf.errors import SettingError
from xdcf.models.base import learned_from
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.psychometric import parameters
from xdcf.models.psychometric.parameters import DescentRates, LearnedCFMPM, most_likely, resample
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training
from xdcf.runtime import progress

_PUBLISHED_EPOCHS: Final = 20
# The search for the number of epochs. These were chosen on the benchmarks' data sets.
_MOST_EPOCHS: Final = 40
# From so many rows, factors that soon cut the held-out error to this share of the first epoch's
# will not overfit. The search then ends, at the usual number of epochs or more.
_MANY_ROWS: Final = 50_000
_QUICK_GAIN: Final = 0.985
_USUAL_EPOCHS: Final = 14
# The first epochs can be flat while the factors grow away from zero. After them the search ends
# when two epochs leave this share of the error, and at any time when it passes its least by this.
_FLAT_EPOCHS: Final = 10
_STALLED: Final = 0.9985
_OVERFITTED: Final = 1.005

_OFFSET_ROUNDS: Final = 4
_SAMPLE: Final = 100_000  # the rows from which the first thresholds are estimated


@dataclass(kw_only=True, eq=False, repr=False)
class Psychometric(RatingModel[LearnedCFMPM]):
    """What CFMPM and TLMPM share: everything but where the thresholds come from."""

    dimensions: int = setting(16, int, low=1, high=256, search=(4, 64))
    estimate: str = setting("expectation", choices=("expectation", "mode"))
    combine: str = setting("sum", choices=("sum", "max", "min"))
    algorithm: str = setting("adaptive", choices=("adaptive", "published"))
    epochs: int | None = setting(None, int, low=1, high=10_000)
    learning_rate: float = setting(1.0, high=1000, search=(0.2, 3))
    weight_rate: float = setting(1.0, high=1000, search=(0.2, 3))
    threshold_rate: float = setting(1.0, high=1000)
    regularization: float = setting(1.0, high=1e6, search=(0.3, 30))

    @classmethod
    def as_published(cls, **settings: Any) -> Self:
        """With these ``settings``, the paper's algorithm: no offsets, one penalty, rows in turn."""
        return cls(algorithm="published", **settings)

    @property
    def interest(self) -> pd.DataFrame:
        """B, by user and dimension."""
        return self._by_dimension("user", self._fitted.learned.users)

    @property
    def weights(self) -> pd.DataFrame:
        """w, by user and dimension."""
        return self._by_dimension("user", np.hsplit(self._fitted.learned.users, 2)[1])

    @property
    def difficulty(self) -> pd.DataFrame:
        """D, by item and dimension."""
        return self._by_dimension("item", self._fitted.learned.items)

    @property
    def loss_curve(self) -> "pd.Series[float]":
        """The mean squared error on the training rows during each epoch."""
        scale, losses = self._scale, self._fitted.learned.losses.astype(np.float64)
        epochs = pd.RangeIndex(1, len(losses) + 1, name="epoch")
        return pd.Series(losses * ((scale.high - scale.low) / STAR_SPAN) ** 2, epochs, name="loss")

    @property
    def thresholds(self) -> "pd.Series[float]":
        """F, by level: how hard it is to give that level and not the one below."""
        levels = pd.Index(self._scale.levels, name="level")
        return pd.Series(self._fitted.learned.thresholds, levels, float, "threshold")

    @abstractmethod
    def _frozen_thresholds(self, level_count: int) -> Floats | None:
        """The thresholds to hold fixed, or None to learn them."""

    def _memory_needed(self, train: Training) -> int:
        return 4 * self.dimensions * (2 * train.user_count + train.item_count) + 20 * len(train)

    def _fit(self, train: Training) -> LearnedCFMPM:
        frozen = self._frozen_thresholds(int(train.index.level_counts.max()))
        epochs = self.epochs or _PUBLISHED_EPOCHS
        if self.epochs is None and self.algorithm == "adaptive":
            epochs = self._best_epochs(train, frozen)
        return self._fit_for(epochs, train, frozen)

    def _refit(self, train: Training, learned: LearnedCFMPM) -> LearnedCFMPM:
        frozen = None if learned.schedule.threshold > 0 else learned.thresholds
        return self._fit_for(len(learned.losses), train, frozen)

    def _fit_for(self, epochs: int, train: Training, frozen: Floats | None) -> LearnedCFMPM:
        *_, model = progress(islice(self._descent(train, frozen), epochs), "Fitting", epochs)
        model = replace(model, most_probable=self.estimate == "mode")
        if model.offsets is None:
            rated = [counts > 0 for counts in train.counts()]  # the others get the mean row
            user = model.users.mean(0, np.float64, where=rated[0][:, None]).astype(np.float32)
            item = model.items.mean(0, np.float64, where=rated[1][:, None]).astype(np.float32)
            model.users[~rated[0]], model.items[~rated[1]] = user, item
            return replace(model, resting_user=user, resting_item=item)
        left = train.rows.residuals(lambda pairs: model.psychometric_score(pairs, self._threads))
        rest = replace(train, rows=replace(train.rows, stars=left))
        return replace(model, offsets=model.offsets.continued(rest, self._threads, rounds=2))

    def _best_epochs(self, train: Training, frozen: Floats | None) -> int:
        """Descend on nine tenths of the rows until the rest stop gaining."""
        kept, held = train.hold_out(self.seed)
        pairs, descent, errors = held.rows.pairs(), self._descent(kept, frozen), []
        del kept
        for model in progress(islice(descent, _MOST_EPOCHS), "Validating"):
            errors.append(np.square(model.score(pairs, self._threads) - held.rows.stars).mean())
            if len(train) >= _MANY_ROWS and errors[-1] < _QUICK_GAIN * errors[0]:
                return max(_USUAL_EPOCHS, 2 * len(errors))
            stalled = len(errors) >= _FLAT_EPOCHS and errors[-1] > _STALLED * errors[-3]
            if stalled or errors[-1] > _OVERFITTED * min(errors):
                break
        return max(int(np.argmin(errors)) + 1, 2)

    def _descent(self, train: Training, frozen: Floats | None) -> Iterator[LearnedCFMPM]:
        rows, threads, published = train.rows, self._threads, self.algorithm == "published"
        level_count, sums = int(train.index.level_counts.max()), self.combine == "sum"
        offsets, targets, centre = None, rows.stars, 0.0
        if published:
            thresholds = np.zeros(level_count, np.float32) if frozen is None else frozen
            rates = DescentRates.published(self.dimensions, sums, level_count, self.regularization)
        else:
            offsets = ShrunkOffsets.fit(train, threads, rounds=_OFFSET_ROUNDS)
            targets = rows.residuals(offsets.score)
            sample = slice(None, None, len(train) // _SAMPLE + 1)
            stars, residuals = rows.stars[sample], targets[sample]
            thresholds = most_likely(stars, residuals, level_count) if frozen is None else frozen
            centre, slope = parameters.at_rest(thresholds)
            noise = max(float(residuals.std()), 0.01)
            rates = DescentRates.adaptive(self.dimensions, sums, slope, noise, self.regularization)
            targets += centre
        threshold_rate = self.threshold_rate if frozen is None else 0
        user, item = parameters.resting_rows(self.dimensions)
        tables = user[None], item[None], user, item  # ``descend`` draws the users and the items
        blank = LearnedCFMPM(
            *tables,
            thresholds=thresholds,
            dimensions=int(self.dimensions),
            combine=self.combine,
            most_probable=False,
            centre=centre,
            offsets=offsets,
            schedule=rates.scaled(self.learning_rate, self.weight_rate, threshold_rate),
            losses=np.zeros(0, np.float32),
            seed=int(self.seed),
        )
        ratings = rows.starts, rows.item, targets
        grid = _core.BlockGrid(*ratings, train.item_count, published, threads)
        return blank.descend(grid, train.counts(), threads)

    @property
    def _scale(self) -> Scale:
        """The finest scale among the domains. The others are read as points along it."""
        index = self._fitted.index
        return index.scales[index.level_counts.argmax()]

    def _by_dimension(self, role: Literal["user", "item"], table: Floats) -> pd.DataFrame:
        dimensions = pd.RangeIndex(self._fitted.learned.dimensions, name="dimension")
        values = table[:, : len(dimensions)].astype(np.float64)
        return pd.DataFrame(values, self._fitted.index.labels(role), dimensions)


@dataclass(kw_only=True, eq=False, repr=False)
class CFMPM(Psychometric):
    """Collaborative filtering with a multidimensional psychometric model.

    For user u, item i, dimension l and level k, with ``interest`` B, ``difficulty`` D,
    ``thresholds`` F and ``weights`` w::

        log(P_k / P_{k-1}) = B_ul − D_il − F_k        E_l = Σ_k k · P_k        r̂ = Σ_l w_ul · E_l

    This is section 2.1 of the TLMPM paper (``docs/papers.md``). By default shrunk user and item
    offsets are added, and rates, penalties and epochs follow the data; ``as_published()`` has none
    of that.

    Settings:
        dimensions: L.
        estimate: E_l is the ``"expectation"`` or, in predictions only, the ``"mode"``.
        combine: the weighted ``"sum"`` over dimensions, their ``"max"`` or their ``"min"``.
        freeze_thresholds: ``"zero"`` (the paper's CFMPM_L), or one value for each level.
        algorithm: ``"adaptive"``, or ``"published"``, which ``as_published()`` sets.
        epochs: chosen on held-out training rows unless given; 20 as published.
        learning_rate, weight_rate, threshold_rate: multiply the rates of B and D, of w and of F.
        regularization: multiplies the L2 penalty.
    """

    freeze_thresholds: Literal["zero"] | Sequence[float] | None = None

    def _frozen_thresholds(self, level_count: int) -> Floats | None:
        given = self.freeze_thresholds
        if given is None:
            return None
        if isinstance(given, str) and given == "zero":
            return np.zeros(level_count, np.float32)
        values = pd.to_numeric(np.ravel(given), errors="coerce").astype(np.float32)
        if len(values) != level_count or values[0] != 0 or not (np.abs(values) <= 50).all():
            numbers = f"{level_count} numbers from -50 to 50, one for each level and the first 0"
            raise SettingError(f'freeze_thresholds must be "zero", or {numbers}; not {given!r}.')
        return values


@dataclass(kw_only=True, eq=False, repr=False)
class TLMPM(Psychometric):
    """CFMPM with its thresholds learned in another domain, and held fixed in this one.

    The domains need share no user and no item (section 2.2 of the TLMPM paper).

    Settings, beside those of ``CFMPM``:
        source: Anything that ``read`` takes, or a fitted ``CFMPM``. If its scale has other levels,
            its curve of log P is resampled along the target's.
    """

    source: Any = None

    def _frozen_thresholds(self, level_count: int) -> Floats:
        if self.source is None:
            wanted = "the ratings of another domain or a CFMPM fitted on them"
            raise SettingError(f"TLMPM needs source=, {wanted}. Without one, use CFMPM.")
        fresh = CFMPM(**{each.name: getattr(self, each.name) for each in fields(Psychometric)})
        return resample(learned_from(self.source, fresh, "TLMPM").thresholds, level_count)
