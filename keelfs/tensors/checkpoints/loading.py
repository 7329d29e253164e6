"""One load, as each rank carries it out. It needs no other rank."""

from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from keelfs.errors import FormatError, shown
from keelfs.tasks import parallel_map
from keelfs.tensors import loading
from keelfs.tensors.arrays.batch import in_groups
from keelfs.tensors.arrays.dtypes import dtype_named
from keelfs.tensors.checkpoints import values
from keelfs.tensors.checkpoints.decoding import Decoder, pour, tensors_in
from keelfs.tensors.checkpoints.encoding import identity, is_sharded
from keelfs.tensors.checkpoints.folder import Description, Folder
from keelfs.tensors.checkpoints.ranks import position
from keelfs.tensors.checkpoints.values import Node, Path
from keelfs.tensors.torch import is_tensor

# Tensors that fill the caller's own wait in host memory, in two batches of about this size.
_BATCH_BYTES = 128 * 2**20
_NUMPY_TYPES = ("array", "bytes", "bytearray")


class _Source(NamedTuple):
    """A safetensors file, and how tensors are read from it."""

    rank: int
    framework: str
    in_place: bool


class _Wanted(NamedTuple):
    node: Node
    path: Path
    target: Any  # the array or tensor to fill, or None


class Loading:
    """Checks all that it can before it changes anything in `into`."""

    def __init__(self, folder: Folder, description: Description, device: Any, into: Any) -> None:
        self._folder = folder
        self._description = description
        self._device = device
        self._into = into
        self._wanted: list[_Wanted] = []
        self._values: dict[int, Any] = {}  # by the `id` of the node

    def run(self) -> Any:
        tree, places = self._description.tree, (*position(), self._description.ranks)
        targets = list(tensors_in(self._into))
        try:
            Decoder(self._want, *places).decode(tree, self._into)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self._corrupt(f"{type(error).__name__}: {shown(str(error))}") from None
        paths = {wanted.path for wanted in self._wanted}
        for path, _ in targets:
            if path not in paths:
                step = self._description.save.step
                raise KeyError(f"Step {step} has no tensor for {values.spelled(path)}")
        plain: dict[_Source, dict[str, list[_Wanted]]] = {}
        for wanted in self._wanted:
            if "sharded" not in wanted.node:
                names = plain.setdefault(_source_of(wanted), {})
                names.setdefault(wanted.node["name"], []).append(wanted)
        with ExitStack() as stack:
            files = {source: stack.enter_context(self._open(source)) for source in plain}
            for source, file in files.items():
                self._check(file, plain[source])
            self._load_sharded([target for _, target in targets])
            for source, file in files.items():
                self._load_plain(file, plain[source], in_place=source.in_place)
        state = Decoder(lambda node, *_: self._values[id(node)], *places).decode(tree, self._into)
        return pour(state, self._into, set())

    def _corrupt(self, reason: str) -> FormatError:
        url = self._folder.description_url(self._description.save.step)
        return FormatError(url, f"corrupt: {reason}")

    def _want(self, node: Node, target: Any, path: Path) -> None:
        if type(node["name"]) is not str or not ("sharded" in node or type(node["rank"]) is int):
            raise ValueError("a tensor has no name or no rank")
        if "dtype" in node and dtype_named(node["dtype"]).hasobject:
            raise ValueError("a tensor holds objects")
        fillable = isinstance(target, np.ndarray) or (is_tensor(target) and not target.is_meta)
        self._wanted.append(_Wanted(node, path, target if fillable else None))

    def _open(self, source: _Source) -> loading.TensorFile:
        client = self._folder.client
        url = self._folder.tensors_url(self._description.save, source.rank)
        device = None if source.in_place or source.framework == "numpy" else self._device
        return loading.open(url, source.framework, device, format="safetensors", client=client)

    def _check(self, file: loading.TensorFile, names: dict[str, list[_Wanted]]) -> None:
        for name, uses in names.items():
            if name not in file:
                raise self._corrupt(f"it names {shown(name)}, which the data lacks")
            shape = file[name].shape
            for wanted in uses:
                _check_fit(wanted, shape[:-1] if "dtype" in wanted.node else shape)

    def _load_plain(
        self, file: loading.TensorFile, names: dict[str, list[_Wanted]], *, in_place: bool
    ) -> None:
        batches = [list(names)]
        if in_place:  # in the file's order, so that ranges merge
            ordered = filter(names.__contains__, file)
            batches = in_groups(ordered, lambda name: file[name].nbytes, _BATCH_BYTES)
        with closing(parallel_map(file.load, batches, 2 if in_place else 1)) as loaded:
            for batch in loaded:
                while batch:
                    name, stored = batch.popitem()
                    self._deliver(names[name], stored)

    def _deliver(self, uses: list[_Wanted], stored: Any) -> None:
        """Hand a tensor to each place that names it. Places of the same type get one object."""
        made: dict[object, Any] = {}
        for node, _, target in uses:
            value = _as_dtype(stored, node["dtype"]) if "dtype" in node else stored
            if target is not None:
                _fill(target, value)
            elif (kind := (node["type"], "requires_grad" in node)) not in made:
                made[kind] = _as_type(node, value)
            self._values[id(node)] = made[kind] if target is None else target

    def _load_sharded(self, targets: list[Any]) -> None:
        wanted = [each for each in self._wanted if "sharded" in each.node]
        if not wanted:
            return
        from keelfs.tensors.checkpoints import sharded

        stored = sharded.Stored(self._folder.client, self._folder.data_url(self._description.save))
        meshes = list({each.device_mesh: None for each in targets if hasattr(each, "device_mesh")})
        allocated: dict[str, Any] = {}
        by_name: dict[str, dict[object, Any]] = {}
        for each in wanted:
            node, name, tensor = each.node, each.node["name"], each.target
            _check_fit(each, stored.describe(name).size)
            if isinstance(tensor, np.ndarray):
                raise TypeError(f"{values.spelled(each.path)} was sharded; load it into a tensor")
            if tensor is None and name not in allocated:
                allocated[name] = stored.allocate(name, node["sharded"], meshes, self._device)
            tensor = allocated[name] if tensor is None else tensor
            by_name.setdefault(name, {})[identity(tensor)] = tensor
            self._values[id(node)] = _as_type(node, tensor) if each.target is None else tensor
        # More than one turn only where tensors were tied when saved, and are not now.
        while turn := {name: left.popitem()[1] for name, left in by_name.items() if left}:
            stored.fill(turn)


def _source_of(wanted: _Wanted) -> _Source:
    node, _, target = wanted
    is_numpy = node["type"] in _NUMPY_TYPES if target is None else isinstance(target, np.ndarray)
    return _Source(node["rank"], "numpy" if is_numpy else "torch", target is not None)


def _check_fit(wanted: _Wanted, shape: tuple[int, ...]) -> None:
    if wanted.target is not None and tuple(wanted.target.shape) != tuple(shape):
        raise ValueError(
            f"{values.spelled(wanted.path)} has the shape {tuple(wanted.target.shape)}, "
            f"but the saved tensor has {tuple(shape)}"
        )


def _as_dtype(stored: Any, text: str) -> Any:
    """Bytes, with one more dimension than the tensor has, as the tensor."""
    if isinstance(stored, np.ndarray):
        return stored.view(dtype_named(text))[..., 0]
    from keelfs.tensors.torch.memory import torch_dtype

    return stored.view(torch_dtype(dtype_named(text))).squeeze(-1)


def _as_type(node: Node, value: Any) -> Any:
    match node["type"]:
        case "bytes":
            return value.tobytes()
        case "bytearray":
            return bytearray(value)
        case "parameter":
            return values.import_torch().nn.Parameter(value, "requires_grad" in node)
    return value.detach().requires_grad_() if "requires_grad" in node else value


def _fill(target: Any, value: Any) -> None:
    if isinstance(target, np.ndarray):
        np.copyto(target, value)
    elif is_sharded(target):
        from keelfs.tensors.checkpoints import sharded

        sharded.copy_part(target, value)
    else:
        target.detach().copy_(value)
