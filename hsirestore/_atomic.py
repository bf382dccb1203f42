"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def staged(path: Path, stale: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a path of the same name in a temporary folder beside `path`.

    If the block ends without an error, every file in that folder takes its place beside `path`, and the `stale`
    files go. Otherwise nothing changes.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    with TemporaryDirectory(dir=path.parent, prefix=".hsirestore-") as folder:
        new, old = Path(folder, "new"), Path(folder, "old")
        new.mkdir()
        old.mkdir()
        yield new / path.name

        arrivals = [(file, path.parent / file.name) for file in sorted(new.iterdir())]
        for file, _ in arrivals:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        # One file is replaced in one step. Of several, the old ones leave first, so that old and new never mix.
        leaving = [*stale, *(place for _, place in arrivals if len(arrivals) > 1)]
        moves = [(file, old / file.name) for file in leaving if file.is_file()] + arrivals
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
