"""A regular package, so that worker processes find it ahead of any installed ``tests``."""
