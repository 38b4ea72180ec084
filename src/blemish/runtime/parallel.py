"""Shares the processor between images, and between OpenVINO and NumPy."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  (threadpoolctl finds only a BLAS library that is loaded)
from threadpoolctl import ThreadpoolController

PREFETCH_PER_STREAM = 4
EXTRA_THREAD_COUNT = 2  # these decode and score while the other threads wait for inference

_blas_limit = ExitStack()
_blas_limit_count = 0
_get_controller = cache(ThreadpoolController)


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T], stream_count: int) -> Iterator[R]:
    """Apply `function` on enough threads to fill `stream_count` inference streams, with bounded prefetch."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(stream_count + EXTRA_THREAD_COUNT)
    with limit_blas_threads():
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                while pending and (len(pending) > PREFETCH_PER_STREAM * stream_count or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, because its idle threads busy-wait on every core after a product.

    The limit is process-wide, and only the thread that set it can remove it. It is therefore set only
    by the main thread, and reference-counted, because generators can finish in any order.
    """
    global _blas_limit_count
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _blas_limit_count += 1
    if _blas_limit_count == 1:
        _blas_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        _blas_limit_count -= 1
        if _blas_limit_count == 0:
            _blas_limit.close()
