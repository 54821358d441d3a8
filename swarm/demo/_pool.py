"""A process for each core, started when it is first needed."""

import functools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor


@functools.cache
def processes() -> Executor:
    return ProcessPoolExecutor(None, multiprocessing.get_context("spawn"), _follow_parent)


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle. And a pool's processes would wait for ever once their parent is killed."""

    def wait() -> None:
        if (parent := multiprocessing.parent_process()) is not None:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
