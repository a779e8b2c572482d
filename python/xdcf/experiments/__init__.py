"""The two papers' protocols. Each is a module with one function, ``run(study)``."""

from xdcf.experiments.study import reproduce as reproduce
