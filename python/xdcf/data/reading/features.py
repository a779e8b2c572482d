"""Moved to side_tables."""

from xdcf.data.reading.side_tables import Features as Features
from xdcf.data.reading.side_tables import read_features as read_features
