"""`RestorationScores` among torchmetrics' and Lightning's own tools."""

import math
import pickle

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection, MetricTracker

from hsirestore import metrics
from hsirestore.metrics import ScoreWarning
from hsirestore.metrics.torchmetrics import RestorationScore, RestorationScores
from tests.helpers import pair


def test_the_adaptor_keeps_constant_memory_and_averages_over_images():
    metric, small, large = RestorationScores(scale=2), pair(1, 2, 11, 11), pair(3, 2, 12, 12)
    sizes = set()
    for step in range(200):
        pred, target = large if step % 2 else small
        metric.update(pred.clone().requires_grad_(), target)
        sizes.add(sum(state.numel() for state in metric.metric_state.values()))
    assert len(sizes) == 1
    assert not any(state.requires_grad for state in metric.metric_state.values())
    one, three = (dict(metrics.evaluate(*cubes, scale=2)) for cubes in (small, large))
    found = {name: score.item() for name, score in pickle.loads(pickle.dumps(metric)).compute().items()}
    assert found == pytest.approx({name: (one[name] + 3 * three[name]) / 4 for name in one}, rel=1e-5)
    assert metric(*small)["psnr"].item() == pytest.approx(one["psnr"])


def test_the_adaptor_keeps_its_digits_in_a_module_that_is_cast():
    metric, target = RestorationScores(), torch.rand(1, 11, 11)
    torch.nn.Sequential(metric).to(torch.bfloat16)
    for _ in range(300):
        metric.update(target + 0.03, target)
    assert metric.compute()["psnr"].item() == pytest.approx(30.4576, abs=1e-3)


def test_a_collection_takes_keywords_and_keeps_two_windows_apart():
    windows = ("gaussian", "uniform")
    collection = MetricCollection({window: RestorationScores(ssim_window=window) for window in windows})
    pred, target = pair(3, 16, 16)
    collection.update(preds=target + 1e-4, target=target)  # after which the two sums are all but equal
    collection(preds=pred.flip(1), target=target)
    for window in windows:
        expected = (1 + metrics.ssim(pred.flip(1), target, window=window)) / 2
        assert collection.compute()[f"{window}_ssim"].item() == pytest.approx(expected.item(), abs=1e-5)


def test_it_takes_the_options_of_evaluate():
    pred, target = (2 * x - 1 for x in pair(3, 4, 16, 16))
    options = {"scores": ("mrae", "psnr", "q2n", "ssim"), "data_range": (-1, 1), "clamp": True, "pooled": True}
    metric = RestorationScores(**options)
    metric.update(pred[:1, None], target[:1, None])
    metric.update(pred[1:], target[1:])
    assert list(metric.compute()) == list(options["scores"])
    expected = metrics.evaluate(pred, target, **options).to_dict()
    assert {name: score.item() for name, score in metric.compute().items()} == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::hsirestore.metrics.ScoreWarning")
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([10, 35, 41, 100, math.inf])), min_size=1, max_size=6))
def test_a_constant_image_counts_only_if_it_lowers_the_psnr_however_the_batches_fall(images):
    target = torch.stack([torch.rand(2, 3, 3, dtype=torch.float64) * varies for varies, _ in images])
    pred = target + torch.tensor([10 ** (-db / 20) for _, db in images], dtype=torch.float64).view(-1, 1, 1, 1)
    counted = [db for varies, db in images if varies]
    usual = sum(counted) / len(counted) if counted else math.nan
    assume(all(varies or db != usual or db == math.inf for varies, db in images))  # rounding would decide a tie
    counted += [db for varies, db in images if not varies and not db >= usual]
    metric = RestorationScore("psnr")
    for cubes in zip(pred, target, strict=True):
        metric.update(*cubes)
    expected = pytest.approx(sum(counted) / len(counted))
    assert (metrics.psnr(pred, target).item(), metric.compute().item()) == (expected, expected)


def test_on_a_cpu_it_warns_and_refuses_at_once():
    pred, target = pair(3, 12, 12)
    target[1] = 0
    with pytest.warns(ScoreWarning, match="ERGAS leaves out band 1"):
        RestorationScores(scale=1).update(pred, target)
    with pytest.raises(ValueError, match="data_range"):
        RestorationScores().update(pred, target - 1)


def test_it_can_be_subclassed_as_any_metric():
    class Clipped(RestorationScores):
        def update(self, preds, target):
            super().update(preds.clamp(max=0.5), target)

    (pred, target), metric = pair(3, 12, 12), Clipped()
    assert not metric.update_called
    assert metric(pred, target)["psnr"].item() == pytest.approx(metrics.psnr(pred.clamp(max=0.5), target).item())


def test_higher_is_better_is_set_where_the_scores_agree():
    groups = [None, "psnr", ("psnr", "ssim", "cc", "uiqi", "q2n"), ("sam", "ergas", "rmse", "mrae"), ("sam", "cc")]
    directions = [RestorationScores(scale=1, scores=scores).higher_is_better for scores in groups]
    assert directions == [None, True, True, False, None]


def best_epochs(metric, **options):
    tracker, target = MetricTracker(metric, **options), torch.rand(2, 3, 12, 12)
    for sigma in (0.1, 0.01, 0.3):
        tracker.increment()
        tracker.update(target + sigma * torch.randn_like(target), target)
    return tracker.best_metric(return_step=True)[1]


def test_a_tracker_finds_the_best_epoch():
    def group(*scores):
        return RestorationScores(scale=4, scores=scores)

    assert best_epochs(MetricCollection([group("sam", "ergas")]), maximize=False) == {"sam": 1, "ergas": 1}
    pytest.importorskip("torchmetrics", "1.8", "earlier trackers cannot rank a dict")
    assert best_epochs(RestorationScore("sam")) == 1
    assert best_epochs(group("sam")) == {"sam": 1}
    assert best_epochs(group("sam", "ergas")) == {"sam": 1, "ergas": 1}
    both = MetricCollection({"up": group("psnr", "ssim", "cc"), "down": group("sam", "ergas", "rmse")})
    assert list(best_epochs(both).values()) == [1] * 6
    with pytest.raises(AttributeError, match="higher_is_better"):
        best_epochs(MetricCollection([RestorationScores()]))


@pytest.mark.filterwarnings("ignore")
def test_lightning_logs_it():
    lightning = pytest.importorskip("lightning")

    class Restorer(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))
            self.step_sam, self.sam = RestorationScore("sam"), RestorationScore("sam")
            self.scores = RestorationScores(scale=4)

        def training_step(self, batch):
            pred, target = self.gain * batch[0], batch[1]
            self.step_sam(pred, target)
            self.log("step_sam", self.step_sam)
            self.log("step_psnr", metrics.psnr(pred, target))
            return (pred - target).abs().mean()

        def validation_step(self, batch):
            self.sam.update(*batch)
            self.log("val_sam", self.sam)
            self.scores.update(*batch)

        def on_validation_epoch_end(self):
            self.log_dict(self.scores.compute())
            self.scores.reset()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    pred, target = pair(5, 3, 12, 12)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer, loader = (
        lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet),
        DataLoader(TensorDataset(pred, target), 2),
    )
    trainer.fit(Restorer(), loader, loader)
    expected, last = metrics.evaluate(pred, target, scale=4).to_dict(), metrics.evaluate(pred[4], target[4]).to_dict()
    expected |= {"val_sam": expected["sam"], "step_sam": last["sam"], "step_psnr": last["psnr"]}
    assert {name: x.item() for name, x in trainer.callback_metrics.items()} == pytest.approx(expected, rel=1e-5)
