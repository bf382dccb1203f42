"""Every snippet, example and recipe runs. The docstrings' examples run as doctests."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from hsirestore import io, models
from hsirestore.cli import main
from tests.helpers import ROOT, real_cube

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page):
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python" and ("torch.export" not in code or torch.__version__ >= "2.9"):
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^hsirestore (.*)", code if language == "sh" else "", re.MULTILINE):
            assert main(shlex.split(line, comments=True)) == 0
    assert names
    if page.stem != "README":  # which shows another page's
        for picture in re.findall(r"\(pictures/(.*\.png)\)", page.read_text("utf-8")):
            assert Path(picture).exists()  # so that `make pictures` can draw it again


@pytest.mark.parametrize(("title", "gain"), [("Blind super-resolution", 0.5), ("Fusion", 5)])
def test_an_experiment_stands_alone_in_under_30_lines_and_beats_bicubic(title, gain):
    page, names = (ROOT / "docs/comparing.md").read_text("utf-8"), {}
    code = re.search(rf"## {title}, from data to table.*?```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(code.splitlines()) < 30
    exec(code, names)
    table = names["table"]
    for row in (row for row in table.rows if row.method == "Mine"):
        assert row.mean["psnr"] > table["Bicubic", row.degradation].mean["psnr"] + gain


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_the_model_cards_give_every_argument(scale):
    cards, shipped = (ROOT / "docs/model-cards.md").read_text("utf-8"), models.pretrained(f"ssaformer-x{scale}")
    arguments = re.search(r"```text\n(.*?)```", cards, re.DOTALL)[1]
    assert eval(f"models.SSAformer(1, scale, {arguments})").config == shipped.config
    assert f"{sum(parameter.numel() for parameter in shipped.parameters()):,}" in cards


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        finally:
            torch.set_flush_denormal(False)  # the recipes turn it on
        return capsys.readouterr().out

    return run


def test_the_demo_beats_both_baselines(run):
    noisy, denoised, bicubic, upscaled = (float(line.split()[-6]) for line in run("examples/demo.py").splitlines()[1:5])
    assert denoised > noisy + 10
    assert upscaled > bicubic + 0.3
    assert Path("demo.png").exists()


def test_fine_tuning_helps(run):
    before, after = map(float, re.findall(r"([\d.]+) dB", run("examples/fine_tune.py")))
    assert after > before + 0.5
    assert isinstance(models.load("fine-tuned.safetensors"), models.MANDenoiser)


def test_an_own_network_learns_from_our_losses(run):
    before, *_, after = map(float, re.findall(r"SSIM ([\d.]+)", run("examples/own_network.py")))
    assert 1 - after < 0.9 * (1 - before)


def test_the_example_for_a_paper_writes_its_table_and_figure(run):
    scores = dict(re.findall(r"^×2 +(\w+) +([\d.]+)", run("examples/paper_table.py", "60"), re.MULTILINE))
    assert float(scores["Mine"]) > float(scores["Bicubic"]) + 0.1
    assert float(scores["GDRRN"]) > float(scores["Bicubic"])
    assert "GDRRN" in Path("table.tex").read_text("utf-8")
    assert Path("figure.pdf").exists()


def test_the_other_examples(run):
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {
        "demo",
        "fine_tune",
        "own_network",
        "paper_table",
        "evaluate_arrays",
        "zarr_on_a_cluster",  # which tests/cubes runs on its cluster
    }
    assert "ERGAS" in run("examples/evaluate_arrays.py")


@pytest.mark.parametrize(
    "recipe",
    [["man_denoiser", "--no-dense"], ["component_denoiser"], ["ssaformer", "--scale", "2", "--no-deformable"]],
    ids=lambda recipe: recipe[0],
)
def test_a_recipe_resumes_to_the_same_weights(run, recipe):
    Path("scenes").mkdir()
    for name in ("a", "b"):
        np.savez(f"scenes/{name}.npz", cube=io.sample().data[10:60, :44, :44])
    script, options = f"benchmarks/recipes/{recipe[0]}.py", recipe[1:]
    run(script, "scenes", "straight.safetensors", "--steps", "2", *options)
    run(script, "scenes", "resumed.safetensors", "--steps", "1", *options)
    assert "step 2" in run(script, "scenes", "resumed.safetensors", "--steps", "2", *options)
    torch.testing.assert_close(*(models.load(f"{name}.safetensors").state_dict() for name in ("resumed", "straight")))


@pytest.mark.parametrize(
    "recipe", [["band_upscaler", "--scale", "2", "--batch", "2"], ["blur_classifier", "--examples", "20"]], ids=str
)
def test_the_recipes_behind_upscale_give_networks_like_the_shipped_ones(run, recipe):
    Path("scenes").mkdir()
    for name in ("a", "b"):
        np.savez(f"scenes/{name}.npz", cube=io.sample().data[10:60, :44, :44])
    assert "step 2" in run(
        f"benchmarks/recipes/{recipe[0]}.py", "scenes", "new.safetensors", "--steps", "2", *recipe[1:]
    )
    shipped = models.pretrained("upscaler-x2" if "--scale" in recipe else "blur-classifier")
    assert models.load("new.safetensors").config == shipped.config


def test_the_host_trains_and_scores_each_block(run):
    Path("scenes").mkdir()
    for name in ("a", "b"):
        np.savez(f"scenes/{name}.npz", cube=io.sample().data[10:60, :40, :36])
    table = run("benchmarks/recipes/blocks.py", "scenes", "runs", "--steps", "2", "--seeds", "1")
    rows = {cells[1]: cells[2:] for cells in (re.split(r" ?\| ?", line) for line in table.strip().splitlines())}
    assert {"`ChannelAttention`", "`MemoryAugmentedAttention`"} < rows.keys()
    assert float(rows["No block"][2]) == float(rows["No block"][4]) == 0  # two convolutions cannot tell a tile's middle


def test_the_ablations_train_and_score_each_variant(run):
    Path("scenes").mkdir()
    for name in ("a", "b"):
        np.savez(f"scenes/{name}.npz", cube=io.sample().data[10:60, :48, :48])
    table = run("benchmarks/recipes/ablations.py", "scenes", "runs", "scenes", "--steps", "1", "--set", '{"dim": 6}')
    found = re.findall(r"^\| (?:Whole|No SAB|No SEB|No deformable convolution) \| ([\d,]+)", table, re.M)
    counts = [int(count.replace(",", "")) for count in found]
    assert len(counts) == 4
    assert counts[0] > max(counts[1:])


def test_the_paper_tables_benchmark_scores_any_model(run):
    np.save("pavia.npy", np.tile((real_cube(step=1)[:102] * 255).byte(), (1, 18, 12))[:, :1096, :715])
    Path("mine.py").write_text("from hsirestore import degrade\nmodel = degrade.BicubicUpsample(4)")
    table = run(
        "benchmarks/paper_tables.py",
        "ssaformer-pavia",
        "pavia.npy",
        "--scale",
        "4",
        "--band-axis",
        "0",
        "--model",
        "mine.py",
    )
    assert "| SSAformer (paper) | 28.6199 | 0.7988 | 5.7369 | 0.8883 | 0.0384 | 6.1420 |" in table
    bicubic, mine = (line.partition("(measured)")[2] for line in table.splitlines()[-2:])
    assert bicubic == mine != ""
