"""Formats sizes, counts and shares as people write them."""


def size_text(size: float) -> str:
    """Returns a number of bytes as text, such as "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: float, whole: float) -> str:
    """Returns a share as text, which is 0% or 100% only if it is exactly that."""
    if part <= 0 or part >= whole:
        return "0%" if part <= 0 else "100%"
    share = part / whole
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
