"""The C++ core, in the build for this processor. ``XDCF_ISA`` chooses another build."""

import os
from importlib import import_module
from importlib.util import find_spec

from xdcf._native import cpu
from xdcf.errors import SettingError

available = [name for name in cpu.instruction_sets() if find_spec(f"xdcf._native.{name}")]
isa = os.environ.get("XDCF_ISA") or available[-1]
if isa not in available:
    raise SettingError(f"XDCF_ISA is {isa!r}, but this machine runs only: {', '.join(available)}.")

_kernels = vars(import_module(f"xdcf._native.{isa}.kernels"))
globals().update({name: value for name, value in _kernels.items() if not name.startswith("_")})
