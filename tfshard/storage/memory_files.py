"""Files that lie in memory and have no name. Unlike /dev/shm, they have no small limit."""

import ctypes
import errno
import os

_CLOSE_ON_EXEC = 1


def memory_file(label: str) -> int:
    """Returns the descriptor of a new file. Raises OSError where the system has none."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    # A Python that was built for an old glibc, as many of uv's are, lacks it on any system.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    descriptor: int = create(label.encode(), _CLOSE_ON_EXEC) if create else -1
    if descriptor < 0:
        code = ctypes.get_errno() if create else errno.ENOSYS
        raise OSError(code, os.strerror(code))
    return descriptor
