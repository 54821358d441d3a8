"""File locks, which the kernel lets go of the instant that their process dies."""

import contextlib
import fcntl
import os
import time
import weakref
from pathlib import Path


class FileLock:
    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
        _open.add(self)

    def acquire(self, *, shared: bool = False, seconds: float = 0) -> bool:
        """It polls, because a blocking `flock` would wait for ever on a frozen holder."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                fcntl.flock(self._fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.0005)
            else:
                return True

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


def is_held(path: Path) -> bool:
    try:
        lock = FileLock(path, create=False)
    except FileNotFoundError:
        return False
    with contextlib.closing(lock):
        return not lock.acquire(shared=True)


def _forget_in_child() -> None:
    for lock in list(_open):
        lock.close()


# A forked child, such as a step's multiprocessing pool, would hold its killed parent's locks and block a takeover.
_open: weakref.WeakSet[FileLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_in_child)
