"""The results of `compare`, and the four ways to write them."""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import groupby, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from hsirestore._core.atomic import staged
from hsirestore._core.checks import check_absent, check_choice
from hsirestore._core.escaping import for_latex, for_markdown, for_spreadsheets, on_one_line
from hsirestore.comparing.scoring import Format
from hsirestore.io.formats import PathLike


class Trial(NamedTuple):
    """One method on one draw."""

    method: str
    degradation: str
    scene: str
    seed: int
    scores: dict[str, float]
    seconds: float
    flops: int | None = None


class Row(NamedTuple):
    """One method under one degradation. If it failed on any draw, `error` says how, and its figures are NaN."""

    method: str
    degradation: str
    mean: dict[str, float]  # over the scenes, and then over the seeds
    spread: dict[str, float]  # the sample standard deviation over the seeds; NaN for one seed
    seconds: float  # a scene: the median over the seeds, which leaves out warming up
    parameters: int | None  # None for a function
    error: str | None
    flops: float | None = None  # a scene, at two for each multiply-add; None for a function
    scene: str | None = None  # in a table `by_scene`


@dataclass(eq=False)
class Comparison:
    """What `compare` returns. It prints as a table, and `table[method, degradation]` is one `Row`.

    Attributes:
        rows: One for each degradation and method, and in a table `by_scene` for each scene too.
        trials: Every single result.
    """

    trials: list[Trial]
    _parameters: Mapping[str, int | None]  # of each method
    _degradations: Sequence[str]
    _formats: Mapping[str, Format]
    _failures: Mapping[tuple[str, str], str]
    _labels: Sequence[str] = ("degradation", "method")

    def __post_init__(self) -> None:
        has_scenes, seeds = "scene" in self._labels, len({trial.seed for trial in self.trials})
        chosen = defaultdict[tuple[str, str | None, str], list[Trial]](list)
        for trial in self.trials:
            chosen[trial.degradation, trial.scene if has_scenes else None, trial.method].append(trial)
        self.rows, scenes = list[Row](), dict.fromkeys(scene for _, scene, _ in chosen) or [None]
        for degradation, scene, method in product(self._degradations, scenes, self._parameters):
            own = chosen[degradation, scene, method]
            error = None if has_scenes and len(own) == seeds > 0 else self._failures.get((method, degradation))
            self.rows.append(self._row(method, degradation, scene, [] if error else own, error))

    def _row(self, method: str, degradation: str, scene: str | None, trials: list[Trial], error: str | None) -> Row:
        figures = defaultdict[int, list[list[float]]](list)
        for trial in trials:
            figures[trial.seed].append([*(trial.scores[name] for name in self._formats), trial.seconds])
        with np.errstate(invalid="ignore"):  # of an infinite PSNR
            by_seed = np.mean([*figures.values()], 1) if trials else np.full((1, len(self._formats) + 1), np.nan)
            spreads = by_seed.std(0, ddof=1) if len(by_seed) > 1 else by_seed[0] * np.nan
        mean, spread = (dict(zip(self._formats, x[:-1].tolist(), strict=True)) for x in (by_seed.mean(0), spreads))
        counted = [trial.flops for trial in trials if trial.flops is not None]
        seconds, flops = float(np.median(by_seed[:, -1])), fmean(counted) if len(counted) == len(trials) > 0 else None
        return Row(method, degradation, mean, spread, seconds, self._parameters[method], error, flops, scene)

    def by_scene(self) -> "Comparison":
        """The same results with a row for each scene, which is `table[method, degradation, scene]`."""
        return replace(self, _labels=("degradation", "scene", "method"))

    def __getitem__(self, key: tuple[str, ...]) -> Row:
        return {(row.method, row.degradation, row.scene)[: len(self._labels)]: row for row in self.rows}[key]

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self) -> str:
        """Aligned columns, and below them any errors."""
        lines = [line for block in self._cells(on_one_line, "{}") for line in block]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = "<" * len(self._labels) + ">" * (len(widths) - len(self._labels))
        table = ["  ".join(map("{:{}{}}".format, line, sides, widths)) for line in lines]
        errors = (on_one_line(f"{row.method}, {row.degradation}: {row.error}") for row in self.rows if row.error)
        return "\n".join([*table, *dict.fromkeys(errors)])

    def to_markdown(self) -> str:
        """With the best of each score in bold."""
        (head,), *blocks = self._cells(for_markdown, "**{}**")
        rules = ["---" if number < len(self._labels) else "---:" for number in range(len(head))]
        lines = [head, rules, *(line for block in blocks for line in block)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def to_latex(self) -> str:
        """A `tabular` that needs no package, with the best of each score in bold."""
        blocks = self._cells(for_latex, r"\textbf{{{}}}")
        body = [text for block in blocks for text in (*(" & ".join(line) + r" \\" for line in block), r"\hline")]
        columns = ("l" * len(self._labels)).ljust(len(blocks[0][0]), "r")
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", r"\hline", *body, r"\end{tabular}"])

    def to_csv(self) -> str:
        """At full precision, with each spread in a column of its own."""
        text = StringIO()
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        scores = [for_spreadsheets(title) for name in self._formats for title in (name, f"{name}_spread")]
        writer.writerow([*self._labels, *scores, "seconds", "parameters", "flops", "error"])
        for row in self.rows:
            *labels, error = map(for_spreadsheets, (*self._labels_of(row), row.error or ""))
            figures = [x for name in self._formats for x in (row.mean[name], row.spread[name])]
            known = [None if math.isnan(x) else x for x in (*figures, row.seconds)]
            writer.writerow([*labels, *known, row.parameters, row.flops, error])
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
        """The heading, and then a block of lines for each degradation, or for each scene under it."""
        titles = [escape(style.title) for style in self._formats.values()]
        blocks = [[[*map(str.title, self._labels), *titles, "Seconds", "Parameters", "GFLOPs"]]]
        for _, group in groupby(self.rows, lambda row: (row.degradation, row.scene)):
            rows = list(group)
            columns = [self._column(rows, name, escape, bold) for name in self._formats]
            blocks.append([])
            for row, *scores in zip(rows, *columns, strict=True):
                seconds = "-" if row.error else f"{row.seconds:.3f}"
                count = "-" if row.parameters is None else f"{row.parameters:,}"
                flops = "-" if row.flops is None else f"{row.flops / 1e9:,.3f}"
                blocks[-1].append([*map(escape, self._labels_of(row)), *scores, seconds, count, flops])
        return blocks

    def _labels_of(self, row: Row) -> list[str]:
        return [getattr(row, label) or "" for label in self._labels]

    def _column(self, rows: list[Row], name: str, escape: Callable[[str], str], bold: str) -> list[str]:
        _, style, best = self._formats[name]
        means = [float(format(row.mean[name], style)) for row in rows]
        known = [mean for mean in means if not math.isnan(mean)]
        cells = []
        for row, mean in zip(rows, means, strict=True):
            figure = format(mean, style)
            figure = bold.format(figure) if best and len(known) > 1 and mean == best(known) else figure
            spread = "" if math.isnan(row.spread[name]) else f" {escape('±')} {row.spread[name]:{style}}"
            cells.append("failed" if row.error else figure + spread)
        return cells
