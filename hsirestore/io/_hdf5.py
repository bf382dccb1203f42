"""Any HDF5 file, NetCDF-4 included. No link is followed but those that stay inside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import basename
from typing import Any

from hsirestore._core.checks import needs_extra
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text
from hsirestore.io._cf import Contents, Variable
from hsirestore.io.formats import check_no_choice, product_in
from hsirestore.io.stacks import Chooser

with needs_extra("io"):
    import h5py


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    with chooser(path) as choose:
        yield choose(variable, band_axis)


@contextmanager
def chooser(path: Path) -> Iterator[Chooser]:
    def choose(variable: str | None, band_axis: int | None) -> Scene:
        if product is None:
            return contents.chosen(variable, band_axis)
        check_no_choice(None, band_axis)
        scene: Scene = product.scene_in(contents, variable)
        return scene

    with contents_of(path) as contents:
        product = product_in(contents)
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
        yield Contents(variables, attrs, path.stat().st_size)


class _Dataset:
    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset, self.shape, self.dtype = name, dataset, dataset.shape or (), dataset.dtype
        self.chunks = dataset.chunks if dataset.id.get_create_plist().get_nfilters() else None  # or parts can be read

    def __getitem__(self, index: Any) -> Any:
        try:
            return self.dataset[index]
        except OSError as error:
            raise ValueError(f"the data in {self.name} is damaged: {error}") from error


class _Group:
    shape, dtype = (0,), h5py.string_dtype()


def _described(name: str, item: Any) -> dict[str, Variable]:
    attrs = _attributes(item)
    if not isinstance(item, h5py.Dataset):
        return {name: Variable(_Group(), (), attrs)}
    if item.external or item.is_virtual:
        raise ValueError(f"{name} keeps its data in another file")
    if (as_text(attrs.get("NAME")) or "").startswith("This is a netCDF dimension but not"):
        return {}
    dims = [dim.label or (basename(dim[0].name) if len(dim) else "") for dim in item.dims] if item.shape else []
    dims = [basename(name)] if item.is_scale and len(dims) == 1 else dims
    return {name: Variable(_Dataset(name, item), tuple(dims), attrs)}


def _attributes(item: Any) -> dict[str, Any]:
    attrs = {}
    for name in item.attrs:
        with suppress(OSError, TypeError):  # of a type that h5py cannot read
            attrs[name] = item.attrs[name]
    return attrs
