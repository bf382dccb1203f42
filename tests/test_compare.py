import csv
import math
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest
import torch
from torch import nn

from hsirestore import compare, degrade, io, metrics
from hsirestore.datasets import StoredPairs
from tests.helpers import mapped_scene, real_cube

NOISE = {"noise": degrade.GaussianNoise(0.1)}


def scenes():
    return [real_cube(20, 16), real_cube(30, 21)]


def test_every_method_gets_the_same_draws_and_the_table_holds_their_mean_and_spread():
    seen = {"first": [], "second": []}

    def first(x):
        seen["first"].append(x.clone())
        return x.add_(torch.rand(()))  # in place, and with a draw of its own

    state = torch.get_rng_state()
    table = compare({"first": first, "second": lambda x: seen["second"].append(x) or x}, scenes(), NOISE)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(seen["first"], seen["second"], atol=0, rtol=0)
    for name in ("psnr", "sam", "ergas"):
        by_seed = [
            mean(
                metrics.evaluate(seen["second"][3 * n + seed], cube, scale=1).to_dict()[name]
                for n, cube in enumerate(scenes())
            )
            for seed in range(3)
        ]
        row = table["second", "noise"]
        assert (row.mean[name], row.spread[name]) == pytest.approx((mean(by_seed), stdev(by_seed)))
        assert row.spread[name] > 0
    torch.manual_seed(9)
    assert compare({"alone": nn.Identity()}, scenes(), ["blind", *NOISE.values()]).rows[1].mean == row.mean


def test_super_resolution_takes_its_scale_from_the_shapes_even_where_they_were_rounded():
    cube, reduce, enlarge = real_cube(20, 22), degrade.BicubicDownsample(4), degrade.BicubicUpsample(4)
    row = compare({"bicubic": enlarge}, cube, reduce, 1, scores=["ergas", "q2n"]).rows[0]
    result = enlarge(reduce(cube))[:, :22, :22]
    assert row.mean == pytest.approx(
        {"ergas": metrics.ergas(result, cube, scale=4).item(), "q2n": metrics.q2n(result, cube).item()}
    )
    assert math.isnan(row.spread["ergas"])


def test_a_module_gets_a_batch_without_gaps_in_evaluation_mode_and_files_keep_their_units(tmp_path):
    scene = mapped_scene(scale_factor=1e-4, offset=-0.02)
    io.write("a.tif", scene)
    model = nn.Sequential(nn.Dropout(), nn.Conv2d(16, 16, 3, padding=1)).double()
    nn.init.dirac_(model[1].weight)
    nn.init.constant_(model[1].bias, 0.01)
    row = compare({"shift": model}, tmp_path, {"none": lambda x: x}, data_range=10000).rows[0]
    expected = metrics.evaluate(scene.with_data(scene.values() + 100), scene, scale=1, data_range=10000).to_dict()
    assert row.mean == pytest.approx(expected | {"rmse": 0.01}, rel=1e-4)
    assert (row.parameters, model.training) == (16 * 16 * 9 + 16, True)
    with pytest.raises(ValueError, match=r"a\.tif: .*data_range"):
        compare({"shift": model}, tmp_path, NOISE)


def test_a_failing_method_loses_only_its_own_row():
    def fussy(x):
        return x if x.shape[1] == 16 else 1 / 0

    with pytest.warns(UserWarning, match="failed under noise") as caught:
        table = compare({"fussy": fussy, "cut": lambda x: x[1:], "fine": lambda x: x}, scenes(), NOISE, 2)
    assert len(caught) == 2
    assert math.isnan(table["fussy", "noise"].mean["psnr"])  # or it would be a mean over other scenes
    assert table["fine", "noise"].mean["psnr"] == pytest.approx(20, abs=0.3)
    assert "fussy, noise: ZeroDivisionError on scene 1" in str(table)
    assert "the scene's shape" in table["cut", "noise"].error
    assert table.to_latex().count("failed") == 12


def test_the_four_formats_keep_names_as_text():
    name = "=a_b|c & 5% *d*\n<e>\\{~}"
    methods = {name: lambda x: x + 0.1, "Ours": lambda x: x + 0.01}
    table = compare(methods, torch.rand(2, 12, 12), {"[×2]": lambda x: x}, 2, scores=["psnr", "rmse"])
    for suffix in (".txt", ".md", ".tex", ".csv"):
        table.write(f"table{suffix}")
    text, markdown, latex = (
        Path(f"table{suffix}").read_text("utf-8").splitlines() for suffix in (".txt", ".md", ".tex")
    )
    assert len({len(line) for line in text}) == 1
    assert markdown[2].startswith(r"| \[×2\] | =a\_b\|c \& 5% \*d\* \<e\>\\{\~} | 20.00 ± 0.00 | 0.1000 ± 0.0000 |")
    assert markdown[3].startswith(r"| \[×2\] | Ours | **40.00** ± 0.00 | **0.0100** ± 0.0000 |")
    assert latex[4].startswith(
        r"{[}$\times$2{]} & =a\_b\textbar{}c \& 5\% {*}d{*} "
        r"\textless{}e\textgreater{}\textbackslash{}\{\textasciitilde{}\}"
    )
    assert r"& Ours & \textbf{40.00} $\pm$ 0.00 &" in latex[5]
    with Path("table.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["method"], float(rows[1]["psnr"])) == (f"'{name}", table.rows[1].mean["psnr"])
    with pytest.raises(FileExistsError, match="overwrite"):
        table.write("table.md")


def test_a_protocol_and_arrays():
    cube = real_cube(20, 16)
    table = compare({"half": lambda x: np.sqrt(x.numpy())}, cube, {"none": lambda x: x}, 1, protocol="qrnn3d")
    assert table.rows[0].mean["sam"] == pytest.approx(metrics.sam(cube.sqrt(), cube, degrees=False).item(), rel=1e-4)
    assert "SAM (radians)" in str(table)


class Fusing(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(1, 3, 3, padding=1).double()

    def forward(self, small, guide):
        return degrade.bicubic_upsample(small, 4) + self.mix(guide)


def test_guided_methods_from_a_degradation_or_from_stored_pairs():
    cubes, reduce = {"a": torch.rand(3, 16, 16), "b": torch.rand(3, 32, 16)}, degrade.Downsample(4)
    methods = {"network": (network := Fusing()), "function": lambda small, guide: guide.add_(1).expand(3, -1, -1) - 1}
    pairs = StoredPairs({n: reduce(x) for n, x in cubes.items()}, cubes, guides={n: x[:1] for n, x in cubes.items()})
    expected = [
        mean(metrics.ergas(restore(x).float(), x, scale=4).item() for x in cubes.values())
        for restore in (lambda x: network(reduce(x)[None], x[None, :1].double())[0], lambda x: x[:1].expand_as(x))
    ]
    for table in (compare(methods, cubes, lambda x: (reduce(x), x[:1]), 1), compare(methods, pairs, seeds=1)):
        assert [row.mean["ergas"] for row in table.rows] == pytest.approx(expected, rel=1e-5)
        assert [row.flops for row in table.rows] == [2 * 27 * (256 + 512) / 2, None]
    noisy = compare(methods, pairs, NOISE, 2)
    assert [row.spread["ergas"] > 0 for row in noisy.rows] == [True, False]  # the guide gets none
    with pytest.raises(ValueError, match="its own data_range"):
        compare(methods, pairs, data_range=2)
    with pytest.raises(TypeError, match="degradations must be"):
        compare(methods, cubes)


def test_own_scores_and_clamping():
    def worst(result, truth):
        return (result - truth).abs_().max()

    worst.higher_is_better = False
    scores = {
        "psnr": metrics.psnr,
        "E": metrics.ergas,
        "=a|b": worst,
        "L1": nn.L1Loss(),
        "pooled": partial(metrics.psnr, pooled=True),
    }
    methods, cube = {"up": lambda x: x + 0.5, "down": lambda x: x - 0.01}, torch.linspace(0.9, 0.9001, 32).view(2, 4, 4)
    for clamp, error in ((False, 0.5), (True, 0.1)):
        table = compare(methods, cube, {"none": nn.Identity()}, 1, scores=scores, clamp=clamp)
        decibels = -20 * math.log10(error)
        expected = {"psnr": decibels, "E": 100 * error / 0.9, "=a|b": error, "L1": error, "pooled": decibels}
        assert table["up", "none"].mean == pytest.approx(expected, rel=1e-3)
    head, _, _, best = table.to_markdown().splitlines()
    assert r"| PSNR (dB) | E | =a\|b | L1 | pooled | Seconds | Parameters | GFLOPs |" in head
    assert "| **40.00** | **1.111** | **0.010000** | 0.010000 | **40.000** |" in best
    assert '"\'=a|b"' in table.to_csv()


@pytest.mark.parametrize("way", ["plain", "compiled"])
def test_flops_by_hand_with_torchs_own_attention(way):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x):
            return self.layer(x.flatten(2).mT).mT.reshape(x.shape)

    network = Attending() if way == "plain" else torch.compile(Attending(), backend="eager")
    table = compare({"a": network}, torch.rand(8, 30, 40), NOISE, 2, scores="psnr")
    assert table.rows[0].flops == 2 * (1200 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 1200**2 * 8)
    assert str(table).endswith(" 0.047")


def test_a_stated_scale_and_a_score_that_fails():
    cube, shift = torch.full((2, 4, 4), 0.5), {"shift": lambda x: x + 0.1}
    assert compare(shift, cube, abs, 1, scores="ergas", scale=4).rows[0].mean["ergas"] == pytest.approx(100 / 4 * 0.2)
    with pytest.warns(UserWarning, match="the score gaps gave no number"):
        compare(shift, cube, abs, 1, scores={"gaps": torch.sub})


def test_a_row_for_each_scene():
    def fussy(x):
        return x + 0.01 if x.shape[1] == 16 else 1 / 0

    methods, named = (
        {"shift": lambda x: x + 0.1 * 16 / x.shape[1], "fussy": fussy},
        dict(zip("ab", scenes(), strict=True)),
    )
    with pytest.warns(UserWarning, match="fussy failed"):
        table = compare(methods, named, {"none": nn.Identity()}, 2, scores="rmse").by_scene()
    assert [table["shift", "none", scene].mean["rmse"] for scene in "ab"] == pytest.approx([0.1, 1.6 / 21])
    assert [line.split()[:4] for line in str(table).splitlines()[:5]] == [
        ["Degradation", "Scene", "Method", "RMSE"],
        ["none", "a", "shift", "0.1000"],
        ["none", "a", "fussy", "0.0100"],
        ["none", "b", "shift", "0.0762"],
        ["none", "b", "fussy", "failed"],
    ]
    assert table.to_latex().startswith(r"\begin{tabular}{lllrrrr}")
    assert [row["scene"] for row in csv.DictReader(table.to_csv().splitlines())] == [*"aabb"]


def test_scenes_scaled_by_their_own_values_and_namesakes_kept_apart():
    for folder, gain in (("x", 1), ("y", 70)):
        Path(folder).mkdir()
        io.write(f"{folder}/a.tif", io.Scene(gain * np.array([[[1, 5]], [[2, 10]]], "u2")))
    for data_range, expected in (("max", [0.1, 0.5, 0.2, 1]), ("band", [0, 1, 0, 1])):
        seen = []
        table = compare(
            {"m": lambda x, seen=seen: seen.append(x) or x + 1},
            ["x", "y"],
            abs,
            1,
            scores="rmse",
            data_range=data_range,
        )
        assert [x.flatten().tolist() for x in seen] == [pytest.approx(expected)] * 2
        assert [row.scene for row in table.by_scene().rows] == ["a", "a (2)"]
