"""Upper bounds of a defect's length and area, to which tolerances apply."""

from dataclasses import dataclass

import numpy as np

from blemish.postprocessing.inpainting import INPAINTING_MARGIN
from blemish.postprocessing.measurement import Measurement, measure_mask
from blemish.postprocessing.ridges import select_components
from blemish.serialization.schema import declare_schema


@declare_schema(
    "uncertainty_model",
    "sharp_factor diffuse_factor margin_cells spread_cells length_envelope_level area_envelope_level",
)
@dataclass(frozen=True)
class UncertaintyModel:
    """Bounds a size by the larger of the outline and its envelope, each with a safety factor.

    The envelope is the connected cells of the anomaly map above a low level. It covers the parts of a defect
    that lack pixel contrast. A part that neither the pixels nor the anomaly map show is not covered.
    """

    sharp_factor: float = 1.15
    diffuse_factor: float = 1.55
    margin_cells: float = 1
    spread_cells: float = 3  # by which the receptive field lengthens the envelope
    length_envelope_level: float = 0.4
    area_envelope_level: float = 0.3

    def compute_confirmed_bounds(self, measurement: Measurement) -> tuple[float, float]:
        """Return the bounds of length and area for a sharp defect that inpainting removes entirely."""
        margin = 2 * INPAINTING_MARGIN
        area = measurement.area + margin * (measurement.length + measurement.width + margin)
        return self.sharp_factor * (measurement.length + margin), self.sharp_factor * area

    def compute_upper_bounds(
        self,
        measurement: Measurement,
        prior: np.ndarray,
        is_seed: np.ndarray,
        is_sharp: bool,
        cell_size: float,
    ) -> tuple[float, float]:
        """Return the upper bounds of the length and the area, in pixels.

        Parameters
        ----------
        measurement : Measurement
        prior : ndarray of shape (rows, columns)
            The anomaly map, scaled to 0 at its median and 1 at the region's peak.
        is_seed : bool ndarray of shape (rows, columns)
            The highest cells of the region.
        is_sharp : bool
            Whether the outline follows a high-contrast edge and leaves no abnormal pixels outside.
        cell_size : float
            The side of one cell in pixels.
        """
        length_envelope, area_envelope = (
            select_components((prior > level) | is_seed, is_seed, max_gap=1)
            for level in (self.length_envelope_level, self.area_envelope_level)
        )
        envelope_length = measure_mask(length_envelope).length
        envelope_area = float(np.count_nonzero(area_envelope))
        if is_sharp:
            envelope_area -= self.spread_cells * envelope_length / 2
        factor = self.sharp_factor if is_sharp else self.diffuse_factor
        margin = self.margin_cells * cell_size
        return (
            max(
                factor * measurement.length + margin,
                factor * (envelope_length - self.spread_cells) * cell_size,
            ),
            factor * max(measurement.area + measurement.length * margin / 4, envelope_area * cell_size**2),
        )
