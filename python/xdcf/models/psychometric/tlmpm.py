"""Transfer learning with the psychometric model's thresholds."""

from dataclasses import dataclass, fields
from typing import Any

from xdcf.arrays import Floats
from xdcf.errors import SettingError
from xdcf.models.base import learned_from
from xdcf.models.psychometric.base import Psychometric
from xdcf.models.psychometric.cfmpm import CFMPM
from xdcf.models.psychometric.thresholds import resample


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
            raise SettingError(
                "TLMPM needs source=, the ratings of another domain or a CFMPM fitted on them. "
                "Without one, use CFMPM."
            )
        fresh = CFMPM(**{each.name: getattr(self, each.name) for each in fields(Psychometric)})
        return resample(learned_from(self.source, fresh, "TLMPM").thresholds, level_count)
