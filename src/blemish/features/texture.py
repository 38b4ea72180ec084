"""Band-pass texture statistics, which complement a network that was trained to ignore them.

Contrast is relative to the mean brightness, so it does not depend on exposure. The constants define
stored descriptors: changing one needs a new backbone name.
"""

import numpy as np

from blemish.io.image_ops import compute_channel_means, filter_gaussian, transform_colors

OCTAVE_COUNT = 5
# Dimension and weight of the two blocks: log contrast per channel; kurtosis and skewness of luminance.
TEXTURE_BLOCKS = [(3 * OCTAVE_COUNT, 1.5), (2 * OCTAVE_COUNT, 1.0)]
RGB_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, -0.5, 0], [0.25, 0.25, -0.5]])
BLACK_LEVEL = 4
NOISE_FLOOR = 5e-4


def compute_texture_statistics(pixels: np.ndarray) -> np.ndarray:
    """Return the (5 * OCTAVE_COUNT,) statistics of a Laplacian pyramid of (H, W, 3) uint8 `pixels`."""
    brightness = compute_channel_means(pixels).mean() + BLACK_LEVEL
    level = transform_colors(pixels.astype(np.float32), RGB_TO_OPPONENT / brightness)
    contrasts = []
    moments = []
    for _ in range(OCTAVE_COUNT):
        low_pass = filter_gaussian(level, 5)
        band_pass = level - low_pass
        contrast = compute_channel_means(np.abs(band_pass)) + NOISE_FLOOR
        luminance = band_pass[..., 0].copy()
        squares = luminance * luminance
        deviation = np.sqrt(squares.mean()) + NOISE_FLOOR
        contrasts += list(np.log(contrast))
        moments += [np.log(deviation / contrast[0]), np.cbrt((squares * luminance).mean()) / deviation]
        level = low_pass[::2, ::2].copy()
    return np.stack(contrasts + moments).astype(np.float32)
