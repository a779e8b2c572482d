"""The C++ core: stubs of ``cpp/bindings``, by subject. The headers describe the kernels."""

from .bayes import *  # noqa: F403
from .classical import *  # noqa: F403
from .data import *  # noqa: F403
from .psychometric import *  # noqa: F403
from .ranking import *  # noqa: F403

available: list[str]
isa: str
openmp: bool

def is_forked_child() -> bool: ...
