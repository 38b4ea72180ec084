"""Probability calibration: temperature scaling for classifiers, and Platt scaling for box scores."""

import numpy as np

# If a few out-of-fold images are all correct, the maximum-likelihood inverse temperature is infinite,
# so it has a log-normal prior.
PRIOR_INVERSE_TEMPERATURE = 4.0
PRIOR_LOG_DEVIATION = 0.8
INVERSE_TEMPERATURES = np.geomspace(PRIOR_INVERSE_TEMPERATURE / 10, PRIOR_INVERSE_TEMPERATURE * 10, 61)
PLATT_PRIOR_MEAN = (1.1, 0.8)  # slope and offset
PLATT_PRIOR_DEVIATION = (0.3, 0.5)


def compute_softmax(logits: np.ndarray, inverse_temperature: float = 1) -> np.ndarray:
    """Return the softmax of (..., C) `logits` over the last axis."""
    odds = np.exp(inverse_temperature * (logits - logits.max(-1, keepdims=True)))
    return odds / odds.sum(-1, keepdims=True)


def compute_log_likelihood(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, inverse_temperature: float
) -> float:
    """Return the weighted log-likelihood of (N,) `labels` under (N, C) `logits`."""
    probabilities = compute_softmax(logits, inverse_temperature)[np.arange(len(labels)), labels]
    return float(weights @ np.log(probabilities + 1e-12))


def fit_inverse_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return the posterior geometric mean of the inverse temperature.

    Parameters
    ----------
    logits : ndarray of shape (N, C)
        Out-of-fold decision values.
    labels, weights : ndarray of shape (N,)
    """
    log_likelihoods = np.array(
        [compute_log_likelihood(logits, labels, weights, value) for value in INVERSE_TEMPERATURES]
    )
    log_prior = -0.5 * (np.log(INVERSE_TEMPERATURES / PRIOR_INVERSE_TEMPERATURE) / PRIOR_LOG_DEVIATION) ** 2
    return float(np.exp(compute_softmax(log_likelihoods + log_prior) @ np.log(INVERSE_TEMPERATURES)))


def center_network_logits(logits: np.ndarray) -> np.ndarray:
    """Map a network's (..., C) `logits` to the scale of ridge decision values: probability minus 1 / C."""
    return compute_softmax(logits.astype(float)) - 1 / logits.shape[-1]


def apply_platt_scaling(scores: np.ndarray, slope: float, offset: float) -> np.ndarray:
    """Return the probability that a box with each of `scores` matches a defect of its class."""
    odds = np.exp(offset) * (scores / (1.0001 - scores)) ** slope
    return odds / (1 + odds)


def fit_platt_scaling(scores: np.ndarray, is_correct: np.ndarray) -> list[float]:
    """Return the maximum a posteriori slope and offset for the (N,) `scores` of validation boxes."""
    from scipy.optimize import minimize  # slow to import, and not needed for inference

    def compute_loss(parameters: np.ndarray) -> float:
        probabilities = apply_platt_scaling(scores.astype(float), *parameters)
        penalty = np.square((parameters - PLATT_PRIOR_MEAN) / PLATT_PRIOR_DEVIATION).sum() / 2
        return penalty - np.log(np.where(is_correct, probabilities, 1 - probabilities) + 1e-12).sum()

    return minimize(compute_loss, PLATT_PRIOR_MEAN, bounds=[(0.5, 3), (-3, 4)]).x.tolist()
