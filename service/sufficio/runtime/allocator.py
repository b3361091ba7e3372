"""Keeps a long-running process from holding on to the memory of images that it has finished with."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def return_large_buffers_to_the_system() -> None:
    """Stops glibc from keeping freed buffers for reuse: left alone, each thread learns to keep those up to 32 MB."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # Above a batch's input, which is reused too often to be worth mapping afresh.
        libc.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


def release_free_memory() -> None:
    """Hands back what an unloaded model held, which glibc would otherwise keep in scattered pieces."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
