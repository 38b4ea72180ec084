"""The detection loss, with task-aligned assignment (Feng et al., "TOOD", 2021)."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.ops import generalized_box_iou_loss

from blemish.structures.box_ops import CLASS_COLUMN, SCORE_COLUMN
from blemish.training.detection.network import BIN_COUNT, decode_distances

MAX_CELLS_PER_BOX = 10
# The alignment of a cell with a box is score ** SCORE_EXPONENT * IoU ** IOU_EXPONENT.
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 4
MIN_CANDIDATE_RADIUS = 8  # in pixels from a box's centre, so that a thin box has candidate cells
GIOU_WEIGHT = 12.0
DFL_WEIGHT = 3.0


def compute_detection_loss(
    logits: torch.Tensor, targets: torch.Tensor, anchors: torch.Tensor
) -> torch.Tensor:
    """Return the sum of binary cross-entropy, GIoU loss and distribution focal loss (DFL), in float32.

    Parameters
    ----------
    logits : Tensor of shape (N, A, 4 * BIN_COUNT + C)
    targets : Tensor of shape (N, G, 6)
        Ground-truth boxes, padded with rows of score 0.
    anchors : Tensor of shape (A, 3)
        The x and y of each cell's centre, and its stride.
    """
    centres = anchors[:, :2]
    strides = anchors[:, 2:]
    with torch.autocast(logits.device.type, enabled=False):
        with torch.no_grad():
            outputs = decode_distances(logits.float(), strides)
            image_indices, cell_indices, target_indices, weights = _assign_targets(
                _distances_to_boxes(outputs, centres), outputs[..., 4:].sigmoid(), targets, centres
            )
            assigned = targets[image_indices, target_indices]
            class_targets = torch.zeros_like(outputs[..., 4:])
            class_targets[image_indices, cell_indices, assigned[:, CLASS_COLUMN].long()] = weights
        class_logits = logits[..., 4 * BIN_COUNT :].float()
        class_loss = binary_cross_entropy_with_logits(class_logits, class_targets, reduction="sum")
        box_losses = _compute_box_losses(
            logits[image_indices, cell_indices].float(),
            assigned,
            centres[cell_indices],
            strides[cell_indices],
        )
        return (class_loss + weights @ box_losses) / weights.sum().clamp(min=1)


def _compute_box_losses(
    logits: torch.Tensor, targets: torch.Tensor, centres: torch.Tensor, strides: torch.Tensor
) -> torch.Tensor:
    """Return the (P,) weighted GIoU and DFL losses of P positive cells."""
    boxes = _distances_to_boxes(decode_distances(logits, strides), centres)
    giou_losses = generalized_box_iou_loss(boxes, targets[:, :4])
    distances = torch.cat([centres - targets[:, :2], targets[:, 2:4] - centres], 1)
    bin_positions = (distances / strides + 1).clamp(0, BIN_COUNT - 1)
    # The target distribution interpolates linearly between the two nearest bins.
    bins = torch.arange(BIN_COUNT, device=logits.device)[:, None]
    distributions = (1 - (bin_positions[:, None] - bins).abs()).clamp(min=0)
    bin_logits = logits[:, : 4 * BIN_COUNT].unflatten(1, (4, BIN_COUNT)).mT
    dfl_losses = cross_entropy(bin_logits, distributions, reduction="none")
    return GIOU_WEIGHT * giou_losses + DFL_WEIGHT * dfl_losses.mean(1)


def _distances_to_boxes(outputs: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return torch.cat([centres - outputs[..., :2], centres + outputs[..., 2:4]], -1)


def _assign_targets(
    boxes: torch.Tensor, scores: torch.Tensor, targets: torch.Tensor, centres: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Assign each ground-truth box to the cells inside it that have the highest alignment.

    Returns the image index, cell index and target index of each assignment, and its soft class target.
    """
    image_indices, target_indices = targets[..., SCORE_COLUMN].nonzero(as_tuple=True)
    truth = targets[image_indices, target_indices, None]  # (T, 1, 6)
    low = truth[..., :2]
    high = truth[..., 2:4]
    overshoot = (centres - (low + high) / 2).abs() - ((high - low) / 2).clamp(min=MIN_CANDIDATE_RADIUS)
    rows, cells = (overshoot.amax(-1) <= 0).nonzero(as_tuple=True)  # the candidates, as indices into (T, A)
    candidate_ious = _compute_paired_ious(boxes[image_indices[rows], cells], truth[rows, 0]).clamp(min=0.01)
    candidate_scores = scores[image_indices[rows], cells, truth[rows, 0, CLASS_COLUMN].long()]
    ious, alignments = boxes.new_zeros((2, len(truth), len(centres)))
    ious[rows, cells] = candidate_ious
    alignments[rows, cells] = candidate_scores**SCORE_EXPONENT * candidate_ious**IOU_EXPONENT

    alignments, top_cells = alignments.topk(MAX_CELLS_PER_BOX)
    ious = ious.gather(1, top_cells)
    weights = alignments / alignments[:, :1].clamp(min=1e-30) * ious.amax(1, keepdim=True)
    # A cell that several boxes select goes to the box with the highest IoU.
    flat_cells = image_indices[:, None] * len(centres) + top_cells
    max_ious = boxes.new_zeros(boxes.shape[:2].numel())
    max_ious = max_ious.scatter_reduce(0, flat_cells.flatten(), ious.flatten(), "amax")
    rows, ranks = ((ious == max_ious[flat_cells]) & (ious > 0)).nonzero(as_tuple=True)
    return image_indices[rows], top_cells[rows, ranks], target_indices[rows], weights[rows, ranks]


def _compute_paired_ious(boxes: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Return the IoU of each row of `boxes` with the same row of `truth`. `boxes` may be inverted."""
    overlaps = boxes[:, 2:].minimum(truth[:, 2:4]) - boxes[:, :2].maximum(truth[:, :2])
    intersections = overlaps.clamp(min=0).prod(-1)
    box_areas = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(-1)
    truth_areas = (truth[:, 2:4] - truth[:, :2]).prod(-1)
    return intersections / (box_areas + truth_areas - intersections)
