"""How far a graph agrees with the training graph, beyond what an unrelated graph with the same ids would."""

from torch import Tensor

# Values of `compute_kappa`. Unrelated graphs can exceed 0, because their ids may follow the same communities.
MIN_RELATED_KAPPA = 0.2
MIN_IDENTICAL_KAPPA = 0.45


def compute_kappa(agreement: float, chance_agreement: float) -> float:
    """Return Cohen's kappa: the fraction `agreement`, rescaled to 0 at chance level and 1 at full agreement."""
    if agreement >= 1:
        return 1.0
    if agreement <= chance_agreement:
        return 0.0
    return (agreement - chance_agreement) / (1 - chance_agreement)


def compute_collision_probability(digests: Tensor, tolerance: float) -> float:
    """Return the probability that two independent draws from `digests` are equal within about `tolerance`."""
    if not len(digests):
        return 0.0
    values = digests.double().sort().values.numpy()
    counts = values.searchsorted(values + tolerance, "right") - values.searchsorted(values - tolerance)
    return float(counts.mean()) / len(values)
