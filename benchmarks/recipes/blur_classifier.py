"""Train `pretrained("blur-classifier")`. The examples are made first, on every core."""

import os

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks.recipes import data, loop
from hsirestore import degrade, models
from hsirestore._core.algebra import mix, principal_axes, second_moments
from hsirestore.degrade import PSF
from hsirestore.noise.survey import PATCH
from hsirestore.restore._blur import BLURS, COMPONENTS, MOST_BANDS, MOST_PATCHES, MTFS, evidence, transposed

SCALES = (2, 2, 2, 2, 3, 4, 4, 4, 4, 6, 8)
SEEN = 16  # patches of an example that the convolutions see
BATCH = 512
GAUSSIANS = torch.tensor([0.3 if mtf < 0.1 else 1.0 if mtf < 0.55 else 0.25 for mtf in MTFS])
PRIOR = torch.cat([0.76 * GAUSSIANS / GAUSSIANS.sum(), torch.tensor([0.18, 0.06])])


def chance(share: float) -> bool:
    return data.uniform() < share


def sharp_scene(scenes: list[Tensor], scale: int) -> Tensor:
    """A real or painted crop, with another sensor's bands, softness and grain."""
    large = [cube for cube in scenes if min(cube.shape[1:]) >= 2 * PATCH * scale] or scenes
    cube = large[data.below(len(large))]
    bands = 1 + data.below(7) if chance(0.12) else int(data.log_uniform(8, 1.6 * MOST_BANDS))
    step = 1 + data.below(max(1, len(cube) // bands))
    cube = cube[data.below(max(1, len(cube) - step * bands + 1)) :: step][: min(bands, MOST_BANDS)]
    side = (
        PATCH * scale * max(1, min(min(cube.shape[1:]) // (PATCH * scale), 2 + data.below(5), round(MOST_PATCHES**0.5)))
    )
    zoom = 1 if chance(0.5) else data.log_uniform(0.7, min(3, max(1, min(cube.shape[1:]) / side)))
    sharp = data.crop(cube, min(round(side * zoom), *cube.shape[1:]))
    sharp = sharp if sharp.shape[1] == side else degrade.resize(sharp, (side, side))
    if chance(0.4):
        sharp = degrade.downsample(sharp, 1, psf=PSF.gaussian(fwhm=data.uniform(0.8, 2)))
    if chance(0.35 if zoom == 1 else 0.7):
        sharp = noisy(sharp, data.log_uniform(0.01, 0.7), stripes=0.35)
    if chance(0.12):  # resampled onto a map, grain and all
        sharp = degrade.downsample(sharp, 1, psf=PSF.gaussian(fwhm=(data.uniform(0.5, 1.3), data.uniform(0.5, 1.3))))
    return sharp


def noisy(cube: Tensor, level: float, stripes: float) -> Tensor:
    """`level` is over the typical step between pixels, and `stripes` is their chance."""
    steps = cube.diff(dim=1).square().mean((1, 2)).sqrt()
    sigma = level * (steps if chance(0.3) else steps.mean()) * (data.uniform(0, 0.5) * torch.randn(len(cube))).exp()
    if chance(stripes):
        angle = 90 * data.below(2) if chance(0.6) else data.uniform(0, 90)
        cube = degrade.offset_stripe_noise(cube, data.log_uniform(0.2, 2) * sigma, angle=angle)
    if chance(0.8):
        return degrade.gaussian_noise(cube, sigma)
    return degrade.correlated_noise(cube, sigma) if chance(0.6) else degrade.resampled_noise(cube, sigma)


def denoised(cube: Tensor) -> Tensor:
    """As by a low-rank method, which may also smooth the weaker components that it keeps."""
    mean = cube.mean((1, 2), keepdim=True)
    axes = principal_axes(second_moments((cube - mean).flatten(1)))[1][:, : 3 + data.below(18)].float()
    components, whole = mix(axes.T, cube - mean), 1 + data.below(6)
    smooth = degrade.downsample(components, 1, psf=PSF.gaussian(fwhm=data.uniform(1, 3)))
    share = ((torch.arange(len(components)) - whole + 1) * data.uniform(0, 0.4)).clamp(0, 1)[:, None, None]
    return mean + mix(axes, components.lerp(smooth, share)) + cube * (data.log_uniform(0.003, 0.1) * chance(0.5))


def example(scenes: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The network's two inputs, and the number of the blur down and across."""
    scale, down = SCALES[data.below(len(SCALES))], int(PRIOR.multinomial(1))
    across, psf = down, BLURS[down]
    if down < len(MTFS) and chance(0.2):
        across = min(max(down + round(5 * float(torch.randn(()))), 0), len(MTFS) - 1)
        psf = PSF.gaussian((MTFS[down], MTFS[across]))
    small = degrade.downsample(sharp_scene(scenes, scale), scale, psf=psf)
    if chance(0.6):
        small = noisy(small, data.log_uniform(0.005, 1.5) if chance(0.5) else data.log_uniform(0.1, 1), stripes=0.12)
    if chance(0.1):
        small = denoised(small)
    if chance(0.15):  # bands that hold nothing but noise
        wild = torch.rand(len(small)) < data.uniform(0, 0.15)
        small[wild] = torch.randn_like(small[wild]) / torch.rand_like(small[wild]).add(0.01) ** data.uniform(0, 0.5)
    patches, summary = evidence(rearrange(small, "b (i h) (j w) -> b (i j) h w", h=PATCH, w=PATCH), scale)
    seen = torch.randperm(len(patches)).repeat(SEEN)[:SEEN]
    return patches[seen].half(), summary, torch.tensor([down, across])


def examples(scenes: list[Tensor], count: int) -> list[Tensor]:
    def some(numbers: list[int]) -> list[Tensor]:
        return list(map(torch.stack, zip(*(example(scenes) for _ in numbers), strict=True)))

    workers = {"num_workers": os.cpu_count(), "multiprocessing_context": "fork"} if count > 500 else {}
    parts = DataLoader(range(count), 500, collate_fn=some, **workers)
    return list(map(torch.cat, zip(*([x.clone() for x in part] for part in parts), strict=True)))


def flipped(patches: Tensor) -> Tensor:
    """Flipped and negated at random, which leaves the blur and the summary as they are."""
    signs = torch.randn(len(patches), 1, COMPONENTS, 1, 1, device=patches.device).sign()
    return (patches.float() * signs).flip([axis for axis in (3, 4) if data.below(2)]).contiguous()


def main() -> None:
    parser = loop.options(__doc__, steps=9000, lr=2e-3, decay=0.1)
    parser.add_argument("--examples", type=int, default=300000, help="each takes 10 kB")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    training, validation = ([cube / cube.std() for cube in scenes.values()] for scenes in data.split(args.data))
    sources = [cube[:: len(cube) // 60 + 1] for cube in training]
    airborne = [cube for cube in training if len(cube) > 31]
    scenes = 8 * training + 8 * airborne + data.paintings(sources, 96, 4 * len(training))
    few = min(4000, args.examples)
    sets = [[x.to(args.device) for x in examples(*kind)] for kind in ((scenes, args.examples), (validation, few))]
    model = models.BlurClassifier(COMPONENTS, sets[0][1].shape[1], len(BLURS), **args.set)

    def cross_entropy(model: nn.Module, patches: Tensor, summary: Tensor, blurs: Tensor) -> Tensor:
        if data.below(2):
            (patches, summary), blurs = transposed(patches, summary), blurs.flip(1)
        return F.cross_entropy(model(flipped(patches), summary).flatten(0, 1), blurs.flatten())

    def loss(model: nn.Module) -> Tensor:
        some = torch.randint(args.examples, (min(BATCH, args.examples),)).to(args.device)
        return cross_entropy(model, *(x[some] for x in sets[0]))

    @torch.no_grad()
    def validate(model: nn.Module) -> str:
        return "cross-entropy {:.3f} in training, {:.3f} in validation".format(
            *(cross_entropy(model, *(x[:few] for x in each)) for each in sets)
        )

    loop.train(model, loss, validate, args)


if __name__ == "__main__":
    main()
