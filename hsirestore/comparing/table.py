"""The results of `compare`, and the four ways to write them."""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from io import StringIO
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hsirestore._core.atomic import staged
from hsirestore._core.checks import check_absent, check_choice
from hsirestore._core.escaping import for_latex, for_markdown, for_spreadsheets, on_one_line
from hsirestore.io.formats import PathLike


class Format(NamedTuple):
    title: str
    decimals: int
    best: Callable[[list[float]], float]


FORMATS = {
    "psnr": Format("PSNR (dB)", 2, max),
    "ssim": Format("SSIM", 4, max),
    "sam": Format("SAM (degrees)", 3, min),
    "ergas": Format("ERGAS", 3, min),
    "cc": Format("CC", 4, max),
    "rmse": Format("RMSE", 4, min),
    "mrae": Format("MRAE", 4, min),
    "uiqi": Format("UIQI", 4, max),
    "q2n": Format("Q2n", 4, max),
}
_IN_RADIANS = {"sam": Format("SAM (radians)", 4, min)}


class Trial(NamedTuple):
    """One method on one draw."""

    method: str
    degradation: str
    scene: str
    seed: int
    scores: dict[str, float]
    seconds: float


class Row(NamedTuple):
    """One method under one degradation. If it failed on any draw, `error` says how, and its figures are NaN."""

    method: str
    degradation: str
    mean: dict[str, float]  # over the scenes, and then over the seeds
    spread: dict[str, float]  # the sample standard deviation over the seeds; NaN for one seed
    seconds: float  # a scene: the median over the seeds, which leaves out warming up
    parameters: int | None  # None for a function
    error: str | None


class Comparison:
    """What `compare` returns. It prints as a table, and `table[method, degradation]` is one `Row`.

    Attributes:
        rows: One for each degradation and method.
        trials: Every single result.
    """

    def __init__(
        self,
        parameters: Mapping[str, int | None],
        degradations: Sequence[str],
        scores: Sequence[str],
        trials: Sequence[Trial],
        failures: Mapping[tuple[str, str], str],
        in_radians: bool = False,
    ) -> None:
        self.trials, self.rows = list(trials), list[Row]()
        self._formats = {name: (FORMATS | _IN_RADIANS if in_radians else FORMATS)[name] for name in scores}
        figures = defaultdict[tuple[str, str], dict[int, list[list[float]]]](lambda: defaultdict(list))
        for trial in trials:
            figures[trial[:2]][trial.seed].append([*(trial.scores[name] for name in self._formats), trial.seconds])
        for degradation, method in product(degradations, parameters):
            error = failures.get((method, degradation))
            by_seed = np.full((1, len(self._formats) + 1), np.nan)
            with np.errstate(invalid="ignore"):  # of an infinite PSNR
                by_seed = by_seed if error else np.mean([*figures[method, degradation].values()], 1)
                spreads = by_seed.std(0, ddof=1) if len(by_seed) > 1 else by_seed[0] * np.nan
            mean, spread = (dict(zip(self._formats, x[:-1].tolist(), strict=True)) for x in (by_seed.mean(0), spreads))
            seconds = float(np.median(by_seed[:, -1]))
            self.rows.append(Row(method, degradation, mean, spread, seconds, parameters[method], error))

    def __getitem__(self, key: tuple[str, str]) -> Row:
        return {(row.method, row.degradation): row for row in self.rows}[key]

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self) -> str:
        """Aligned columns, and below them any errors."""
        lines = [line for block in self._cells(on_one_line, "{}") for line in block]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        layout = "  ".join(f"{{:{'<' if number < 2 else '>'}{width}}}" for number, width in enumerate(widths))
        table = [layout.format(*line) for line in lines]
        errors = [on_one_line(f"{row.method}, {row.degradation}: {row.error}") for row in self.rows if row.error]
        return "\n".join(table + errors)

    def to_markdown(self) -> str:
        """With the best of each score in bold."""
        (head,), *blocks = self._cells(for_markdown, "**{}**")
        lines = [head, ["---"] * 2 + ["---:"] * (len(head) - 2), *(line for block in blocks for line in block)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def to_latex(self) -> str:
        """A `tabular` that needs no package, with the best of each score in bold."""
        blocks = self._cells(for_latex, r"\textbf{{{}}}")
        body = [text for block in blocks for text in (*(" & ".join(line) + r" \\" for line in block), r"\hline")]
        columns = "ll" + "r" * (len(blocks[0][0]) - 2)
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", r"\hline", *body, r"\end{tabular}"])

    def to_csv(self) -> str:
        """At full precision, with each spread in a column of its own."""
        text = StringIO()
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        scores = [title for name in self._formats for title in (name, f"{name}_spread")]
        writer.writerow(["degradation", "method", *scores, "seconds", "parameters", "error"])
        for row in self.rows:
            degradation, method, error = map(for_spreadsheets, (row.degradation, row.method, row.error or ""))
            figures = [x for name in self._formats for x in (row.mean[name], row.spread[name])]
            known = [None if math.isnan(x) else x for x in (*figures, row.seconds)]
            writer.writerow([degradation, method, *known, row.parameters, error])
        return text.getvalue().removesuffix("\n")

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """As `.txt`, `.md`, `.tex` or `.csv`, in UTF-8."""
        file = Path(path)
        ways = {".txt": self.to_text, ".md": self.to_markdown, ".tex": self.to_latex, ".csv": self.to_csv}
        text = ways[check_choice("the suffix of path", file.suffix.lower(), list(ways))]()
        check_absent(file, overwrite)
        with staged(file, overwrite=overwrite) as temporary:
            temporary.write_text(text + "\n", "utf-8")

    def _cells(self, escape: Callable[[str], str], bold: str) -> list[list[list[str]]]:
        """The heading, and then a block of lines for each degradation."""
        titles = [style.title for style in self._formats.values()]
        blocks = [[["Degradation", "Method", *titles, "Seconds", "Parameters"]]]
        for _, group in groupby(self.rows, lambda row: row.degradation):
            rows = list(group)
            columns = [self._column(rows, name, escape, bold) for name in self._formats]
            blocks.append([])
            for row, *scores in zip(rows, *columns, strict=True):
                seconds = "-" if row.error else f"{row.seconds:.3f}"
                count = "-" if row.parameters is None else f"{row.parameters:,}"
                blocks[-1].append([escape(row.degradation), escape(row.method), *scores, seconds, count])
        return blocks

    def _column(self, rows: list[Row], name: str, escape: Callable[[str], str], bold: str) -> list[str]:
        _, decimals, best = self._formats[name]
        means = [round(row.mean[name], decimals) for row in rows]
        known = [mean for mean in means if not math.isnan(mean)]
        cells = []
        for row, mean in zip(rows, means, strict=True):
            figure = f"{mean:.{decimals}f}"
            figure = bold.format(figure) if len(known) > 1 and mean == best(known) else figure
            spread = "" if math.isnan(row.spread[name]) else f" {escape('±')} {row.spread[name]:.{decimals}f}"
            cells.append("failed" if row.error else figure + spread)
        return cells
