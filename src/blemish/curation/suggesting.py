"""The registry of active-learning query strategies."""

from collections.abc import Callable

import numpy as np

from blemish.curation.coverage import query_coverage
from blemish.curation.pool import Pool
from blemish.curation.uncertainty import query_entropy, query_margin, query_margin_diversity, query_random
from blemish.errors import BlemishError

MAX_QUERY_COUNT = 2000
# A strategy takes (pool, count, rng) and returns `count` rows of `pool.open`, by descending utility.
STRATEGIES: dict[str, Callable[[Pool, int, np.random.Generator], np.ndarray]] = {
    "coverage": query_coverage,
    "random": query_random,
    "entropy": query_entropy,
    "bvsb": query_margin,
    "paper": query_margin_diversity,
}
DEFAULT_STRATEGY = "coverage"


def check_query_options(count: int, strategy: str) -> None:
    """Raise `BlemishError` if `count` is out of range or `strategy` is not registered."""
    if strategy not in STRATEGIES:
        raise BlemishError(f"There is no strategy {strategy!r}: choose {', '.join(STRATEGIES)}.")
    if not 1 <= count <= MAX_QUERY_COUNT:
        raise BlemishError(f"`count` must be from 1 to {MAX_QUERY_COUNT}, not {count}.")


def query_pool(pool: Pool, count: int, strategy: str = DEFAULT_STRATEGY) -> np.ndarray:
    """Select the rows to label next.

    Parameters
    ----------
    pool : Pool
    count : int
    strategy : str
        A key of `STRATEGIES`.

    Returns
    -------
    ndarray of shape (min(count, len(pool.open)),)
        Rows, by descending utility.
    """
    check_query_options(count, strategy)
    if not len(pool.open):
        return pool.open
    rng = np.random.default_rng([pool.seed, len(pool.labelled)])
    return STRATEGIES[strategy](pool, min(count, len(pool.open)), rng)
