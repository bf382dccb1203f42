"""SSPSR, a super-resolution baseline."""

from typing import Any

from torch import Tensor, nn

from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._convolutions import conv3x3
from hsirestore.models._layers import channels_last, check_input, pixel_shuffles
from hsirestore.models.baselines._checkpoints import Layout, Rule, Shapes
from hsirestore.models.baselines._grouped import RESIDUAL_RULES, BandGroups, spatial_residual, spectral_residual


class SSPSR(nn.Module):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *Learning Spatial-Spectral Prior for Super-Resolution of Hyperspectral Imagery*
    (doi:10.1109/TCI.2020.2996075). One branch enlarges each group of bands by half the scale, overlaps are averaged,
    and a trunk doubles the whole. The bicubic enlargement, which the authors pass in, is made here.

    Args:
        bands: The number of bands.
        scale: 2, 4, 6, 8 or 16; or 3, which the trunk does alone and the authors' code does not.
        dim: Feature channels.
        depth: Spatial-spectral blocks in the branch, and in the trunk.
        group_size: Bands in a group.
        overlap: Bands that two groups share.

    Examples:
        >>> import torch
        >>> SSPSR(31, 4, dim=16, depth=1)(torch.rand(1, 31, 5, 7)).shape
        torch.Size([1, 31, 20, 28])
    """

    def __init__(
        self, bands: int, scale: int, *, dim: int = 256, depth: int = 3, group_size: int = 8, overlap: int = 2
    ) -> None:
        super().__init__()
        self.groups = BandGroups(bands, group_size, overlap)
        self.bands, self.scale = bands, check_choice("scale", scale, (2, 3, 4, 6, 8, 16))
        sizes = {"dim": check_integer("dim", dim), "depth": check_integer("depth", depth)}
        self.config = sizes | {"bands": bands, "scale": self.scale, "group_size": group_size, "overlap": overlap}

        last = 3 if self.scale == 3 else 2
        self.branch = _Enlarger(self.groups.size, self.scale // last, **sizes)
        self.branch_output = conv3x3(dim, self.groups.size)
        self.trunk = _Enlarger(bands, last, **sizes)
        self.skip = conv3x3(bands, dim)
        self.output = conv3x3(dim, bands)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", self.bands)
        parts = [self.branch_output(self.branch(group)) for group in self.groups.split(x)]
        features = self.trunk(self.groups.summed(parts) / self.groups.cover(x))
        result: Tensor = self.output(features + self.skip(channels_last(enlarge(x, self.scale))))
        return result.contiguous()


class _Enlarger(nn.Module):
    def __init__(self, bands: int, scale: int, dim: int, depth: int) -> None:
        super().__init__()
        self.embed = conv3x3(bands, dim)
        self.blocks = nn.Sequential(
            *(nn.Sequential(spatial_residual(dim), spectral_residual(dim)) for _ in range(depth))
        )
        self.upsample = pixel_shuffles(dim, scale) or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        features = self.embed(channels_last(x))
        result: Tensor = self.upsample(features + self.blocks(features))
        return result


def _arguments(shapes: Shapes) -> dict[str, Any]:
    return {
        "bands": shapes.size("trunk.head.weight", 1),
        "scale": shapes.zoom("branch.upsample") * shapes.zoom("trunk.upsample"),
        "dim": shapes.size("trunk.head.weight", 0),
        "depth": len(shapes.numbers(r"trunk\.body\.net\.(\d+)")),
        "group_size": shapes.size("branch.head.weight", 1),
    }


LAYOUT = Layout(
    SSPSR,
    _arguments,
    [
        Rule("embed", "head"),
        Rule(r"blocks\.(\d+)\.0", r"body.net.\1.spa"),
        Rule(r"blocks\.(\d+)\.1", r"body.net.\1.spc"),
        Rule("^branch_output", "branch.tail"),
        Rule("^skip", "skip_conv"),
        Rule("^output", "final"),
        *RESIDUAL_RULES,
    ],
)
