"""Arguments and options that several commands share."""

from collections.abc import Callable, Collection
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from blemish.errors import BlemishError
from blemish.runtime import DEFAULT_DEVICE

BOX_FORMATS = "coco, yolo, voc, labelme, cvat, label-studio or create-ml"

Command = Callable[..., None]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.", show_default=False)]
Data = Annotated[Path, Argument(metavar="DATA", help="Class folders, annotated images, a CSV or a project.")]
ClassName = Annotated[str, Argument(metavar="CLASS", help="The name of the class.", show_default=False)]
Output = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a report with pictures.")]
Port = Annotated[int, Option(metavar="N", help="0 selects a free port.")]
Host = Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a token in BLEMISH_TOKEN.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Preset = Annotated[str | None, Option(metavar="accurate|fast", help="Which to favour.  [default: accurate]")]
BackboneChoice = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="In place of a preset: a registered backbone, or a file of one. For transfer, any timm network.",
    ),
]
Good = Annotated[
    str | None, Option(metavar="NAME", help="The class of good parts, if its name does not say so.")
]
BitDepth = Annotated[
    int | None,
    Option(metavar="BITS", help="Bits that the camera fills in 16-bit files.  [default: from the data]"),
]
ReviewBelow = Annotated[
    float | None,
    Option(metavar="CONFIDENCE", help="A class with a lower confidence is `review`.  [default: 0.8]"),
]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds every random split.  [default: 0]")]
Overkill = Annotated[
    str | None, Option(metavar="PERCENT", help="The most good parts to reject: 2% or 0.02.  [default: 5%]")
]
Escapes = Annotated[
    str | None, Option(metavar="PERCENT", help="The target rate of defective parts that pass.  [default: 5%]")
]
SmallestDefect = Annotated[
    float | None,
    Option(metavar="PX", help="The smallest defect to see, in pixels.  [default: from the data]"),
]
Roi = Annotated[Path | None, Option(metavar="MASK", help="An image that is white where parts are inspected.")]
Accept = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=SIZE", help="Accept defects of this class under 40 (pixels), 5mm or 2mm2. Repeatable."
    ),
]
PixelSize = Annotated[
    float | None, Option(metavar="MM", help="Millimetres per pixel, for measurements and tolerances.")
]
Review = Annotated[
    list[str] | None, Option(metavar="CLASS", help="Send this class to review in place of ng. Repeatable.")
]
SplitChoice = Annotated[
    str | None, Option(metavar="train|val|test|all", help="Which images to use, where DATA is split.")
]
Method = Annotated[
    str | None,
    Option(metavar="NAME", help="features, detector, dn4, transfer or tile-cnn.  [default: from the data]"),
]
Format = Annotated[
    str | None, Option(metavar="NAME", help=f"folders, csv, {BOX_FORMATS}.  [default: detected]")
]
Epochs = Annotated[
    float | None,
    Option(metavar="N", help="The maximum number of training epochs.  [default: from the data]"),
]
Minutes = Annotated[float | None, Option(metavar="N", help="A time budget for training.")]
Device = Annotated[
    str, Option(metavar="NAME", help="Where networks run: cpu, gpu, npu, cuda, cuda:N or onnxruntime.")
]
Tta = Annotated[bool, Option("--tta", help="Test-time augmentation for a detector: four times the work.")]


def parse_teaching_options(
    preset: Preset = None,
    backbone: BackboneChoice = None,
    good: Good = None,
    overkill: Overkill = None,
    escapes: Escapes = None,
    smallest_defect: SmallestDefect = None,
    roi: Roi = None,
    pixel_size: PixelSize = None,
    accept: Accept = None,
    review: Review = None,
    split: SplitChoice = None,
    bit_depth: BitDepth = None,
    review_below: ReviewBelow = None,
    seed: Seed = None,
    method: Method = None,
    format: Format = None,
    device: Device = DEFAULT_DEVICE,
) -> dict[str, Any]:
    """Convert the teaching flags to keyword arguments of `blemish.teach`."""
    return locals() | {
        "overkill": None if overkill is None else parse_fraction(overkill, "--overkill"),
        "escapes": None if escapes is None else parse_fraction(escapes, "--escapes"),
        "accept": dict(map(_parse_size_limit, accept)) if accept else None,
        "review": review or None,
    }


def add_options(
    group: Callable[..., dict[str, Any]], exclude: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that adds a group of options to a command.

    Parameters
    ----------
    group : callable
        Its parameters replace the command's ``**kwargs``, which receives its return value.
    exclude : collection of str
        Parameters of `group` to omit, in addition to those that the command declares itself.
    """

    def decorate_command(command: Command) -> Command:
        own_parameters = {
            name: parameter
            for name, parameter in signature(command).parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        }
        group_parameters = {
            name: parameter
            for name, parameter in signature(group).parameters.items()
            if name not in own_parameters and name not in exclude
        }

        @wraps(command)
        def run(**arguments: Any) -> None:
            group_arguments = group(**{name: arguments.pop(name) for name in group_parameters})
            command(**group_arguments | arguments)

        parameters = own_parameters | group_parameters
        run.__signature__ = Signature([*parameters.values()])  # type: ignore[attr-defined]
        run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return run

    return decorate_command


def parse_fraction(text: str, option: str) -> float:
    """Parse `text`, the value of the flag `option`, to a fraction.

    Without a % sign, a number from 1 is a percentage, one below 0.5 a fraction, and the rest are ambiguous.
    """
    try:
        number = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        raise BlemishError(f"{option} takes a number such as 2%, not {text!r}.") from None
    if "%" not in text and 0.5 <= number < 1:
        raise BlemishError(f"{option} {text} could be a fraction or a percentage: write it with a % sign.")
    return number / 100 if "%" in text or number >= 1 else number


def _parse_size_limit(text: str) -> tuple[str, str]:
    name, _, size = text.rpartition("=")
    if not name:
        raise BlemishError(f"--accept takes a class and a size, such as pits=40 or crack=5mm, not {text!r}.")
    return name, size
