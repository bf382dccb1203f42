"""The one test for "too large to be noise": noise passes it at the rate `FALSE_ALARMS`."""

import math
from statistics import NormalDist

FALSE_ALARMS = 4e-8  # of the values tested; a cube of 100 × 500 × 500 has one
SIGNIFICANT = -NormalDist().inv_cdf(FALSE_ALARMS / 2)  # the same as a z-score: 5.5


def variance_bound(freedom: float, z_score: float = SIGNIFICANT) -> float:
    """The mean square of so many standard normal values that is as rare as this z-score, by Wilson and Hilferty.

    >>> round(variance_bound(100, 3.09), 2)  # χ² tables give 149.4 at 0.001
    1.5
    """
    spread = 2 / (9 * max(freedom, 1))
    return (1 - spread + z_score * math.sqrt(spread)) ** 3
