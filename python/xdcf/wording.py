"""Numbers in messages."""


def counted(count: int, noun: str) -> str:
    """``"1 user"``, or ``"2,000 users"``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
