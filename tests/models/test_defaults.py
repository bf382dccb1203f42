"""What a newcomer gets from a block with no arguments."""

import pytest
import torch
from einops import rearrange
from torch import nn

from hsirestore import degrade, models
from tests.helpers import psnr, real_cube

FLAT, DEEP = (2, 24, 16, 16), (2, 24, 5, 8, 8)
BRANCHES = [models.OverlappingCrossAttention, models.DeformableSpectralAttention, models.MemoryAttention]
WHOLE = [models.SpatialAttentionBlock, models.SpatialSpectralBlock, models.SpatialSpectralGroup]


@pytest.mark.parametrize(
    ("block", "shape"),
    [*((block, FLAT) for block in (*WHOLE, models.DenseConnectedModule)), (models.MemoryAugmentedAttention, DEEP)],
)
def test_a_block_that_adds_its_input_back_starts_near_the_identity(block, shape):
    x = torch.randn(shape)
    assert 0 < (block(24)(x) - x).std() < 0.02


@pytest.mark.parametrize(
    ("block", "shape"), [*((block, FLAT) for block in BRANCHES), (models.CrossBandAttention, DEEP)]
)
def test_a_branch_starts_at_a_fiftieth_of_the_usual_size(block, shape):
    def started(**options):
        torch.manual_seed(0)
        return block(24, **options)(torch.randn(shape)).detach()

    assert started().norm() / started(init_scale=1).norm() == pytest.approx(0.02, rel=0.1)


def test_attention_that_learned_on_patches_is_as_good_on_a_whole_image():
    cube = real_cube(step=12, side=64)
    small = degrade.bicubic_downsample(cube, 2)

    def lost_on_the_whole(**options):
        blocks = (models.SpatialAttentionBlock(16, window=8, **options) for _ in range(2))
        last = nn.Conv2d(16, 4 * len(cube), 3, padding=1)
        network = nn.Sequential(nn.Conv2d(len(cube), 16, 1), *blocks, last, nn.PixelShuffle(2))
        patches, targets = (rearrange(x, "b (i h) (j w) -> (i j) b h w", i=4, j=4) for x in (small, cube))
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)
        for step in range(200):
            optimiser.zero_grad()
            (network(patches[step % 4 :: 4]) - targets[step % 4 :: 4]).abs().mean().backward()
            optimiser.step()
        with torch.no_grad():
            return psnr(rearrange(network(patches), "(i j) b h w -> b (i h) (j w)", i=4), cube) - psnr(
                network(small[None])[0], cube
            )

    assert lost_on_the_whole() < 0.2
    assert lost_on_the_whole(paper=True) > 1
