"""What a sensor with fewer, wider bands would see."""

from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore.degrade._numbers import snapshot
from hsirestore.degrade._response import Response, mixed
from hsirestore.degrade._tensors import Cube, on_tensor, with_history


@with_history
def spectral_response(
    cube: Cube,
    matrix: Tensor | ArrayLike | None = None,
    *,
    centres: Tensor | ArrayLike | None = None,
    fwhm: Tensor | ArrayLike | None = None,
    wavelengths: Tensor | ArrayLike | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
) -> Cube:
    """Mix the bands by a `matrix`, or average them under Gaussians with these `centres` and widths.

    Gradients flow to the cube and to each of those. No-data and bad bands enter nothing: a new band is scaled up for
    the weight that they take from it, and is NaN if that is half or more, or if it has negative weights.
    A Gaussian that lies half or more in a gap between the wavelengths, or beyond their ends, is an error.

    Args:
        cube: Any kind of cube. If its bands have different scales or offsets, the result is in physical units.
        matrix: `(new bands, bands)`, used as it is.
        centres: Of the new bands, in nanometres.
        fwhm: Their full widths at half maximum: one for all, or one each.
        wavelengths: Of the cube's bands, if it does not state them.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.

    Examples:
        >>> cube = torch.linspace(400, 700, 31)[:, None, None]
        >>> spectral_response(cube, centres=[500, 600], fwhm=40, wavelengths=cube.flatten()).flatten().round().tolist()
        [500.0, 600.0]
    """
    if not isinstance(cube, Tensor):
        from hsirestore.degrade._other_cubes import with_new_bands

        return with_new_bands(Response(*map(snapshot, (matrix, centres, fwhm, wavelengths))), cube, band_axis, mask)
    response = Response(matrix, centres, fwhm, wavelengths)
    result: Cube = on_tensor(lambda x: mixed(x, response.weights(x.shape[1])), cube, band_axis, mask)
    return result
