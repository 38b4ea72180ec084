import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from blemish.model_selection.intervals import estimate_binomial_rate


@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_binomial_interval_counts_each_group_once(successes):
    expected = binomtest(sum(successes), len(successes)).proportion_ci()
    rate = estimate_binomial_rate(np.repeat(successes, 3), np.repeat(range(len(successes)), 3))
    assert (rate.low, rate.high) == pytest.approx(tuple(expected), abs=1e-6)
