"""What a sensor with fewer, wider bands would see."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.caching import cached, kept
from hsirestore._core.devices import is_readable, uploaded, widened, without_autocast
from hsirestore._core.filters import made_up, without_nan
from hsirestore._core.tracing import is_eager
from hsirestore.degrade._options import Numbers, is_fixed, real_numbers, snapshot
from hsirestore.degrade._tensors import Cube, on_tensor, with_history
from hsirestore.degrade.psf import FWHM_IN_SIGMAS

_WIDEST_STEP = 2  # times the usual one among its neighbours; a wider step between wavelengths is a gap


@with_history
def spectral_response(
    cube: Cube,
    matrix: Numbers | None = None,
    *,
    centres: Numbers | None = None,
    fwhm: Numbers | None = None,
    wavelengths: Numbers | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
) -> Cube:
    """Mix the bands by a `(new bands, bands)` `matrix`, used as it is, or average them under Gaussians.

    Those have `centres` in nanometres, and full widths at half maximum `fwhm`: one for all, or one each. They need the
    cube's `wavelengths`, unless it states them. One that lies half or more in a gap, or beyond the ends, is an error.

    Gradients flow to the cube and to the sensor. No-data, bad bands and where `mask` is false enter nothing: a new band
    is scaled up for the weight that they take from it, and is NaN if that is half or more, or if it has negative
    weights. If a scene's bands have different scales or offsets, the result is in physical units.

    >>> cube = torch.linspace(400, 700, 31)[:, None, None]
    >>> spectral_response(cube, centres=[500, 600], fwhm=40, wavelengths=cube.flatten()).flatten().round().tolist()
    [500.0, 600.0]
    """
    if not isinstance(cube, Tensor):
        from hsirestore.degrade._other_cubes import with_new_bands

        response = Response(*map(snapshot, (matrix, centres, fwhm, wavelengths)))
        return cast(Cube, with_new_bands(response, cube, band_axis, mask))
    response = Response(matrix, centres, fwhm, wavelengths)
    return cast(Cube, on_tensor(lambda x: mixed(x, response.weights(x.shape[1])), cube, band_axis, mask))


class Response:
    """The checked arguments of `spectral_response`: a `matrix`, or else `centres` and `fwhm`."""

    def __init__(self, matrix: Any, centres: Any, fwhm: Any, wavelengths: Any) -> None:
        if (centres is None, fwhm is None) != (matrix is not None,) * 2:
            raise ValueError("spectral_response takes either a matrix, or centres and fwhm")
        self.matrix = None if matrix is None else real_numbers("matrix", matrix)
        if matrix is None:
            self.centres, self.fwhm = torch.atleast_1d(real_numbers("centres", centres)), real_numbers("fwhm", fwhm)
            is_list = self.centres.ndim == 1 and len(self.centres) and self.fwhm.shape in ((), self.centres.shape)
            if not is_list or (is_fixed(self.fwhm) and self.fwhm.min() <= 0):
                raise ValueError(f"centres must be a list, and fwhm above 0, for all or each; got {centres} and {fwhm}")
            # Now, so that a module refuses centres that its wavelengths lack when it is made.
            self._weights = None if wavelengths is None else self._over(wavelengths)

    def weights(self, bands: int, stated: Numbers | None = None) -> Tensor:
        """`(new bands, bands)`, for a cube that may have `stated` its wavelengths."""
        if self.matrix is not None:
            if self.matrix.ndim != 2 or self.matrix.shape[1] != bands or not len(self.matrix):
                raise ValueError(f"matrix must have shape (new bands, {bands}), got {tuple(self.matrix.shape)}")
            return self.matrix
        weights = self._over(stated) if self._weights is None else self._weights
        if weights.shape[1] != bands:
            raise ValueError(f"wavelengths must have one value for each of {bands} bands, got ({weights.shape[1]},)")
        return weights

    def _over(self, wavelengths: Numbers | None) -> Tensor:
        if wavelengths is None:
            raise ValueError("cube states no wavelengths, so pass wavelengths, or a matrix")
        own = real_numbers("wavelengths", wavelengths)
        if own.ndim != 1 or not len(own):
            raise ValueError(f"wavelengths must have one value for each of the bands, got {tuple(own.shape)}")
        if all(map(is_fixed, (own, self.centres, self.fwhm))):
            return _fixed_gaussians(*(tuple(x.reshape(-1).tolist()) for x in (own, self.centres, self.fwhm)))[0]
        return _gaussians(own, self.centres, self.fwhm)


def band_product(matrix: Tensor, x: Tensor) -> Tensor:
    """`(new bands, bands)` times each spectrum of `(N, bands, H, W)`, with all its digits."""
    with without_autocast(x):
        return matrix.expand(len(x), -1, -1).bmm(x.flatten(2)).view(len(x), -1, *x.shape[2:])


def mixed(x: Tensor, weights: Tensor) -> Tensor:
    """A new band is scaled up for the weight that NaN takes from it, and is NaN if that is half or more."""
    weights = kept(weights, x.device, x.dtype)
    if x.is_cpu and is_eager() and not (total := band_product(weights, x)).sum().isnan():
        return total
    sizes = weights.abs()
    lost = band_product(sizes / sizes.sum(1, keepdim=True).clamp(min=1e-30), x.isnan().to(x.dtype))
    is_unknown = torch.where((weights >= 0).all(1).view(-1, 1, 1), lost >= 0.5, lost > 0)
    return made_up(band_product(weights, without_nan(x)), lost, is_unknown)


def _gaussians(wavelengths: Tensor, centres: Tensor, fwhm: Tensor) -> Tensor:
    """Rows that sum to 1, in which each band counts by the stretch of the spectrum that it stands for."""
    low, high, sharers = _stretches(*snapshot(wavelengths).tolist())
    like, given = widened(centres if fwhm.is_cpu else fwhm), (wavelengths, centres, fwhm, (high - low) / sharers)
    wavelengths, centres, fwhm, stretch = (uploaded(x, like.device, like.dtype) for x in given)
    distance = (wavelengths - centres[:, None]) * FWHM_IN_SIGMAS / fwhm[..., None]
    if is_readable(distance) and (is_far := distance.abs().amin(1) > FWHM_IN_SIGMAS).any():
        raise ValueError(f"cube has no band within the fwhm of {centres[is_far].tolist()} nm; {_extent(wavelengths)}")
    return (stretch.log() - distance.square() / 2).softmax(1)


@cached
def _fixed_gaussians(*lists: tuple[float, ...]) -> tuple[Tensor]:
    """The same, once it is seen that the cube has most of what each new band would see."""
    wavelengths, centres, fwhm = (torch.tensor(x, dtype=torch.float64, device="cpu") for x in lists)
    low, high, sharers = _stretches(*lists[0])
    below, above = (torch.special.ndtr((x - centres[:, None]) * FWHM_IN_SIGMAS / fwhm[:, None]) for x in (low, high))
    is_in_a_gap = 2 * ((above - below) / sharers).sum(1) < above.amax(1) - below.amin(1)
    if (unseen := is_in_a_gap | (centres < low.min()) | (centres > high.max())).any():
        gap = ", with a gap there" if is_in_a_gap.any() else ""
        wanted = f"a band at {centres[unseen].tolist()} nm"
        raise ValueError(f"cube lacks half or more of what {wanted} would see; {_extent(wavelengths)}{gap}")
    return (_gaussians(wavelengths, centres, fwhm),)


def _extent(wavelengths: Tensor) -> str:
    return f"its wavelengths run from {wavelengths.min():g} to {wavelengths.max():g}"


@cached
def _stretches(*wavelengths: float) -> tuple[Tensor, Tensor, Tensor]:
    """The ends of each band's stretch, and how many bands share it. It goes half way to the next, or to a gap."""
    levels, place, count = np.unique(wavelengths, return_inverse=True, return_counts=True)
    steps = np.diff(levels) if len(levels) > 1 else np.ones(1)
    usual = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3, "reflect"), 7), 1)
    reach = np.pad(np.where(steps > _WIDEST_STEP * usual, usual, steps) / 2, 1, "edge")
    low, high = levels - reach[: len(levels)], levels + reach[-len(levels) :]
    return torch.from_numpy(low[place]), torch.from_numpy(high[place]), torch.from_numpy(count[place])
