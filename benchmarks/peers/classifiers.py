"""Standard few-shot classifiers: a frozen backbone with class prototypes or a linear probe."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from easyfsl.methods import PrototypicalNetworks
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision.transforms import v2

from blemish.runtime.backend import ov
from blemish.training.export import convert_to_openvino

IMAGE_SIZE = 224
BATCH_SIZE = 16
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
TRANSFORM = v2.Compose(
    [
        v2.Resize((IMAGE_SIZE, IMAGE_SIZE)),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]
)

type Predictor = Callable[[np.ndarray], np.ndarray]  # (N, D) features -> (N,) labels


def load_batch(paths: Sequence[Path]) -> torch.Tensor:
    return torch.stack([TRANSFORM(Image.open(path).convert("RGB")) for path in paths])


class TorchExtractor:
    """Maps image files to the pooled features of a pretrained timm network."""

    def __init__(self, timm_name: str, **options: int) -> None:
        self.network = timm.create_model(timm_name, pretrained=True, num_classes=0, **options).eval()

    @torch.inference_mode()
    def __call__(self, paths: Sequence[Path], batch_size: int = BATCH_SIZE) -> np.ndarray:
        batches = (
            load_batch(paths[start : start + batch_size]) for start in range(0, len(paths), batch_size)
        )
        return torch.cat([self.network(batch) for batch in batches]).numpy()


class OpenVinoExtractor:
    """The same network on OpenVINO, at its default precision and configured for throughput."""

    def __init__(self, network: torch.nn.Module) -> None:
        example = torch.zeros(1, 3, IMAGE_SIZE, IMAGE_SIZE)
        processor = ov.preprocess.PrePostProcessor(convert_to_openvino(network, example))
        processor.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        processor.input().model().set_layout(ov.Layout("NCHW"))
        steps = processor.input().preprocess().convert_element_type(ov.Type.f32)
        steps.mean([255 * mean for mean in IMAGENET_MEAN]).scale([255 * std for std in IMAGENET_STD])
        self.queue = ov.AsyncInferQueue(
            ov.compile_model(processor.build(), "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}), 4
        )

    def __call__(self, paths: Sequence[Path]) -> np.ndarray:
        features = {}

        def store_features(request: ov.InferRequest, index: int) -> None:
            features[index] = request.get_output_tensor().data[0].copy()

        self.queue.set_callback(store_features)
        for index, path in enumerate(paths):
            pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
            assert pixels is not None, f"cannot read {path}"
            self.queue.start_async(cv2.resize(pixels, (IMAGE_SIZE, IMAGE_SIZE))[None], index)
        self.queue.wait_all()
        return np.array([features[index] for index in range(len(paths))])


def load_resnet() -> TorchExtractor:
    return TorchExtractor("resnet18.a1_in1k")


def load_dinov2() -> TorchExtractor:
    return TorchExtractor("vit_small_patch14_dinov2.lvd142m", img_size=IMAGE_SIZE)


def fit_prototypes(features: np.ndarray, labels: np.ndarray) -> Predictor:
    classifier = PrototypicalNetworks()
    classifier.process_support_set(torch.from_numpy(features), torch.from_numpy(labels))
    return lambda queries: classifier(torch.from_numpy(queries)).argmax(1).numpy()


def fit_linear_probe(features: np.ndarray, labels: np.ndarray) -> Predictor:
    return LogisticRegression(max_iter=1000).fit(features, labels).predict
