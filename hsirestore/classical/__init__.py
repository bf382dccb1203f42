"""The classical denoisers that papers compare with. They need no weights, and take every kind of cube.

Each gives back the kind of cube that it was given, and takes `denoise`'s `mask`, `band_axis`, `device` and `progress`.
No-data comes back as NaN, and constant and bad bands come back as they were. LRMR, NAILRMA and LRTV have thresholds for
bands that run from 0 to `data_range`, which is 1 by default.
"""

from hsirestore.classical.functions import MNF, fit_mnf, lrmr, lrtv, mnf, nailrma

__all__ = ["MNF", "fit_mnf", "lrmr", "lrtv", "mnf", "nailrma"]
