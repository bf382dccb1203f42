"""SSPSR, a super-resolution baseline."""

from typing import Any, ClassVar

from torch import Tensor, nn

from hsirestore._core.checks import check_choice
from hsirestore._core.resample import enlarge
from hsirestore.models._layers import channels_last, conv3x3, upsampler
from hsirestore.models.baselines._checkpoints import Baseline, Checkpoint
from hsirestore.models.baselines._grouped import BandGroups, spatial_residual, spectral_residual


class SSPSR(Baseline):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *Learning Spatial-Spectral Prior for Super-Resolution of Hyperspectral Imagery*
    (doi:10.1109/TCI.2020.2996075). One branch enlarges each group of `group_size` bands by half the scale, the
    `overlap` between groups is averaged, and a trunk doubles the whole. Each has `depth` spatial-spectral blocks. The
    bicubic enlargement, which the authors pass in, is made here.

    `scale` is 2, 4, 6, 8 or 16; or 3, which the trunk does alone and the authors' code does not.

    >>> SSPSR(31, 4, dim=16, depth=1)(torch.rand(1, 31, 5, 7)).shape
    torch.Size([1, 31, 20, 28])
    """

    def __init__(
        self, bands: int, scale: int, *, dim: int = 256, depth: int = 3, group_size: int = 8, overlap: int = 2
    ) -> None:
        super().__init__(locals())
        self.groups = BandGroups(bands, group_size, overlap)
        self.bands, self.scale = bands, check_choice("scale", scale, (2, 3, 4, 6, 8, 16))
        last = 3 if self.scale == 3 else 2
        self.branch = _Enlarger(self.groups.size, self.scale // last, dim, depth)
        self.branch_output = conv3x3(dim, self.groups.size)
        self.trunk = _Enlarger(bands, last, dim, depth)
        self.skip = conv3x3(bands, dim)
        self.output = conv3x3(dim, bands)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        parts = [self.branch_output(self.branch(group)) for group in self.groups.split(x)]
        features = self.trunk(self.groups.averaged(parts))
        return self.output(features + self.skip(channels_last(enlarge(x, self.scale)))).contiguous()

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        dim, bands = theirs.channels("trunk.head.weight")
        _, size = theirs.channels("branch.head.weight")
        scale, depth = theirs.zoom("branch.upsample") * theirs.zoom("trunk.upsample"), theirs.count("trunk.body.net")
        return {"bands": bands, "scale": scale, "dim": dim, "depth": depth, "group_size": size}

    their_names: ClassVar = {
        "embed": "head",
        r"blocks\.(\d+)\.0": r"body.net.\1.spa",
        r"blocks\.(\d+)\.1": r"body.net.\1.spc",
        "^branch_output": "branch.tail",
        "^skip": "skip_conv",
        "^output": "final",
        "gate": "conv_du",
    }


class _Enlarger(nn.Module):
    def __init__(self, bands: int, scale: int, dim: int, depth: int) -> None:
        super().__init__()
        self.embed = conv3x3(bands, dim)
        blocks = (nn.Sequential(spatial_residual(dim), spectral_residual(dim)) for _ in range(depth))
        self.blocks = nn.Sequential(*blocks)
        self.upsample = upsampler(dim, scale) or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        features = self.embed(channels_last(x))
        result: Tensor = self.upsample(features + self.blocks(features))
        return result
