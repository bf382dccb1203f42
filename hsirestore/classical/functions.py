"""The classical methods for every kind of cube."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_integer, check_number, check_positive
from hsirestore._core.layout import Array, check_band_count, check_one_image
from hsirestore.classical._lrtv import LRTV
from hsirestore.classical._mnf import Projecting, Truncating
from hsirestore.classical._patches import LRMR, NAILRMA, Patching
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, blank
from hsirestore.cubes.source import Cube, CubeLike, Source
from hsirestore.runner import fit, run


@recorded
def lrmr(
    cube: Cube,
    *,
    rank: int = 7,
    patch: int = 20,
    step: int = 8,
    threshold: float = 0.15,
    data_range: float | None = None,
    seed: int = 0,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Cube:
    """Split each patch into a low-rank part, a sparse part and noise, and average the low-rank parts.

    From *Hyperspectral Image Restoration Using Low-Rank Matrix Recovery* (doi:10.1109/TGRS.2013.2284280), with the
    semi-soft GoDec of the authors' code. Squares of `patch` pixels lie at every `step`, and `seed` sets their random
    sketches. A residual beyond `threshold` times `data_range` is taken for sparse noise. The other arguments are those
    of all `classical` methods.

    >>> lrmr(torch.rand(31, 20, 20)).shape
    torch.Size([31, 20, 20])
    """
    source, place = _prepared(cube, mask, band_axis, device)
    rank, seed = check_integer("rank", rank), check_integer("seed", seed, 0, 2**63)
    threshold = check_number("threshold", threshold)
    method = LRMR(place, source.white(data_range), Patching(patch, step), seed, rank, threshold)
    return cast(Cube, run(method, source, progress=progress))


@recorded
def nailrma(
    cube: Cube,
    *,
    rank: int | None = None,
    patch: int = 20,
    step: int = 4,
    data_range: float | None = None,
    seed: int = 0,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Cube:
    """Approximate each patch at a low rank, again and again, and give quiet bands more of their residual back.

    From *Hyperspectral Image Denoising via Noise-Adjusted Iterative Low-Rank Matrix Approximation*
    (doi:10.1109/JSTARS.2015.2398433). A band's noise is what regression on the other bands leaves of it. By default,
    `rank` is how many of the cube's singular values reach the noise's largest. The other arguments are as for `lrmr`.

    >>> nailrma(torch.rand(31, 20, 20)).shape
    torch.Size([31, 20, 20])
    """
    source, place = _prepared(cube, mask, band_axis, device)
    rank, seed = None if rank is None else check_integer("rank", rank), check_integer("seed", seed, 0, 2**63)
    method = NAILRMA(place, source.white(data_range), Patching(patch, step), seed, rank)
    return cast(Cube, run(method, source, progress=progress))


@recorded
def lrtv(
    cube: Cube,
    *,
    rank: int = 10,
    tv_weight: float = 0.015,
    sparse_weight: float = 20.0,
    data_range: float | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Cube:
    """The low-rank `L` that minimises `‖L‖_* + τ TV(L) + λ ‖cube − L‖₁`, by an augmented Lagrangian.

    From *Total-Variation-Regularized Low-Rank Matrix Factorization for Hyperspectral Image Restoration*
    (doi:10.1109/TGRS.2015.2452812). As in the authors' code, the total variation weighs twice what that formula says,
    and its solver stops after 20 steps. `L` has at most `rank`, τ is `tv_weight`, and λ is `sparse_weight` over the
    square root of the pixel count. The other arguments are those of all `classical` methods.

    >>> lrtv(torch.rand(31, 20, 20)).shape
    torch.Size([31, 20, 20])
    """
    source, place = _prepared(cube, mask, band_axis, device)
    weights = check_positive("tv_weight", tv_weight), check_number("sparse_weight", sparse_weight)
    pixels = source.shape[2] * source.shape[3]
    method = LRTV(place, source.white(data_range), pixels, check_integer("rank", rank), *weights)
    return cast(Cube, run(method, source, progress=progress))


@dataclass(frozen=True, eq=False)
class MNF:
    """A cube's components, from `fit_mnf`. They are uncorrelated, each has unit noise, and the cleanest comes first.

    Attributes:
        mean: `(bands,)`, in the cube's units.
        vectors: `(components, bands)`: a component is `vectors @ (spectrum − mean)`. Constant and bad bands have 0.
        snr: `(components,)`: each one's variance over that of its noise, less 1.
    """

    mean: Array
    vectors: Array
    snr: Array

    def components(
        self, cube: Cube, count: int | None = None, *, mask: Mask = None, band_axis: int | None = None
    ) -> Cube:
        """The first `count` components of a cube, or all, as the bands of the same kind of cube.

        A pixel is NaN if a band that they use has no data there.
        """
        source = as_source(cube, band_axis=band_axis, mask=mask)
        if source.shape[1] != len(self.mean):
            raise ValueError(f"cube must have the {len(self.mean)} bands that were fitted, got {source.shape[1]}")
        count = len(self.snr) if count is None else check_integer("count", count, 1, len(self.snr))
        unnamed = Scene(blank((count, 1, 1), np.dtype(float)))
        return cast(Cube, source.with_bands(run(Projecting(self.mean, self.vectors[:count]), source), unnamed))


@recorded
def mnf(
    cube: Cube,
    components: int | None = None,
    *,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Cube:
    """Keep the cleanest components of the minimum noise fraction transform, in any units.

    From *A Transformation for Ordering Multispectral Data in Terms of Image Quality with Implications for Noise
    Removal* (doi:10.1109/36.3001). The components solve `Σ v = λ Σₙ v`, where the noise's covariance Σₙ is half that
    of the differences between neighbouring pixels, down and across. `fit_mnf` gives them, and their SNR, λ − 1. By
    default, the `components` with an SNR above 0.25 are kept. The other arguments are those of all `classical` methods.

    >>> cube = torch.rand(5, 20, 20)
    >>> torch.allclose(mnf(cube, 5), cube, atol=1e-5)
    True
    """
    source, place = _prepared(cube, mask, band_axis, device)
    count = None if components is None else check_integer("components", components, 1, source.shape[1])
    return cast(Cube, run(Truncating(place, count), source, progress=progress))


def fit_mnf(
    cube: CubeLike,
    *,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> MNF:
    """The transform that `mnf` uses, for one image. A lazy cube is read at once.

    >>> from hsirestore.io import sample
    >>> transform = fit_mnf(sample())
    >>> transform.snr.shape, transform.components(sample(), 3).data.shape
    ((200,), (3, 96, 96))
    """
    source, place = _prepared(cube, mask, band_axis, device)
    check_one_image(source.shape)
    units, (centre, to_components, _, snr) = fit(Truncating(place), source, progress)
    if not len(snr):
        raise ValueError("cube has no components, since no band differs between neighbouring pixels")
    mean, vectors = np.zeros(len(units.live)), np.zeros((len(snr), len(units.live)))
    mean[units.live.numpy()] = (units.centre + centre * units.spread).numpy()
    vectors[:, units.live.numpy()] = (to_components / units.spread).numpy()
    return MNF(mean, vectors, snr.numpy())


def _prepared(
    cube: CubeLike, mask: Mask, band_axis: int | None, device: torch.device | str | None
) -> tuple[Source, torch.device]:
    """The checked source, and where to work."""
    source = as_source(cube, band_axis=band_axis, mask=mask)
    check_band_count(source.shape)
    return source, source.work_device(device)
