"""Moved."""

from xdcf.data.singular_vectors import singular_vectors

__all__ = ["singular_vectors"]
