"""Collaborative filtering with a multidimensional psychometric model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from xdcf.arrays import Floats
from xdcf.errors import SettingError
from xdcf.models.psychometric.base import Psychometric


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
            raise SettingError(
                f'freeze_thresholds must be "zero", or {level_count} numbers from -50 to 50, one '
                f"for each level and the first 0; not {given!r}."
            )
        return values
