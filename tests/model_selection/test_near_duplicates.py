import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import generate_surfaces, require_dataset

import blemish
from blemish.model_selection.near_duplicates import label_connected_components


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_component_labels_match_transitive_closure(pairs):
    edges = np.array(pairs, int).reshape(-1, 2)
    adjacency = np.eye(20, dtype=bool)
    adjacency[edges[:, 0], edges[:, 1]] = True
    first_reachable = np.linalg.matrix_power(adjacency | adjacency.T, 20).argmax(1)
    expected = np.unique(first_reachable, return_inverse=True)[1]
    assert np.array_equal(label_connected_components(20, edges), expected)


def test_shifted_and_darker_images_are_grouped():
    def make_variants(pixels):
        return [
            pixels,
            cv2.convertScaleAbs(pixels[5:, 7:], alpha=0.8),
            cv2.imencode(".jpg", pixels)[1].tobytes(),
        ]

    classes = {
        kind: [image for part in generate_surfaces(kind, 4, 0) for image in make_variants(part)]
        for kind in ("rust", "pits")
    }
    assert blemish.teach(classes, preset="fast").info().parts == 8


def test_distinct_parts_in_one_fixture_are_not_grouped():
    layout = cv2.resize(
        np.random.default_rng(0).integers(-60, 60, (32, 32, 3), np.int16), (256, 256), None, 0, 0, 0
    )
    boards = [
        (surface + layout).clip(0, 255).astype(np.uint8) for surface in generate_surfaces("good", 12, 0)
    ]
    assert blemish.teach({"good": boards}, preset="fast").info().parts >= 10


def test_real_near_duplicates_are_grouped_without_part_table():
    kinds = {kind: require_dataset("magnetic-tile") / f"MT_{kind}" for kind in ("Blowhole", "Crack")}
    info = blemish.teach(kinds, preset="fast", method="features").info()
    assert len(info.examples) == 172
    assert 28 <= info.parts <= 48  # its parts table counts 33
