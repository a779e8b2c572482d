"""The ``xdcf`` command."""
