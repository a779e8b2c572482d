"""Transfer learning with the psychometric model's thresholds."""

from dataclasses import dataclass, fields
from typing import Any

from xdcf.arrays import Floats
from xdcf.errors import NotFittedError, SettingError
from xdcf.models.base import Model
from xdcf.models.psychometric.base import Psychometric
from xdcf.models.psychometric.cfmpm import CFMPM
from xdcf.models.psychometric.thresholds import resample


@dataclass(kw_only=True, eq=False, repr=False)
class TLMPM(Psychometric):
    """CFMPM with its thresholds learned in another domain, and held still in this one.

    The domains need share no user and no item (section 2.2 of the TLMPM paper). ``source`` is
    anything that ``read`` takes, or a fitted ``CFMPM``. If its scale has other levels, its curve of
    log P is resampled along the target's. The other settings are ``CFMPM``'s.
    """

    source: Any = None

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.source, Model) and not isinstance(self.source, Psychometric):
            raise SettingError(
                f"TLMPM's source must be ratings or a fitted CFMPM, not {self.source!r}."
            )

    def _frozen_thresholds(self, level_count: int) -> Floats:
        source = self.source
        if source is None:
            raise SettingError(
                "TLMPM needs source=, the ratings of another domain or a CFMPM fitted on them. "
                "Without one, use CFMPM."
            )
        if not isinstance(source, Psychometric):
            shared = {each.name: getattr(self, each.name) for each in fields(Psychometric)}
            source = CFMPM(**shared).fit(source)
        try:
            return resample(source._fitted.learned.thresholds, level_count)
        except NotFittedError:
            raise NotFittedError(
                "TLMPM's source is a CFMPM that is not fitted. Fit it first."
            ) from None
