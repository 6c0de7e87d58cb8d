"""Numbers as text, in which a share that is near 0 or 1 is not shown as 0 or 1."""


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{0 if share in (0, 1) else decimals(share, digits + 2, 8) - 2}%}"


def decimals(value: float, fewest: int, most: int) -> int:
    return next((n for n in range(fewest, most + 1) if round(value, n) not in (0, 1)), fewest)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_lower_bound(share: float) -> str:
    """A percentage that is rounded down, so that it stays a lower bound."""
    return f"{int(1000 * share + 1e-6) / 10:g}%"
