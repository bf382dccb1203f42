"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp


def resolved(path: Path) -> Path:
    """`path.resolve()`, but a loop of links is an `OSError` in every Python."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
    return path.resolve()


@contextmanager
def staged(path: Path, stale: Sequence[Path] = (), overwrite: bool = True) -> Iterator[Path]:
    """Yield a path of the same name in a temporary folder.

    If the block ends without an error, every file in that folder takes its place beside `path`, and the `stale`
    files go. Otherwise nothing changes. A file that is replaced keeps its mode, and a link stays a link to it.
    """
    if not (home := resolved(path).parent).is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    with TemporaryDirectory(dir=home, prefix=".hsirestore-") as folder:
        new, old = Path(folder, "new"), Path(folder, "old")
        new.mkdir()
        old.mkdir()
        yield new / path.name

        arrivals = [(file, resolved(path.parent / file.name)) for file in sorted(new.iterdir())]
        for file, place in arrivals:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
            if place.exists() and not overwrite:
                rescue = Path(mkdtemp(dir=home, prefix=f"{path.stem}-result-"))
                for each, _ in arrivals:
                    each.rename(rescue / each.name)
                raise FileExistsError(
                    f"{place} appeared during the work, and stays; the result is {rescue / path.name}"
                )
        for file, place in arrivals:
            if place.is_file():
                shutil.copymode(place, file)
        # One file is replaced in one step. Of several, the old ones leave first, so that old and new never mix.
        leaving = [*stale, *(place for _, place in arrivals if len(arrivals) > 1)]
        _move_all_or_none(
            [(file, old / str(n)) for n, file in enumerate(dict.fromkeys(leaving)) if file.is_file()] + arrivals
        )


def _move_all_or_none(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, destination in moves:
            begun.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(begun if len(moves) > 1 else []):
            if not source.exists():
                destination.replace(source)
        raise
