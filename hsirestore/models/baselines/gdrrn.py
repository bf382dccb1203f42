"""GDRRN, a super-resolution baseline."""

from typing import Any, ClassVar

from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._base import check_multiple
from hsirestore.models._layers import channels_last, conv3x3
from hsirestore.models.baselines._checkpoints import Baseline, Checkpoint


class GDRRN(Baseline):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *Single Hyperspectral Image Super-Resolution with Grouped Deep Recursive Residual Network*
    (doi:10.1109/BigMM.2018.8499097). The cube is enlarged by bicubic, and `body` refines that by running one pair of
    convolutions in `groups`, `recursions` times. As in the authors' code, both skips are rectified, so a negative input
    counts as 0. `scale` is any whole factor up to 16, or 1 for a cube that is already enlarged.

    >>> GDRRN(31, 4, dim=16)(torch.rand(1, 31, 5, 7)).shape
    torch.Size([1, 31, 20, 28])
    """

    def __init__(self, bands: int, scale: int, *, dim: int = 128, groups: int = 2, recursions: int = 9) -> None:
        super().__init__(locals())
        self.bands, self.scale = self.config["bands"], check_integer("scale", scale, 1, 16)
        check_multiple(dim, "groups", groups)
        self.body = _Recursion(bands, dim, groups, check_integer("recursions", recursions, 1, 256))

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        result: Tensor = self.body(enlarge(x, self.scale))
        return result

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        dim, bands = theirs.channels("input.weight")
        return {"bands": bands, "dim": dim, "groups": dim // theirs.channels("conv1.weight")[1]}

    their_names: ClassVar = {"^body.": "", "embed": "input", "first": "conv1", "second": "conv2"}


class _Recursion(nn.Module):
    def __init__(self, bands: int, dim: int, groups: int, recursions: int) -> None:
        super().__init__()
        self.recursions = recursions
        self.embed = conv3x3(bands, dim, bias=False)
        self.first, self.second = (conv3x3(dim, dim, groups=groups, bias=False) for _ in range(2))
        self.output = conv3x3(dim, bands, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = channels_last(x).relu()
        features = shallow = self.embed(x).relu()
        for _ in range(self.recursions):
            features = (shallow + self.second(self.first(features).relu())).relu()
        return (x + self.output(features)).contiguous()
