"""HOG features and a linear SVM over sliding windows: the classical baseline of the detection paper."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit
from skimage.feature import hog
from sklearn.cluster import KMeans
from sklearn.svm import LinearSVC

from blemish.io.transforms import resize_image, to_grayscale
from blemish.model_selection.box_scoring import MATCH_IOU
from blemish.postprocessing.box_decoding import MAX_CANDIDATES, DenseBoxDecoder
from blemish.structures.box_ops import CLASS_COLUMN, SCORE_COLUMN, compute_iou
from blemish.training.structures import DetectionSample

HOG_SIDE = 32  # each window is resized to this side, in pixels
WINDOW_SIZE_COUNT = 6
STRIDES_PER_WINDOW = 4
MAX_WINDOWS_PER_FRAME = 20  # positives, and as many negatives
MAX_BACKGROUND_IOU = 0.3
BACKGROUND_LABEL = -1


def fit_hog_svm(frames: Sequence[DetectionSample], seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a tile to its (N, 6) boxes. Window sizes are k-means centroids of the boxes."""
    rng = np.random.default_rng(seed)
    log_sizes = np.log(np.concatenate([frame.boxes[:, 2:4] - frame.boxes[:, :2] for frame in frames]))
    cluster_count = min(WINDOW_SIZE_COUNT, len(np.unique(log_sizes, axis=0)))
    window_sizes = np.exp(KMeans(cluster_count, random_state=seed).fit(log_sizes).cluster_centers_)
    features = []
    labels = []
    for frame in frames:
        windows = np.vstack([frame.boxes[:, :4], _list_windows(frame.pixels, window_sizes)])
        overlaps = np.column_stack([np.zeros(len(windows)), compute_iou(windows, frame.boxes)])
        window_labels = np.append(BACKGROUND_LABEL, frame.boxes[:, CLASS_COLUMN])[overlaps.argmax(1)]
        window_labels[overlaps.max(1) < MAX_BACKGROUND_IOU] = BACKGROUND_LABEL
        for is_eligible in (overlaps.max(1) >= MATCH_IOU, window_labels == BACKGROUND_LABEL):
            indices = rng.permutation(np.flatnonzero(is_eligible))[:MAX_WINDOWS_PER_FRAME]
            features += _compute_hog(frame.pixels, windows[indices])
            labels += window_labels[indices].tolist()
    svm = LinearSVC(C=0.1, random_state=seed).fit(features, labels)

    def predict_boxes(pixels: np.ndarray) -> np.ndarray:
        windows = _list_windows(pixels, window_sizes)
        scores = svm.decision_function(_compute_hog(pixels, windows)).reshape(len(windows), -1)
        is_defect = svm.classes_ != BACKGROUND_LABEL
        if scores.shape[1] > 1:  # a binary SVM has one column, which is the defect's
            scores = scores[:, is_defect]
        boxes = np.column_stack([windows, expit(scores.max(1)), svm.classes_[is_defect][scores.argmax(1)]])
        return DenseBoxDecoder().apply_nms(
            [boxes[np.argsort(-boxes[:, SCORE_COLUMN])[:MAX_CANDIDATES]].astype(np.float32)]
        )

    return predict_boxes


def _list_windows(pixels: np.ndarray, window_sizes: np.ndarray) -> np.ndarray:
    """Return the (N, 4) sliding windows of each (width, height) in `window_sizes`."""
    image_size = np.array(pixels.shape[1::-1])
    windows = []
    for size in np.minimum(window_sizes, image_size):
        stride_x, stride_y = np.maximum(size, HOG_SIDE) / STRIDES_PER_WINDOW
        stop_x, stop_y = image_size - size + 0.5
        grid = np.meshgrid(np.arange(0, stop_x, stride_x), np.arange(0, stop_y, stride_y))
        origins = np.stack(grid, -1).reshape(-1, 2)
        windows.append(np.hstack([origins, origins + size]))
    return np.concatenate(windows)


def _compute_hog(pixels: np.ndarray, windows: np.ndarray) -> list[np.ndarray]:
    grey = to_grayscale(pixels)
    crops = (grey[y0 : y1 + 1, x0 : x1 + 1] for x0, y0, x1, y1 in windows.astype(int))
    return [hog(resize_image(crop, HOG_SIDE, HOG_SIDE), cells_per_block=(2, 2)) for crop in crops]
