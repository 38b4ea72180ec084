"""The base class of teaching methods.

`--help` reads the options of all methods, so their modules import numerical code inside functions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from blemish.errors import BlemishError
from blemish.features.registry import PRESETS

if TYPE_CHECKING:
    from blemish.features.backbone import Backbone
    from blemish.features.extractor import LocalDescriptorExtractor
    from blemish.inspector.model import Model
    from blemish.io.images import PathLike
    from blemish.structures.sample import Sample
    from blemish.structures.training_curve import TrainingCurve
    from blemish.teaching.classification import ClassifierFit
    from blemish.teaching.context import FitContext
    from blemish.teaching.folds import FoldAssignment


def declare_option(default: Any, help: str, metavar: str | None = None, cli_type: type = str) -> Any:
    """Return a field of a `Method` that is a keyword of `teach`, and a flag that is parsed as `cli_type`."""
    metadata = {"help": help, "metavar": metavar, "cli_type": bool if default is False else cli_type}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class BackboneRequest:
    """The arguments of `teach` that select networks."""

    preset: str | None
    backbone: PathLike | None
    has_good_class: bool
    seed: int
    read_samples: Callable[[Any], list[Sample]]  # reads any DATA argument

    def __post_init__(self) -> None:
        if self.preset is not None and self.preset.lower() not in PRESETS:
            raise BlemishError(f"There is no preset {self.preset!r}: choose {' or '.join(PRESETS)}.")

    def get_choice(self) -> PathLike:
        """Return the one backbone of a method that has no network of its own."""
        if self.preset is not None and self.backbone is not None:
            raise BlemishError("A preset is a choice of backbone: give one of `preset` and `backbone`.")
        return self.backbone or self.preset or "accurate"

    def load_preset_backbone(self) -> Backbone:
        """Return the backbone for a method with its own network. `fast` suffices for the quality gate."""
        from blemish.teaching.backbones import load_backbone

        return load_backbone(self.preset or ("accurate" if self.has_good_class else "fast"))


@dataclass(frozen=True, eq=False)
class MethodSetup:
    method: Method
    backbone: Backbone  # for anomaly detection and the quality gate
    local_extractor: LocalDescriptorExtractor | None = None
    source_backbone: Backbone | None = None  # that of `local_extractor`, if trained on a source set
    curves: Sequence[TrainingCurve] = ()  # of that training


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to teach. A subclass is its own typed config, and is stored in the model.

    Override `fit_classifier` to change how whole images are classified; `add` and `remove` then work.
    Override `fit` to train on the pixels.
    """

    name: ClassVar[str]
    uses_boxes: ClassVar[bool] = False  # masks are then converted to boxes
    min_class_count: ClassVar[int] = 2  # unless there are boxes that it uses
    augmented_count: ClassVar[int] = 3  # images per class whose descriptors are augmented

    @classmethod
    def get_options(cls) -> dict[str, Field[Any]]:
        return {option.name: option for option in fields(cls) if "help" in option.metadata}

    def load_networks(self, request: BackboneRequest) -> MethodSetup:
        """Return the pretrained networks to start from, and this config completed for them."""
        from blemish.teaching.backbones import load_backbone

        return MethodSetup(self, load_backbone(request.get_choice()))

    def fit(self, context: FitContext) -> Model:
        from blemish.teaching.fitting import fit_model

        return fit_model(context.inputs, context.examples, context.groups, previous=context.previous)

    def fit_classifier(self, data: FoldAssignment, backbone: Backbone) -> ClassifierFit:
        """Return the image classifier, with the out-of-fold logits that calibrate the model."""
        from blemish.teaching.classification import fit_descriptor_classifier

        return fit_descriptor_classifier(data, backbone)

    @property
    def trains_network(self) -> bool:
        """Whether the model cannot be refitted from its support set."""
        return False

    def enable_tta(self) -> Self:
        raise BlemishError("`tta` is for a detector, and this model has none.")

    def get_recipe(self) -> dict[str, Any]:
        """Return the entries of `recipe` in the model's info."""
        return dict(vars(self))

    def describe_options(self) -> list[str]:
        return []

    def __str__(self) -> str:
        backbone = getattr(self, "backbone", "")
        options = ", ".join(self.describe_options())
        return self.name + (backbone and f" on {backbone}") + (options and f" ({options})")


@dataclass(frozen=True, kw_only=True)
class TrainingMethod(Method):
    """A method that can train a network."""

    epochs: float | None = declare_option(
        None, "Most passes of training over the images.  [default: from the data]", "N", float
    )
    minutes: float | None = declare_option(None, "A time budget for training.", "N", float)

    def __post_init__(self) -> None:
        check_training_length(self.epochs, self.minutes)

    @property
    def trains_network(self) -> bool:
        return True


def check_training_length(epochs: float | None = None, minutes: float | None = None) -> None:
    for name, value in (("epochs", epochs), ("minutes", minutes)):
        if value is not None and not 0 < value < math.inf:
            raise BlemishError(f"`{name}` must be a number above 0, not {value}.")
