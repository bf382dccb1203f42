"""Any HDF5 file, NetCDF-4 included. No link is followed but those that stay inside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import basename
from typing import Any

from hsirestore._core.checks import needs_extra
from hsirestore.cubes.cf import Variable
from hsirestore.cubes.tags import as_text
from hsirestore.io import _neon, _prisma, _tanager, emit
from hsirestore.io._blocks import Stored
from hsirestore.io._contents import Contents
from hsirestore.io.formats import check_no_choice
from hsirestore.io.stacks import Chooser, Stack

with needs_extra("io"):
    import h5py

_PRODUCTS = (emit, _neon, _prisma, _tanager)  # the `scene_in` of each gives None for a file that is not its own


@contextmanager
def chooser(path: Path) -> Iterator[Chooser]:
    def choose(variable: str | None, band_axis: int | None) -> Stack:
        scene = next(filter(None, (product.scene_in(contents, variable) for product in _PRODUCTS)), None)
        if scene is None:
            return contents.stack(variable, band_axis)
        check_no_choice(None, band_axis)
        return Stack("its cube", scene.data.shape, lambda _: scene)

    with contents_of(path) as contents:
        yield choose


@contextmanager
def contents_of(path: Path) -> Iterator[Contents]:
    """A group is a variable too, without values, so that its attributes can be had."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"it is damaged, or neither HDF5 nor NetCDF ({error})") from error
    with file:
        variables = dict[str, Variable]()
        try:
            file.visititems(lambda name, item: variables.update(_described(name, item)))  # by hard links alone
            attrs = _attributes(file)
        except (KeyError, OSError, RuntimeError) as error:
            raise ValueError(f"it is damaged ({error})") from error
        is_netcdf = "_NCProperties" in attrs or path.suffix.lower() in (".nc", ".nc4")
        yield Contents(variables, attrs, path.stat().st_size, is_netcdf)


def _described(name: str, item: Any) -> dict[str, Variable]:
    def read(index: Any) -> Any:
        try:
            return item[index]
        except OSError as error:
            raise ValueError(f"the data in {name} is damaged: {error}") from error

    attrs = _attributes(item)
    if not isinstance(item, h5py.Dataset):
        return {name: Variable(Stored((0,), h5py.string_dtype(), read), (), attrs)}
    if item.external or item.is_virtual:
        raise ValueError(f"{name} keeps its data in another file")
    if (as_text(attrs.get("NAME")) or "").startswith("This is a netCDF dimension but not"):
        return {}
    dims = [dim.label or (basename(dim[0].name) if len(dim) else "") for dim in item.dims] if item.shape else []
    dims = [basename(name)] if item.is_scale and len(dims) == 1 else dims
    chunks = item.chunks if item.id.get_create_plist().get_nfilters() else None  # or parts of them can be read
    unwritten = item.fillvalue if item.dtype.kind in "iu" else None
    return {name: Variable(Stored(item.shape or (), item.dtype, read, chunks, unwritten), tuple(dims), attrs)}


def _attributes(item: Any) -> dict[str, Any]:
    attrs = {}
    for name in item.attrs:
        with suppress(OSError, TypeError):  # of a type that h5py cannot read
            attrs[name] = item.attrs[name]
    return attrs
