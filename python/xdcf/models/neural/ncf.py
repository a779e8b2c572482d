"""Neural collaborative filtering."""

from dataclasses import dataclass
from typing import Any, ClassVar

from xdcf.models.neural.rating_model import NeuralRatingModel


@dataclass(kw_only=True, eq=False, repr=False)
class NCF(NeuralRatingModel):
    """r̂ = ReLU layers over [v_u; v_i] + p_u · q_i, with separate vectors (He et al., 2017).

    It is fitted to ratings by squared error. Given several domains it pools them, which is the
    DHCD paper's cdNCF.
    """

    _published: ClassVar[dict[str, Any]] = {"product": True}
