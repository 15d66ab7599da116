"""Thread pools and progress reporting. Decoding, OpenCV and compiled JAX all release the GIL."""

import collections
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TextIO

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 15.0

tqdm.set_lock(threading.RLock())  # tqdm's default lock starts a subprocess.


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, thread_count: int = 0
) -> Iterator[Result]:
    """Maps `function` over `items` in a thread pool, and yields the results in order.

    At most `thread_count + 1` results are computed ahead of the consumer, which bounds memory.

    Args:
        function: A thread-safe function of one item.
        items: The inputs, which are consumed lazily.
        thread_count: The size of the pool. 0 means one thread per CPU, up to 16.
    """
    thread_count = thread_count or min(os.process_cpu_count() or 1, 16)
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _LineProgress(tqdm):
    """Prints progress as separate lines, for a stream that is not a terminal."""

    @staticmethod
    def status_printer(file: TextIO) -> Callable[[str], None]:
        return lambda line: print(line, file=file, flush=True) if line else None

    @staticmethod
    def write(text: str, file: TextIO | None = None) -> None:
        print(text, file=file)

    def close(self) -> None:
        self.delay = math.inf  # Suppresses tqdm's final line.
        super().close()


def track_progress[Item](items: Iterable[Item] | None, title: str, total: int) -> tqdm:
    """Wraps `items` to report progress on stderr.

    A terminal gets a progress bar after 0.5 s. A pipe gets a line every `LOG_INTERVAL_SECONDS`.

    Args:
        items: The iterable to track, or None to call `update` on the result manually.
        title: The label of the bar.
        total: The number of items.
    """
    if sys.stderr.isatty():
        return tqdm(items, title, total, leave=False, delay=0.5)
    line_format = "{desc}: {n_fmt} of {total_fmt} after {elapsed}"
    intervals = dict.fromkeys(("delay", "mininterval", "maxinterval"), LOG_INTERVAL_SECONDS)
    return _LineProgress(items, title, total, bar_format=line_format, position=0, **intervals)
