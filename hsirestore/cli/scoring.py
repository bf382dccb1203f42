"""`hsirestore evaluate` and `noise`, which print figures."""

import csv
import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hsirestore
from hsirestore import io, metrics
from hsirestore._core.checks import prefixing_errors
from hsirestore._core.escaping import for_spreadsheets
from hsirestore.cli._files import choice_for, open_scene, part_of, save_picture
from hsirestore.io.reading import scenes_in
from hsirestore.io.stacks import SeveralImagesError, has_variables, images_in

Row = dict[str, float | None]


def noise(args: Namespace) -> None:
    with open_scene(args.input, args) as scene:
        model = hsirestore.estimate_noise(scene, progress=not args.quiet)
    print(json.dumps(model.to_dict(), indent=2) if args.format == "json" else model)
    if args.save:
        model.save(args.save, overwrite=args.overwrite)
    if args.plot:
        save_picture(hsirestore.plot.snr(model), args)


def evaluate(args: Namespace) -> None:
    if args.pred.is_dir() and args.target.is_dir():
        return _print_many(_score_folders(args), args)
    try:
        with _both(args.pred, args.target, args) as (pred, target):
            scores = _score(pred, target, f"{args.pred} against {args.target}", args)
            if args.format == "json":
                print(json.dumps(_for_json(scores.to_dict()), indent=2))
            elif args.format == "csv":
                _print_csv([(args.pred.name, scores.to_dict())])
            else:
                print(str(scores).replace("pass scale", "pass --scale"))
            if args.plot:
                save_picture(hsirestore.plot.report(*_parts(pred, target, args), data_range=args.data_range), args)
    except SeveralImagesError:
        if not has_variables(args.pred) or not has_variables(args.target):
            raise
        _print_many(_score_stacks(args), args)


@contextmanager
def _both(pred_path: Path, target_path: Path, args: Namespace) -> Iterator[tuple[io.Scene, io.Scene]]:
    with open_scene(pred_path, args, "pred", True) as pred, open_scene(target_path, args, "target", True) as target:
        yield pred, target


def _parts(pred: io.Scene, target: io.Scene, args: Namespace) -> tuple[io.Scene, io.Scene]:
    """`--bands` takes its wavelengths from either, and chooses the same bands of both."""
    if (args.bands or args.window) and pred.data.shape != target.data.shape:
        raise ValueError(f"pred and target must have the same shape, got {pred.data.shape} and {target.data.shape}")
    twin = pred if target.wavelengths is None else target
    return part_of(pred, args, twin), part_of(target, args, twin)


def _score(pred: io.Scene, target: io.Scene, what: str, args: Namespace) -> metrics.Scores[float]:
    options = {name: getattr(args, name) for name in ("scale", "data_range", "ssim_window", "protocol")}
    with prefixing_errors(f"cannot score {what}: "):
        return metrics.evaluate(*_parts(pred, target, args), **options, progress=not args.quiet)


def _score_stacks(args: Namespace) -> Iterator[tuple[str, metrics.Scores[float]]]:
    """Each pair of images, under its number."""
    preds, targets = (images_in(getattr(args, side), *choice_for(args, side)) for side in ("pred", "target"))
    if len(preds) != len(targets):
        raise ValueError(f"{args.pred} holds {len(preds)} images, but {args.target} holds {len(targets)}")
    for number, (pred, target) in enumerate(zip(preds, targets, strict=True)):
        what = f"image {number} of {args.pred} against {args.target}"
        yield str(number), _score(pred.scene(), target.scene(), what, args)


def _score_folders(args: Namespace) -> Iterator[tuple[str, metrics.Scores[float]]]:
    """Scenes paired by their name without its suffix. None may be left over, or the mean would mislead."""
    preds, targets = scenes_in(args.pred), scenes_in(args.target)
    if alone := [str((preds | targets)[name]) for name in sorted(preds.keys() ^ targets.keys())]:
        raise ValueError(f"the other folder has no scene of the same name for {', '.join(alone)}")
    if not preds:
        raise ValueError(f"there are no scenes in {args.pred} and {args.target}")
    for name in preds:
        with _both(preds[name], targets[name], args) as scenes:
            yield name, _score(*scenes, f"{preds[name]} against {targets[name]}", args)


def _print_many(scores: Iterator[tuple[str, metrics.Scores[float]]], args: Namespace) -> None:
    if args.plot:
        raise ValueError("--plot takes two scenes, not two folders or stacks of images")
    rows = {name: each.to_dict() for name, each in scores}
    columns = {score: [row[score] for row in rows.values()] for score in next(iter(rows.values()))}
    mean: Row = {
        score: None if None in values else sum(filter(None, values)) / len(values) for score, values in columns.items()
    }
    if args.format == "json":
        scenes = {name: _for_json(row) for name, row in rows.items()}
        print(json.dumps({"scenes": scenes, "mean": _for_json(mean)}, indent=2))
    elif args.format == "csv":
        _print_csv([*rows.items(), ("mean", mean)])
    else:
        width = max(len(name) for name in [*rows, "scene"])
        print(f"{'scene':<{width}}" + "".join(f"{score.upper():>11}" for score in mean))
        for name, row in [*rows.items(), ("mean", mean)]:
            print(f"{name:<{width}}" + "".join(f"{'-':>11}" if x is None else f"{x:#11.5g}" for x in row.values()))
        if mean["ergas"] is None:
            print("For ERGAS, pass --scale (1 for denoising).")


def _print_csv(rows: list[tuple[str, Row]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["scene", *rows[0][1]])
    for name, row in rows:
        writer.writerow([for_spreadsheets(name), *row.values()])


def _for_json(row: Row) -> dict[str, float | str | None]:
    """JSON has no infinity or NaN, so they become the strings that `float()` and JavaScript's `Number()` read."""
    return {name: x if x is None or math.isfinite(x) else json.dumps(x) for name, x in row.items()}
