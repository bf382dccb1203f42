"""One command on many inputs, with `--out-dir`."""

import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hsirestore.io.formats import HDF5, writer_of
from hsirestore.io.reading import files_of
from hsirestore.io.siblings import unzipped
from hsirestore.io.writing import destinations


def run_each(command: Callable[[Namespace], None], args: Namespace) -> dict[Path, Exception]:
    """It carries on past a bad file, and gives what went wrong with each."""
    if args.suffix:
        writer_of(Path(f"a{args.suffix}"))
    inputs = {files[0]: (path, files) for path in reversed(args.files) for files in [files_of(path)]}  # a.hdr is a.img
    taken = {file for _, files in inputs.values() for file in files}
    outputs = {path: args.out_dir / _name(path, files[0], args.suffix) for path, files in reversed(inputs.values())}
    stems = Counter(_claim(output) for output in outputs.values())
    args.out_dir.mkdir(parents=True, exist_ok=True)

    failures = dict[Path, Exception]()
    for path, output in outputs.items():
        try:
            if stems[_claim(output)] > 1:
                raise ValueError(f"another input would also be written as {output}")
            places = destinations(output)
            if any(place.resolve() in taken for place in places):
                raise ValueError(f"writing {output} would destroy an input; choose another --out-dir")
            if not (args.skip_existing and all(place.exists() for place in places)):
                with warnings.catch_warnings(record=True) as caught:
                    command(Namespace(**vars(args) | {"input": path, "output": output, "scene_name": output.stem}))
                for warning in caught:
                    warnings.warn(f"{path}: {warning.message}", stacklevel=1)
        except Exception as error:
            failures[path] = error
    return failures


def _name(path: Path, data: Path, suffix: str | None) -> str:
    """The input's own, where we write its format."""
    name = Path(unzipped(data if path.suffix.lower() == ".hdr" else path.absolute()).name)
    if path.is_dir():
        return f"{name}{suffix or '.tif'}"
    if suffix is None:
        with suppress(ValueError):
            writer_of(name)
            return name.name
    return name.stem + (suffix or (".nc" if name.suffix.lower() in HDF5 else ".tif"))


def _claim(output: Path) -> str:
    """What two outputs must not share. For ENVI that is the header."""
    return str(output.with_suffix(".hdr") if hasattr(writer_of(output), "places") else output).casefold()
