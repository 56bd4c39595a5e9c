"""Has the C library reuse the memory of one decoded block for the next."""

from functools import cache

from tfshard.codec import _core

_LARGE_BYTES = 30 << 20  # glibc adapts to sizes of up to 32 MiB


@cache
def keep_freed_memory() -> None:
    """Frees one large allocation, which it never touches.

    glibc gives freed memory back to the system once that is twice the largest allocation that the
    process has freed (see M_MMAP_THRESHOLD in mallopt(3)). A block is many small columns, so each
    block would pay for fresh pages. Limits that a user has set stay as they are.
    """
    _core.allocate_and_free(_LARGE_BYTES)
