"""A new method or anomaly scorer is one module and one registry line."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from support import generate_surfaces
from typer.testing import CliRunner

import blemish
from blemish.cli.app import app
from blemish.features.patches import sample_patches
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.serialization.schema import declare_schema
from blemish.teaching.classification import ClassifierFit
from blemish.teaching.method import Method, declare_option
from blemish.teaching.registry import METHODS
from blemish.teaching.scorers import SCORERS


@declare_schema("test_prototype_classifier", "prototypes scale")
@dataclass(frozen=True)
class PrototypeClassifier:
    prototypes: np.ndarray
    scale: float

    def compute_logits(self, features, session):
        distances = np.linalg.norm(self.prototypes - features.descriptors[0], axis=1)
        return self.scale * (distances.mean() - distances)


@declare_schema("test_prototype_method", "logit_scale")
@dataclass(frozen=True, kw_only=True)
class PrototypeMethod(Method):
    name = "prototypes"

    logit_scale: float = declare_option(1.0, "Multiplies the distances.", "X", float)

    def fit_classifier(self, data, backbone):
        descriptors = np.array([example.descriptors[0] for example in data.examples], np.float32)

        def fit_rows(rows):
            means = [
                descriptors[rows][data.labels[rows] == label].mean(0) for label in range(len(data.classes))
            ]
            return PrototypeClassifier(np.array(means), self.logit_scale)

        def predict_rows(classifier, rows):
            return [classifier.compute_logits(data.examples[row], None) for row in rows]

        logits = np.array(predict_out_of_fold(fit_rows, predict_rows, data.folds))
        return ClassifierFit(fit_rows(np.arange(len(descriptors))), logits, data.is_validated)


@declare_schema("test_gaussian_scorer", "mean whitening")
@dataclass(frozen=True)
class GaussianScorer:
    mean: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, frames, seed):
        patches = sample_patches(frames, 8192, seed)
        variances, axes = np.linalg.eigh(np.cov(patches.T))
        return cls(patches.mean(0), axes / np.sqrt(variances + variances.mean()))

    def score_patches(self, patches, positions=None):
        return np.linalg.norm((patches - self.mean) @ self.whitening, axis=-1).astype(np.float32)


def test_registered_method_is_taught_stored_and_updated(synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "prototypes", PrototypeMethod)
    path = tmp_path / "model.blemish"
    arguments = ["teach", str(synthetic_dataset), "-o", str(path), "--preset", "fast", "--logit-scale", "3"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    blemish.add(path, "paint", generate_surfaces("paint", 3, 0))
    inspector = blemish.load(path)
    assert inspector.model.classifier.scale == 3
    assert json.loads(CliRunner().invoke(app, ["info", str(path), "--json"]).stdout)["method"] == "prototypes"
    assert [inspector.inspect(generate_surfaces(kind, 1, 1)[0]).best_class for kind in ("rust", "paint")] == [
        "rust",
        "paint",
    ]


def test_registered_scorer_is_taught_and_stored(tmp_path, monkeypatch):
    good = {"good": generate_surfaces("good", 24, 0)}
    with pytest.raises(blemish.BlemishError, match="no scorer 'gaussian'"):
        blemish.teach(good, preset="fast", scorer="gaussian")
    monkeypatch.setitem(SCORERS, "gaussian", GaussianScorer.fit)
    blemish.teach(good, preset="fast", scorer="gaussian").save(tmp_path / "model.blemish")
    inspector = blemish.load(tmp_path / "model.blemish")
    assert isinstance(inspector.model.anomaly_detector.frame_scorer.scorer, GaussianScorer)
    assert [inspector.inspect(generate_surfaces(kind, 1, 1)[0]).verdict for kind in ("good", "rust")] == [
        "ok",
        "ng",
    ]
