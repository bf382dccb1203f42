"""Scores in a training step: on a prediction that requires grad, and compiled."""

import copy
import gc
import pickle
import weakref
from functools import partial

import pytest
import torch

from hsirestore import losses, metrics
from hsirestore.metrics import _tallying
from hsirestore.metrics.record import NAMES
from hsirestore.metrics.torchmetrics import RestorationScores
from tests.helpers import pair

pytestmark = pytest.mark.filterwarnings("ignore::hsirestore.metrics.ScoreWarning")
SCORES = {name: getattr(metrics, name) for name in NAMES} | {
    "ergas": partial(metrics.ergas, scale=4),
    "d_lambda": lambda x, y, **options: metrics.d_lambda(x, y[..., ::2, ::2], block=8, **options),
    "hqnr": lambda x, y, **options: metrics.hqnr(x, y[..., ::2, ::2], y[:, :1], block=8, **options),
}


def assigned(score):
    by_image = torch.zeros(2)
    by_image[1] = score
    return by_image


class Image(torch.Tensor):
    pass


@pytest.fixture
def step():
    pred, target = pair(2, 3, 12, 12)
    return pred.requires_grad_(), target, (pred - target).abs().mean()


@pytest.mark.parametrize(
    "use",
    [
        lambda l1, score: l1 + 0.1 * (1 - score),
        lambda l1, score: l1.add_(score),
        lambda l1, score: torch.stack([l1, -score.mean().float().clone()]),
        lambda l1, score: sum([0, torch.zeros(()) + score.log(), l1]),
        lambda l1, score: torch.add(input=l1, other=score),
        lambda l1, score: l1 + torch.stack([score, score]).max(0).values,
        lambda l1, score: l1 + score.view(1, 1).mT,
        lambda l1, score: l1 + assigned(score).mean(),
        lambda _, score: (1 - score).backward(),
        lambda _, score: score.requires_grad_(),
        lambda _, score: setattr(score, "requires_grad", True),
    ],
)
def test_a_score_in_a_loss_names_the_loss_to_use(step, use):
    pred, target, l1 = step
    scores = metrics.ssim(pred, target), metrics.ssim(target, pred.clamp(max=1)), metrics.evaluate(pred, target).ssim
    scores += metrics.ssim(pred.as_subclass(Image), target), RestorationScores()(pred, target)["ssim"]
    for score in scores:
        with pytest.raises(RuntimeError, match=r"metrics\.ssim has no gradient.*losses\.SSIMLoss"):
            use(l1.clone(), score)


@pytest.mark.parametrize("name", SCORES)
def test_no_score_is_silently_without_effect(step, name):
    pred, target, l1 = step
    with pytest.raises(RuntimeError, match=rf"metrics\.{name} has no gradient") as caught:
        l1 + SCORES[name](pred, target)
    assert hasattr(losses, str(caught.value).split(". To use")[0].rpartition(".")[2])


def test_logging_works_and_keeps_no_cube_alive():
    leaf, target = pair(2, 3, 12, 12)
    pred = leaf.requires_grad_() * 1
    score, expected = metrics.psnr(pred, target), metrics.psnr(pred.detach(), target)
    total = torch.zeros(())
    total += score
    total = total + score
    references = [weakref.ref(x) for x in (leaf, pred, target)]
    assert all((pred * x).requires_grad for x in (score.detach(), torch.detach(score), score.data))
    assert type(target.to(score)) is torch.Tensor
    assert score > pred.mean()
    del leaf, pred, target
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert (float(score), score.numpy(), total / 2) == (expected.item(),) * 3
    assert (f"{score:.2f}", repr(score)) == (f"{expected:.2f}", repr(expected))
    torch.save({"psnr": score}, "log.pt")
    for copied in (torch.load("log.pt")["psnr"], copy.deepcopy(score), pickle.loads(pickle.dumps(score)), expected):
        assert (type(copied), copied) == (torch.Tensor, expected)


def test_a_deep_copy_keeps_scores_apart(step):
    scores = metrics.evaluate(*step[:2], scale=1)
    assert copy.deepcopy(scores).to_dict() == scores.to_dict()


def test_without_gradients_a_score_is_a_plain_tensor(step):
    with torch.no_grad():
        assert type(metrics.sam(*step[:2])) is torch.Tensor


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def test_a_marked_score_in_a_compiled_step(step):
    pred, target, l1 = step
    score, metric = metrics.ssim(pred, target), RestorationScores(scores="ssim")
    assert compiled(lambda x: 2 * x, backend="eager", fullgraph=False)(score).item() == 2 * score.item()
    with pytest.raises(RuntimeError, match="SSIMLoss"):
        compiled(lambda x: l1 + metric(x, target)["ssim"], fullgraph=False)(pred)


def awkward(*shape):
    """With no-data, a zero spectrum in each cube, a constant band and a black image."""
    pred, target = pair(*shape)
    target[0, 0], target[0, :, 3, 3], pred[0, :, 4, 4], target[-1] = 0, 0, 0, 0
    target[0, 1, 0, 0] = pred[0, 1, 0, 0] = torch.nan
    return pred, target


@pytest.mark.parametrize("name", SCORES)
def test_a_compiled_score_keeps_every_rule_and_has_its_gradient(name):
    pred, target = (x.double() for x in awkward(3, 3, 14, 14))
    score, direction = compiled(SCORES[name]), torch.randn_like(pred) * (pred != 0)
    value = score(pred.requires_grad_(), target)
    torch.testing.assert_close(value, SCORES[name](pred.detach(), target))
    above, below = (SCORES[name](pred.detach() + step * direction, target) for step in (1e-7, -1e-7))
    slope = (torch.autograd.grad(value, pred)[0] * direction).sum()
    torch.testing.assert_close(slope, (above - below) / 2e-7, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 4, "data_range": (-1, 2), "clamp": True, "reduction": "image"},
        {"data_range": "band_max", "pooled": True, "mask": torch.arange(196).view(14, 14) > 1},
        {"protocol": "sspsr", "data_range": torch.tensor(2.0)},
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_compiled_evaluate(options, large, monkeypatch):
    monkeypatch.setattr(_tallying, "_LARGE", 1 if large else 2**22)
    evaluate = compiled(partial(metrics.evaluate, **options))
    for pred, target in (awkward(2, 3, 14, 14), pair(2, 3, 14, 14)):
        found, expected = evaluate(pred, target), metrics.evaluate(pred, target, **options)
        torch.testing.assert_close(dict(found), dict(expected), equal_nan=True, rtol=1e-5, atol=0)


def test_the_compiled_loop_leaves_a_zero_target_out_of_mrae(monkeypatch):
    monkeypatch.setattr(_tallying, "_LARGE", 1)
    pred, target = torch.tensor([[[1.1, 3.0, 9.0]]] * 2), torch.tensor([[[1.0, 2.0, 0.0]]] * 2)
    assert compiled(metrics.mrae)(pred, target).item() == pytest.approx(0.3)


@pytest.mark.parametrize("large", [False, True])
def test_compiled_scores_take_other_sizes_and_extreme_values(large, monkeypatch):
    monkeypatch.setattr(_tallying, "_LARGE", 1 if large else 2**22)
    evaluate = compiled(metrics.evaluate, backend="eager")
    for shape, size in (((2, 3, 14, 15), 1e-30), ((3, 4, 16, 13), 1e30)):
        pred, target = (x * size for x in pair(*shape))
        options = {"data_range": size, "scale": shape[0], "scores": ("psnr", "ssim", "sam", "ergas")}
        expected = metrics.evaluate(pred, target, **options).to_dict()
        assert evaluate(pred, target, **options).to_dict() == pytest.approx(expected, rel=1e-5)
