"""What the networks are built, trained and decoded with. It imports without torch."""

import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Domains
from xdcf.constraints import Constraint
from xdcf.errors import MissingExtraError, SettingError
from xdcf.models.base import Model
from xdcf.models.fitted import L
from xdcf.models.neural.text.vocabulary import MAX_WORDS
from xdcf.models.settings import setting
from xdcf.storage.shapes import Sizes, require


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralModel(Model[L]):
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

    # Where a baseline's own paper differs from ``published.toml``.
    _published: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        with suppress(ImportError):
            if find_spec("torch") and find_spec("regex"):
                return
        raise MissingExtraError.of(type(self).__name__, "neural")

    @classmethod
    def as_published(cls, **settings: Any) -> Self:
        """The architecture and settings of the DHCD paper, but for these ``settings``."""
        model, paper = cls(), tomllib.loads(Path(__file__).with_name("published.toml").read_text())
        paper |= dict.fromkeys(paper["unset"]) | {"layers": tuple(paper["layers"])}
        own = {name: value for name, value in paper.items() if name in model.get_params()}
        return model.set_params(**own | cls._published | settings)

    @property
    def loss_curve(self) -> pd.DataFrame:
        """Each task's mean loss by epoch, on the training rows and on those held out."""
        learned: Any = self._fitted.learned
        frame = pd.DataFrame(learned.losses).sort_index(axis="columns")
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="epoch"))

    def check_settings(self, loading: bool = False) -> None:
        super().check_settings(loading)
        device = self.device
        if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", device)):
            raise SettingError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise SettingError(f"checkpoint must be a file's path, not {self.checkpoint!r}.")


@dataclass(frozen=True)
class Shape:
    """What the networks of one model have in common."""

    users: int
    items: int
    factors: int  # 0 for a model that knows neither users nor items
    domains: int  # 1 for a model that pools them
    separate: bool  # a whole network for each domain, or one with a few weights for each

    @property
    def branches(self) -> int:
        return self.domains if self.separate else 1

    @property
    def marks_domains(self) -> bool:
        """Whether one network serves several domains, and must be told which."""
        return self.domains > self.branches

    def branch(self, domain: Domains) -> Domains:
        """The network that serves each row."""
        return domain if self.branches > 1 else np.zeros_like(domain)

    def check_shapes(self, sizes: Sizes) -> None:
        counts = (sizes.users, sizes.items) if self.factors else (0, 0)
        fits = (self.users, self.items) == counts and self.domains in (1, sizes.domains)
        require(fits, "the network is for other users, items or domains")


@dataclass(frozen=True)
class RatingShape:
    layers: tuple[int, ...]  # none: the rating is the product of the shared vectors
    product: bool  # add a product of user and item vectors that only the ratings train


@dataclass(frozen=True)
class ReviewShape:
    symbols: int
    characters: bool
    word_size: int
    hidden_size: int
    layers: int
    tied: bool  # the word vectors are trained, and are the softmax's weights too
    styles: bool  # each word has a second vector, whose product with v_u joins its logit
    follows_rating: bool
    usual_stars: float  # the mean of the training reviews' ratings


@dataclass(frozen=True)
class Decoding:
    """The arguments of ``generate`` that steer the choice of words."""

    max_words: int
    seed: int
    temperature: float = 0.7  # 0 is greedy
    top_p: float = 0.9
    guidance: float = 1.5

    def __post_init__(self) -> None:
        Constraint(int, low=1, high=MAX_WORDS).check("max_words", self.max_words)
        Constraint(int, high=2**63 - 1).check("seed", self.seed)
        Constraint(high=100).check("temperature", self.temperature)
        Constraint(low=1e-6, high=1).check("top_p", self.top_p)
        Constraint(high=100).check("guidance", self.guidance)
