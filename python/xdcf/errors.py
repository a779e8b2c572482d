"""The errors and warnings that xdcf raises."""

import sys
import warnings
from pathlib import Path
from typing import Any

from xdcf.messages import Message, Part

__all__ = ["DataError", "MemoryLimitError", "MissingExtraError", "ModelFileError", "NotFittedError"]
__all__ += ["SettingError", "StoreError", "UnknownIdError", "UnsupportedError", "XdcfError"]
__all__ += ["XdcfWarning"]


class XdcfError(Exception):
    """The base of every error that xdcf raises. Its arguments are those of its ``message``."""

    def __init__(self, *parts: Part, **fields: Any) -> None:
        self.message = Message(*parts, **fields)
        super().__init__(self.message)


class DataError(XdcfError, ValueError):
    """A table or file cannot be used as it is."""


class UnknownIdError(DataError):
    """An ID is new to the model, and ``unknown="raise"`` was asked for."""


class SettingError(XdcfError, ValueError):
    """A setting or an argument has a value that is not allowed."""


class ModelFileError(XdcfError, ValueError):
    """A model file cannot be written, or is damaged, foreign or too new to open."""


class StoreError(XdcfError):
    """A service's store is down, full, foreign or too new to open."""


class NotFittedError(XdcfError, ValueError):
    """The model is used before ``fit``."""


class UnsupportedError(XdcfError, AttributeError):
    """The model cannot do what was asked of it."""


class MemoryLimitError(XdcfError, MemoryError):
    """The work needs more memory than the process may use."""


class MissingExtraError(XdcfError, ImportError):
    """A feature needs an optional extra that is not installed."""

    @classmethod
    def of(cls, feature: Part, extra: str) -> "MissingExtraError":
        ways = f'pip install "xdcf[{extra}]", or pip install ".[{extra}]" in a clone.'
        return cls(feature, f" needs the extra [{extra}]. Install xdcf with it, as in: {ways}")


class XdcfWarning(UserWarning):
    """The call worked, but something in the input deserves a look."""


def warn(*parts: Part) -> None:
    """Warn at the caller's own line, however deep in xdcf the cause was found."""
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(XdcfWarning(Message(*parts)), stacklevel=level)
