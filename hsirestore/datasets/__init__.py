"""Pairs of degraded and clean tensors: random patches of any scenes, stored pairs, and the papers' splits."""

from hsirestore.datasets.patches import Patches
from hsirestore.datasets.splits import SPLITS, Pairs, Split, paper_split
from hsirestore.datasets.stored import StoredPairs

__all__ = ["SPLITS", "Pairs", "Patches", "Split", "StoredPairs", "paper_split"]
