"""One command on many inputs, with `--out-dir`."""

import os
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hsirestore.cli._files import check_outputs, check_spared, inputs_of
from hsirestore.io.formats import HDF5, writer_of
from hsirestore.io.siblings import files_of, unzipped
from hsirestore.io.writing import footprint


def failures_of(command: Callable[[Namespace], None], args: Namespace) -> Iterator[tuple[Path, Exception]]:
    """Run it on each input, and yield those for which it fails."""
    if args.suffix:
        writer_of(Path(f"a{args.suffix}"))
    scenes = dict[str, tuple[Path, Path]]()  # each one's name and output; a.hdr and a.img are one scene
    for path in args.files:
        data = files_of(path)[0]
        scenes.setdefault(os.path.realpath(data), (path, args.out_dir / _name(data, args.suffix)))
    inputs, claims = inputs_of(args, args.files), Counter(_claim(output) for _, output in scenes.values())
    check_spared(inputs, args.out_dir, [args.out_dir])
    args.out_dir.mkdir(parents=True, exist_ok=True)

    for path, output in scenes.values():
        try:
            if claims[_claim(output)] > 1:
                raise ValueError(f"another input would also be written as {output}")
            places, stale = footprint(output)
            check_spared(inputs, output, places + stale)
            if args.skip_existing and all(place.exists() for place in places):
                continue
            check_outputs(own := Namespace(**vars(args), input=path, output=output))
            with warnings.catch_warnings(record=True) as caught:
                command(own)
            for warning in caught:
                warnings.warn(f"{path}: {warning.message}", stacklevel=1)
        except Exception as error:
            yield path, error


def _name(data: Path, suffix: str | None) -> str:
    """The input's own, where we write its format."""
    name = Path(unzipped(data.absolute()).name)
    if data.is_dir():
        return f"{name}{suffix or '.tif'}"
    if suffix is None:
        with suppress(ValueError):
            writer_of(name)
            return name.name
    return name.stem + (suffix or (".nc" if name.suffix.lower() in HDF5 else ".tif"))


def _claim(output: Path) -> str:
    """What two outputs must not share. For ENVI that is the header."""
    return str(output.with_suffix(".hdr") if hasattr(writer_of(output), "places") else output).casefold()
