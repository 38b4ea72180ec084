"""Few-shot metric learning (FmTLNet, built on DN4): the paper's tables and plots."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from blemish.api.sources import read_dataset
from blemish.curation.mapping import draw_map
from blemish.errors import BlemishError
from blemish.estimators.kernel_ridge import select_balanced
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, to_percent
from blemish.experiments.few_shot_evaluator import FewShotEvaluator
from blemish.features.backbone import Backbone
from blemish.model_selection.intervals import compute_mean_and_margin
from blemish.structures.training_curve import TrainingCurve
from blemish.teaching.methods.dn4 import MAX_ADAPTED_LAYERS
from blemish.teaching.source_backbones import EpisodicConfig, train_source_backbone
from blemish.visualization.plots import plot_lines, plot_points, plot_training_curves

log = logging.getLogger(__name__)

OPTIONS = ("epochs", "episodes", "sources")
SHOTS = (5, 10)
TSNE_IMAGES_PER_CLASS = 100
MAIN_MODEL = "DN4 on conv-64f"
# In percent, for each of `SHOTS`.
PAPER_ACCURACIES = {
    "decision tree": (31.55, 35.11),
    "SVM": (35.26, 37.09),
    "k-NN": (31.53, 37.89),
    "vgg16_bn from scratch": (40.72, 48.07),
    "vgg16_bn pretrained": (76.85, 84.12),
    "resnet50 from scratch": (34.70, 38.74),
    "resnet50 pretrained": (64.78, 78.25),
    "DN4 on resnet-18": (78.19, 83.86),
    "DN4 on wide-resnet": (88.61, 91.88),
    "DN4 on conv-64f": (92.09, 95.09),
    "DN4 on conv-64f, trained with 5 supports": (92.36, None),
    "adapted": (93.69, 96.42),
    "adapted and expanded": (94.02, 96.65),
}
NOTES = """\
The paper's figures are for NEU steel, with miniImageNet as the source. With birds as the source it had
87.09 / 91.58 plain and 90.96 / 94.81 adapted. Accuracy rose and then fell with the layers adapted.

What differs here:
- The data and the sources are yours. Sources are resized to 64 pixels. At the default size, training is far
  shorter.
- Conv-64F takes 128 pixels, normalises brightness, pools before batch norm, and averages its grid 2 x 2.
- Pretrained CNNs start from ImageNet, not from the source. At the default size, ResNet-18 replaces both.
- The classical methods take 64 x 64 grey pixels. The wide ResNet has a ResNet's stem.
- Training samples 32 descriptors of each query, and scales their mean similarity by 60.
- A gain is over plain DN4 on the same episodes, with its 95% interval."""


@dataclass(frozen=True)
class ExperimentSize:
    episode_count: int
    training_episode_count: int  # for the methods that train a network in every episode
    source_epochs: dict[str, float]  # by episodic backbone
    cnn_steps: dict[str, int]  # by timm name


DEFAULT_SIZE = ExperimentSize(
    50, 3, {"conv-64f": 1.5, "resnet-18": 0.5, "wide-resnet": 0.1}, {"resnet18": 40}
)
PAPER_SIZE = ExperimentSize(
    600, 600, dict.fromkeys(("conv-64f", "resnet-18", "wide-resnet"), 100), {"vgg16_bn": 300, "resnet50": 300}
)


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    if not config.sources:
        raise BlemishError("This experiment pretrains on other classes: pass them as `sources`.")
    size = PAPER_SIZE if config.full else DEFAULT_SIZE
    evaluator = FewShotEvaluator(config.create_resampler())
    # These, and every list of accuracies below, have one entry for each of `SHOTS`.
    episode_sets = [
        evaluator.resampler.draw_episodes(config.episodes or size.episode_count, shots) for shots in SHOTS
    ]
    short_sets = [episodes[: size.training_episode_count] for episodes in episode_sets]
    other_sources = {f"{MAIN_MODEL}, source {index + 1}": index for index in range(1, len(config.sources))}
    backbones, curves = _pretrain_backbones(config, size, other_sources)
    yield Plot("training", plot_training_curves(curves))

    classifiers = {
        "decision tree": DecisionTreeClassifier(random_state=config.seed),
        "SVM": SVC(),
        "k-NN": KNeighborsClassifier(3),
    }
    accuracies = {}
    for name, classifier in classifiers.items():
        accuracies[name] = [evaluator.score_classical(classifier, episodes) for episodes in episode_sets]
    for timm_name, step_count in size.cnn_steps.items():
        for suffix, from_scratch in {"from scratch": True, "pretrained": False}.items():
            accuracies[f"{timm_name} {suffix}"] = [
                evaluator.score_cnn(timm_name, from_scratch, step_count, episodes) for episodes in short_sets
            ]
    for name, backbone in backbones.items():
        accuracies[name] = [evaluator.score_dn4(backbone, episodes) for episodes in episode_sets]
    yield Table("Accuracy", [_build_accuracy_row(name, values) for name, values in accuracies.items()])

    main_backbone = backbones[MAIN_MODEL]
    plain = [evaluator.score_dn4(main_backbone, episodes) for episodes in short_sets]
    expanded = [evaluator.score_dn4(main_backbone, episodes, expand=True) for episodes in short_sets]
    adapted, adapted_and_expanded = zip(
        *(evaluator.score_adapted(main_backbone, 1, episodes) for episodes in short_sets), strict=True
    )
    rows = [
        _build_gain_row("expanded", expanded, plain),
        _build_gain_row("adapted", adapted, plain),
        _build_gain_row("adapted and expanded", adapted_and_expanded, plain),
    ]
    for name in other_sources:
        before = [evaluator.score_dn4(backbones[name], episodes) for episodes in short_sets]
        after = [evaluator.score_adapted(backbones[name], 1, episodes)[0] for episodes in short_sets]
        rows.append(_build_gain_row(f"{name}, adapted", after, before))
    yield Table("Adapting the last convolution", rows)

    by_layer_count = [plain[0], adapted[0]]
    for layer_count in range(2, MAX_ADAPTED_LAYERS + 1):
        by_layer_count.append(evaluator.score_adapted(main_backbone, layer_count, short_sets[0])[0])
    points = [(count, to_percent(values.mean())) for count, values in enumerate(by_layer_count)]
    yield Table("Convolutions adapted", [{"convolutions": count, "5-shot": value} for count, value in points])
    yield Plot("layers", plot_lines({"5-shot": points}, "convolutions adapted", "5-shot accuracy, %"))
    yield _plot_tsne(evaluator, main_backbone, config.seed)


def _pretrain_backbones(
    config: ExperimentConfig, size: ExperimentSize, other_sources: dict[str, int]
) -> tuple[dict[str, Backbone], list[TrainingCurve]]:
    # name: (network, index into `config.sources`, support count)
    variants = {f"DN4 on {network}": (network, 0, 10) for network in size.source_epochs}
    variants[f"{MAIN_MODEL}, trained with 5 supports"] = ("conv-64f", 0, 5)
    variants |= {name: ("conv-64f", index, 10) for name, index in other_sources.items()}
    backbones = {}
    curves = []
    for name, (network, source_index, support_count) in variants.items():
        log.info("Training %s.", name)
        epochs = config.epochs or size.source_epochs[network]
        settings = EpisodicConfig(
            network=network, epochs=epochs, support_count=support_count, seed=config.seed
        )
        source = config.sources[source_index]
        backbones[name], (curve,) = train_source_backbone(
            read_dataset(source), source, settings, use_cache=False
        )
        curves.append(replace(curve, title=name))
    return backbones, curves


def _plot_tsne(evaluator: FewShotEvaluator, backbone: Backbone, seed: int) -> Plot:
    classes = evaluator.resampler.classes
    indices = select_balanced(evaluator.labels, TSNE_IMAGES_PER_CLASS * len(classes))
    positions = draw_map(evaluator.compute_mean_descriptors(backbone)[indices], seed)
    points = {name: positions[evaluator.labels[indices] == label] for label, name in enumerate(classes)}
    return Plot("tsne", plot_points(points, "t-SNE", ""))


def _build_gain_row(name: str, accuracies: Sequence[np.ndarray], baseline: Sequence[np.ndarray]) -> Row:
    row = _build_accuracy_row(name, accuracies)
    for shots, after, before in zip(SHOTS, accuracies, baseline, strict=True):
        gain, margin = compute_mean_and_margin(after - before)
        row[f"gain at {shots}"] = f"{to_percent(gain):+.2f} ± {to_percent(margin):.2f}"
    return row


def _build_accuracy_row(name: str, accuracies: Sequence[np.ndarray]) -> Row:
    row: Row = {"method": name, "episodes": len(accuracies[0])}
    for shots, values, paper in zip(SHOTS, accuracies, PAPER_ACCURACIES.get(name, (None, None)), strict=True):
        row |= {f"{shots}-shot": to_percent(values.mean()), f"paper at {shots}": paper}
    return row
