"""Blind denoising of any cube with the shipped weights."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._cubes import Array, Cube
from hsirestore._regions import Region
from hsirestore.models import ComponentDenoiser, pretrained
from hsirestore.restore._image import Image, evaluating, fill_gaps, restore, working_device
from hsirestore.restore._noise import measure_noise
from hsirestore.restore._rare import add_rare_spectra
from hsirestore.restore._subspace import mix

_MARGIN = 24
GUIDES = 4  # the leading components, which go along with every later group


def denoise(
    cube: Cube,
    *,
    mask: Tensor | Array | None = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    model: ComponentDenoiser | None = None,
    out: Any = None,
) -> Cube:
    """Remove noise, stripes, impulses and dead lines, for any band count, size and units.

    It needs to be told nothing: it estimates each band's noise from the cube, repairs the values that are not
    measurements, denoises the principal components with a small network, and gives back rare spectra. Constant
    bands pass through, and the same input gives the same output.

    Args:
        cube: `(bands, H, W)` or `(N, bands, H, W)`; an array needs `band_axis`. Each image is treated alone.
        mask: True where valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A float32 network on `device`, to use in place of the shipped one.
        out: A float array to fill tile by tile and return, such as a memory map.

    Examples:
        >>> clean = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
        >>> restored = denoise(clean + 0.1 * torch.randn(50, 40, 40))
        >>> bool((restored - clean).std() < 0.02)
        True
    """
    device = working_device(cube, device)
    network = _shipped(device) if model is None else model
    if not isinstance(network, ComponentDenoiser):
        raise TypeError(f"model must be a ComponentDenoiser, got {type(network).__name__}; run others with tiled()")
    with evaluating(network):
        result: Cube = restore(
            partial(_denoise_image, network),
            cube,
            scale=1,
            mask=mask,
            band_axis=band_axis,
            device=device,
            progress=progress,
            out=out,
        )
    return result


@cache
def _shipped(device: torch.device) -> torch.nn.Module:
    return pretrained("component-denoiser", device=device)


def _denoise_image(network: ComponentDenoiser, image: Image) -> Iterator[tuple[Region, Tensor]]:
    noise = measure_noise(image)
    if noise is None:
        yield from ((tile, image.read(tile)) for tile, _ in image.tiles("copying"))
        return
    basis, subspace = noise.components.to(image.device), noise.subspace.to(image.device)

    for tile, wide in image.tiles("denoising", _MARGIN):
        x, (rows, columns) = image.read(wide), tile.within(wide)
        white, usable = noise.repair(x, wide, image.device)
        components = mix(basis.axes.T, white)
        residual = white.sub_(mix(basis.axes, components))
        white = mix(basis.spectra, _denoise_components(network, fill_gaps(components.where(usable, torch.nan))))
        add_rare_spectra(white, residual, len(white) - len(components), basis.is_lone(components))

        result, live = x[:, rows, columns].clone(), noise.survey.live.to(x.device)
        restored = noise.survey.to_units(subspace.unwhiten(white[:, rows, columns]), x.device)
        result[live] = restored.where(usable[rows, columns].to(x.device) & ~result[live].isnan(), result[live])
        yield tile, result


def _denoise_components(network: ComponentDenoiser, components: Tensor) -> Tensor:
    """Any number of components, through a network that takes a fixed number."""

    def run(group: Tensor) -> Tensor:
        # Seen a second time, transposed and negated, the network makes other errors, and the mean has fewer.
        x = F.pad(group, (0, 0, 0, 0, 0, network.components - len(group)))[None]
        result: Tensor = (network(x) - network(-x.mT).mT) / 2
        return result[0, : len(group)]

    guides = min(GUIDES, network.components // 2)
    results = [run(components[: network.components])]
    for start in range(network.components, len(components), network.components - guides):
        group = torch.cat([components[:guides], components[start:][: network.components - guides]])
        results.append(run(group)[guides:])
    return torch.cat(results)
