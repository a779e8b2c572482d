"""DHCD and its neural baselines.

The models' own modules import without torch. Everything under ``engine`` needs it, and is imported
where it is used.
"""
