"""Test data shared by the project tests."""

import numpy as np
from support import write_class_directories

import blemish


def make_noise(seed):
    return np.random.default_rng(seed).integers(256, size=(24, 32), dtype=np.uint8)


def create_project(directory, classes=("=dent", "good"), name="项目"):
    """Import two images for each class, from `directory / "in"`. Ids follow the sorted class names."""
    images = {
        label: [make_noise(2 * index), make_noise(2 * index + 1)] for index, label in enumerate(classes)
    }
    project = blemish.Project(directory / name, create=True)
    project.add(write_class_directories(directory / "in", images))
    return project


def get_labels(project):
    return [record.label for record in project.photos()]
