import pytest
from support import generate_surfaces, save_image

import blemish
from blemish.visualization.plots import plot_lines, save_plot


def test_plot_replaces_plot_but_not_photo(tmp_path):
    path = tmp_path / "plot.png"
    first = save_plot(plot_lines({"a": [(0, 1), (1, 2)]}, "x", "y"), path).read_bytes()
    figure = plot_lines({"a": [(0, 2), (1, 1)]}, "x", "y")
    assert save_plot(figure, path).read_bytes() != first
    photo = save_image(generate_surfaces("rust", 1, 0, 64)[0], path).read_bytes()
    with pytest.raises(blemish.BlemishError, match="not a plot"):
        save_plot(figure, path)
    assert path.read_bytes() == photo
