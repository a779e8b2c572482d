"""Training and test sets. The public name of ``xdcf.data.split``."""

from xdcf.data.split import *  # noqa: F403
from xdcf.data.split import __all__ as __all__
