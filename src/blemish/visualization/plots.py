"""Matplotlib plots, rendered without a display."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from blemish.io.files import atomic_write
from blemish.io.output_paths import check_output_file
from blemish.model_selection.intervals import Rate
from blemish.structures.training_curve import TrainingCurve

Series = Mapping[str, Sequence[Sequence[float]] | np.ndarray]  # (N, 2) points, by legend label
MARKERS = "osD^vP*X"
PLOT_SIGNATURE = b"tEXtSoftware\0Matplotlib"  # PNG metadata that distinguishes a plot from a photo


def plot_training_curves(curves: Sequence[TrainingCurve]) -> Figure:
    """Plot the training loss beside the validation metric. A dashed line marks the start of a phase."""
    validated = [curve for curve in curves if curve.checks]
    figure, panels = _create_figure(2 if validated else 1)
    losses = {curve.title: curve.losses for curve in curves}
    _draw_series(panels[0], losses, "step", "training loss", use_markers=False)
    if validated:
        scores = {curve.title: np.multiply(curve.checks, (1, 100)) for curve in validated}
        _draw_series(panels[1], scores, "step", f"held-out {validated[0].measure}, %")
    for axes in panels:
        for step in {step for curve in curves for step in curve.phases}:
            axes.axvline(step, color="grey", linestyle="--", linewidth=1)
            axes.annotate(
                "next phase", (step, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom"
            )
    return figure


def plot_lines(series: Series, x_label: str, y_label: str) -> Figure:
    """Plot each series as a line with markers."""
    figure, (axes,) = _create_figure(1)
    _draw_series(axes, series, x_label, y_label)
    if all(float(x).is_integer() for points in series.values() for x, _ in points):
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


def plot_points(series: Series, x_label: str, y_label: str) -> Figure:
    """Plot each series as a scatter plot."""
    figure, (axes,) = _create_figure(1)
    _draw_series(axes, series, x_label, y_label, linestyle="", markersize=3)
    return figure


def plot_accuracy_against_latency(candidates: Mapping[str, tuple[float, Rate]]) -> Figure:
    """Plot `candidates`, which maps a legend label to a latency in milliseconds and an accuracy."""
    figure, (axes,) = _create_figure(1)
    series = {name: [(latency, 100 * (rate.value or 0))] for name, (latency, rate) in candidates.items()}
    _draw_series(axes, series, "ms per frame", "accuracy and its 95% interval, %", linestyle="", markersize=8)
    for line, (latency, rate) in zip(axes.lines, candidates.values(), strict=True):
        axes.vlines(latency, 100 * rate.low, 100 * rate.high, color=line.get_color())
    axes.set_xscale("log", subs=[])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    return figure


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def save_plot(figure: Figure, path: Path) -> Path:
    """Write `figure` as a PNG to `path`, which may replace only an earlier plot, and return `path`."""
    check_output_file(path, "a plot", PLOT_SIGNATURE)
    with atomic_write(path) as file:
        file.write(encode_png(figure))
    return path


def _create_figure(column_count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((7, 4.2) if column_count == 1 else (10, 3.6), layout="constrained")
    return figure, [figure.add_subplot(1, column_count, index + 1) for index in range(column_count)]


def _draw_series(
    axes: Axes, series: Series, x_label: str, y_label: str, use_markers: bool = True, **style: object
) -> None:
    lines = []
    for index, points in enumerate(series.values()):
        marker = MARKERS[index % len(MARKERS)] if use_markers else ""
        line_style = {"marker": marker, "markersize": 4} | style
        lines += axes.plot(*np.reshape(points, (-1, 2)).T, **line_style)  # type: ignore[arg-type]
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="#e8ebef")
    axes.spines[["top", "right"]].set_visible(False)
    if len(series) > 1:
        for text in axes.legend(lines, list(series), fontsize="small").get_texts():
            text.set_parse_math(False)  # a class name may contain "$"
