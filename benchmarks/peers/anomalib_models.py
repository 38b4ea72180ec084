"""anomalib's PatchCore and AnomalyDINO with their default settings, run without Lightning's trainer."""

import contextlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from anomalib.models import AnomalyDINO, Patchcore

from benchmarks.peers.anomaly import load_input, reset_global_seeds
from blemish.runtime.backend import ov
from blemish.training.export import convert_to_openvino

MODULE_CLASSES = {"PatchCore": Patchcore, "AnomalyDINO": AnomalyDINO}


class AnomalibModel:
    def __init__(self, name: str) -> None:
        self.module = MODULE_CLASSES[name](post_processor=False, evaluator=False, visualizer=False)
        self.model = self.module.model
        self.backbone = getattr(self.model, "feature_extractor", None) or self.model.feature_encoder

    @torch.no_grad()
    def fit(self, paths: Sequence[Path]) -> None:
        reset_global_seeds()
        self.model.train()
        self.backbone.eval()
        for path in paths:
            self.model(load_input(self.module, path))
        with contextlib.redirect_stderr(io.StringIO()):  # hides the progress bar
            self.module.fit()
        self.model.eval()

    @torch.no_grad()
    def score_images(self, paths: Sequence[Path]) -> np.ndarray:
        return np.array([float(self.model(load_input(self.module, path)).pred_score) for path in paths])

    @torch.no_grad()
    def score_splits(self, train_sets: Sequence[Sequence[Path]], paths: Sequence[Path]) -> np.ndarray:
        """Return (len(paths), len(train_sets)) scores. The backbone runs once per scored image."""
        memory_banks = []
        for train_paths in train_sets:
            self.fit(train_paths)
            memory_banks.append(self.model.memory_bank)
        scores = np.empty((len(paths), len(train_sets)))
        for row, path in enumerate(paths):
            image = load_input(self.module, path)
            with mock.patch.object(self.backbone, "forward", return_value=self.backbone(image)):
                for column, memory_bank in enumerate(memory_banks):
                    self.model.memory_bank = memory_bank
                    scores[row, column] = float(self.model(image).pred_score)
        return scores


class _TupleOutputWrapper(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(image)
        return result.pred_score, result.anomaly_map


def compile_with_openvino(peer: AnomalibModel, example_path: Path) -> Callable[[Sequence[Path]], np.ndarray]:
    """Return `score_images` of the fitted `peer` on OpenVINO: default precision, throughput mode."""
    with torch.no_grad():
        converted = convert_to_openvino(
            _TupleOutputWrapper(peer.model).eval(), load_input(peer.module, example_path)
        )
    queue = ov.AsyncInferQueue(ov.compile_model(converted, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def score_images(paths: Sequence[Path]) -> np.ndarray:
        scores = np.empty(len(paths))
        queue.set_callback(lambda request, index: scores.put(index, request.get_output_tensor(0).data))
        for index, path in enumerate(paths):
            queue.start_async(load_input(peer.module, path).numpy(), index)
        queue.wait_all()
        return scores

    return score_images
