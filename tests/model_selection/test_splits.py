import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from blemish.model_selection.splits import assign_folds, sample_episode

group_sizes_by_class = st.lists(st.lists(st.integers(1, 4), min_size=2, max_size=8), min_size=1, max_size=4)


def make_labels_and_groups(classes):
    sizes = [size for parts in classes for size in parts]
    return np.repeat(range(len(classes)), [sum(parts) for parts in classes]), np.repeat(
        range(len(sizes)), sizes
    )


@given(group_sizes_by_class, st.integers(2, 5), st.integers(0, 99))
def test_folds_are_grouped_and_stratified(classes, count, seed):
    labels, parts = make_labels_and_groups(classes)
    folds = assign_folds(labels, parts, count, np.random.default_rng(seed))
    assert all(len(set(folds[parts == part])) == 1 for part in parts)
    assert all(
        len(set(folds[labels == c])) == min(count, len(group_sizes)) for c, group_sizes in enumerate(classes)
    )


@given(group_sizes_by_class, st.integers(1, 5), st.integers(0, 99))
def test_episode_queries_every_class_on_other_groups(classes, shots, seed):
    labels, parts = make_labels_and_groups(classes)
    support, query = sample_episode(labels, parts, shots, 10, np.random.default_rng(seed))
    assert not set(parts[support]) & set(parts[query])
    assert set(labels[support]) == set(labels[query]) == set(labels)
