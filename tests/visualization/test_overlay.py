import numpy as np

from blemish.structures.result import Finding, Result, Verdict
from blemish.visualization.overlay import draw_result


def test_chinese_class_names_are_drawn():
    """Without a CJK font (Debian's fonts-noto-cjk), both names would give the same pixels."""
    first, second = (
        draw_result(
            np.zeros((448, 448, 3), np.uint8),
            Result(
                image=None,
                verdict=Verdict.NG,
                label=label,
                findings=[Finding(label, 0.9, (50, 50, 99, 99))],
                model="",
            ),
            None,
        )
        for label in ("划痕", "凹坑")
    )
    is_different = (first != second).any(2)
    assert is_different[:50].sum() > 50  # the finding's caption
    assert is_different[448:].sum() > 50  # the banner
