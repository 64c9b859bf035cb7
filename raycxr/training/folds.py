"""Make the folds' held-out logits stand for those of the network that is served.

Networks that rank images alike can still differ widely in the scale of their logits, so a threshold
from one can call every image, or none, with another.
"""

import numpy as np
from scipy.special import log_expit, logsumexp

COMPARED_EXAMPLES = 1024


def compared_examples(count: int) -> np.ndarray:
    """Choose the examples on which the networks' scales are compared."""
    return np.sort(np.random.default_rng(0).permutation(count)[:COMPARED_EXAMPLES])


def logits_of_mean(logits: np.ndarray) -> np.ndarray:
    """Return the logits of several networks' mean probability."""
    return np.asarray(logsumexp(log_expit(logits), axis=0) - logsumexp(log_expit(-logits), axis=0))


def on_scale_of(served: np.ndarray, own: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Map a fold's held-out logits to the served network's scale, by quantile matching.

    `served` and `own` are the two networks' logits for examples that both trained on, so both are
    equally overfitted there. All three are (examples, outputs).
    """
    columns = zip(np.sort(served, axis=0).T, np.sort(own, axis=0).T, held_out.T, strict=True)
    return np.stack([it + np.interp(it, start, goal - start) for goal, start, it in columns], 1)
