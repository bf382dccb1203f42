"""GDRRN, a super-resolution baseline."""

from typing import Any

from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._layers import channels_last, check_input
from hsirestore.models.baselines._checkpoints import Layout, Rule, Shapes


class GDRRN(nn.Module):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *Single Hyperspectral Image Super-Resolution with Grouped Deep Recursive Residual Network*
    (doi:10.1109/BigMM.2018.8499097). The cube is enlarged by bicubic, and `body` refines that by running one pair of
    grouped convolutions again and again. As in the authors' code, both skips are rectified, so a negative input
    counts as 0.

    Args:
        bands: The number of bands.
        scale: Any whole factor up to 16; 1 for a cube that is already enlarged.
        dim: Feature channels.
        groups: Of the recurring convolutions.
        recursions: How often they run.

    Examples:
        >>> import torch
        >>> GDRRN(31, 4, dim=16)(torch.rand(1, 31, 5, 7)).shape
        torch.Size([1, 31, 20, 28])
    """

    def __init__(self, bands: int, scale: int, *, dim: int = 128, groups: int = 2, recursions: int = 9) -> None:
        super().__init__()
        self.bands, self.scale = check_integer("bands", bands), check_integer("scale", scale, 1, 16)
        if check_integer("dim", dim) % check_integer("groups", groups):
            raise ValueError(f"dim must be a multiple of groups, got dim={dim} and groups={groups}")
        self.config = {"bands": bands, "scale": scale, "dim": dim, "groups": groups, "recursions": recursions}
        self.body = _Recursion(bands, dim, groups, check_integer("recursions", recursions, 1, 256))

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", self.bands)
        result: Tensor = self.body(enlarge(x, self.scale))
        return result


class _Recursion(nn.Module):
    def __init__(self, bands: int, dim: int, groups: int, recursions: int) -> None:
        super().__init__()
        self.recursions = recursions
        self.embed = nn.Conv2d(bands, dim, 3, padding=1, bias=False)
        self.first, self.second = (nn.Conv2d(dim, dim, 3, padding=1, groups=groups, bias=False) for _ in range(2))
        self.output = nn.Conv2d(dim, bands, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = channels_last(x).relu()
        features = shallow = self.embed(x).relu()
        for _ in range(self.recursions):
            features = (shallow + self.second(self.first(features).relu())).relu()
        result: Tensor = x + self.output(features)
        return result.contiguous()


def _arguments(shapes: Shapes) -> dict[str, Any]:
    dim = shapes.size("input.weight", 0)
    return {"bands": shapes.size("input.weight", 1), "dim": dim, "groups": dim // shapes.size("conv1.weight", 1)}


LAYOUT = Layout(
    GDRRN,
    _arguments,
    [
        Rule("body.embed", "input"),
        Rule("body.first", "conv1"),
        Rule("body.second", "conv2"),
        Rule("body.output", "output"),
    ],
)
