import os

from hypothesis import settings

# Test processes share the cores, so idle OpenMP threads must sleep and not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("xdcf", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("xdcf")
