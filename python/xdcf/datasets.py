"""Public data sets by name. The public name of ``xdcf.data.datasets``."""

from xdcf.data.datasets import *  # noqa: F403
from xdcf.data.datasets import __all__ as __all__
