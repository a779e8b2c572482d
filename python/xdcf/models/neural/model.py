"""What every neural model has: the settings of its training, and its losses."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import pandas as pd

from xdcf.errors import MissingExtraError, SettingError
from xdcf.models.base import Model
from xdcf.models.neural.learned import LearnedRatings, LearnedText
from xdcf.models.neural.shapes import Shape
from xdcf.models.settings import setting
from xdcf.models.training import Training

if TYPE_CHECKING:
    from xdcf.models.neural.engine.fit import Fit

N = TypeVar("N", bound=LearnedRatings | LearnedText)

# Section 4.2 of the DHCD paper, which holds for its baselines too. The paper gives no batch size
# and no limit on a review's length.
_PUBLISHED: dict[str, Any] = {
    "factors": 20,
    "layers": (64, 32, 16, 8),
    "offsets": False,
    "product": False,
    "separate_networks": True,
    "word_size": 50,
    "hidden_size": 128,
    "lstm_layers": 2,
    "tie_words": False,
    "follow_rating": False,
    "min_count": 50,
    "max_words": 1000,
    "dropout": 0.0,
    "softmax_samples": None,
    "precision": "float32",
    "rating_weight": 1.0,
    "review_weight": 1.0,
    "l2": 0.01,
    "network_l2": 0.01,
    "learning_rate": 1e-4,
    "anneal": False,
    "batch_size": 32,
    "epochs": 50,
    "patience": None,
}


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralModel(Model[N]):
    """A model that is trained with torch. For a setting, ``None`` follows the data.

    Settings:
        epochs: The most passes over the training rows.
        batch_size: The ratings, or the reviews of mean length, in one step.
        learning_rate: Adam's.
        anneal: Warm the learning rate up, and then let it fall to 0.
        patience: Stop when no task has improved on held-out rows for this many epochs. ``None``
            holds no rows out.
        network_l2: The penalty on the weight matrices.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        checkpoint: A file that is written after each epoch, and from which the same fit resumes.
        distributed: Under torchrun, share the fit with the job's other processes.
    """

    epochs: int | None = setting(None, int, low=1, high=100_000)
    batch_size: int | None = setting(None, int, low=1, high=2**20)
    learning_rate: float | None = setting(None, low=1e-9, high=10, search=(1e-3, 3e-2))
    anneal: bool = setting(True, bool)
    patience: int | None = setting(4, int, low=1, optional=True)
    network_l2: float = setting(1.0, search=(1e-3, 10))
    device: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    distributed: bool = setting(True, bool)

    # Where a baseline's own paper differs from the settings above.
    _published: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        try:
            installed = all(map(find_spec, ["torch", "regex"]))
        except ImportError:
            installed = False
        if not installed:
            raise MissingExtraError.of(type(self).__name__, "neural")

    @classmethod
    def as_published(cls, **settings: Any) -> Self:
        """The architecture and settings of the DHCD paper.

        Args:
            **settings: Those that should differ from the paper's.
        """
        model = cls()
        own = {name: value for name, value in _PUBLISHED.items() if name in model.get_params()}
        return model.set_params(**own | cls._published | settings)

    @property
    def loss_curve(self) -> pd.DataFrame:
        """Each task's mean loss by epoch, on the training rows and on those held out."""
        frame = pd.DataFrame(self._fitted.learned.losses).sort_index(axis="columns")
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="epoch"))

    def _check_settings(self) -> None:
        super()._check_settings()
        if not re.fullmatch(
            r"auto|cpu|cuda(:\d{1,3})?", self.device if isinstance(self.device, str) else ""
        ):
            raise SettingError(
                f'device must be "auto", "cpu", "cuda" or "cuda:N", not {self.device!r}.'
            )
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise SettingError(f"checkpoint must be a file's path, not {self.checkpoint!r}.")

    def _shape(self, train: Training) -> Shape:
        """Unless a subclass says otherwise, the network knows no users, items or domains."""
        return Shape(0, 0, factors=0, domains=1, separate=False)

    def _begin(self, train: Training) -> "Fit":
        from xdcf.models.neural.engine.fit import Fit

        return Fit(self, train)
