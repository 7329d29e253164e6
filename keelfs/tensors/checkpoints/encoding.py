"""Takes a state apart into a tree of JSON and named tensors."""

import collections
import functools
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from keelfs.tensors.arrays.dtypes import DType
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.checkpoints import values
from keelfs.tensors.checkpoints.values import Node, Path
from keelfs.tensors.formats.safetensors import Member
from keelfs.tensors.torch import is_tensor, outgoing

MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
SEQUENCES = (tuple, set, frozenset, collections.deque)
FACTORIES = (dict, list, set, int, float)

_MAX_DEPTH = 64
_MAX_INLINE_BYTES = 1024


def is_sharded(value: Any) -> bool:
    """Whether this is a tensor that is spread over ranks."""
    return type(value).__name__ in ("DTensor", "ShardedTensor") and is_tensor(value)


def identity(value: Any) -> Hashable:
    """Equal for arrays or tensors that are the same elements in memory, while both are alive."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data or id(value), value.dtype, value.shape, value.strides
    if is_sharded(value):
        if not hasattr(value, "to_local"):
            return id(value)
        return identity(value.to_local()), value.shape, value.placements
    storage = value.untyped_storage()
    place = value.device, storage.data_ptr() or id(storage), value.storage_offset()
    return place, value.dtype, value.shape, value.stride(), value.is_conj(), value.is_neg()


@functools.cache
def _is_stored_as_it_is(dtype: DType) -> bool:
    """Whether safetensors holds the elements of this dtype as memory does."""
    sample = np.zeros(8, dtype)
    try:
        member = Member(Outgoing("", sample))
    except TypeError:
        return False
    return dtype.isnative and (member.shape, member.nbytes) == (sample.shape, sample.nbytes)


class Encoded:
    """One rank's state. Its tensors are the caller's own, not copies."""

    def __init__(self, state: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self.sharded: dict[str, Any] = {}
        self.references: list[Node] = []  # the nodes that name one of `tensors`
        self._names: dict[Hashable, str] = {}
        self.tree = self._node(state, ())

    def _node(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if len(path) > _MAX_DEPTH:
            raise ValueError(
                f"{values.spelled(path[:8])}... cannot be stored: it contains itself, or is "
                f"nested more than {_MAX_DEPTH} deep"
            )
        if kind is list:
            return [self._node(item, (*path, at)) for at, item in enumerate(value)]
        if kind in MAPPINGS:
            return self._mapping(value, path)
        if kind in SEQUENCES or (kind.__name__, kind.__module__) == ("Size", "torch"):
            item_node = self._key if kind in (set, frozenset) else self._node
            items = [item_node(item, (*path, at)) for at, item in enumerate(value)]
            limit = {"maxlen": value.maxlen} if kind is collections.deque else {}
            return {"type": kind.__name__, "items": items, **limit}
        if values.is_named_tuple(value):
            origin = {"module": kind.__module__, "class": kind.__qualname__, "fields": kind._fields}
            return {"type": "namedtuple", **origin, "items": self._node(list(value), path)}
        try:
            return self._leaf(value, path)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{values.spelled(path)} cannot be stored: {error}") from None

    def _mapping(self, value: Any, path: Path) -> Node:
        items = [
            [self._key(key, (*path, key)), self._node(item, (*path, key))]
            for key, item in value.items()
        ]
        node: Node = {"type": type(value).__name__, "items": items}
        if factory := getattr(value, "default_factory", None):
            if factory not in FACTORIES:
                place = values.spelled(path)
                raise TypeError(f"{place} cannot be stored: its default_factory is {factory!r}")
            node["factory"] = factory.__name__
        if hasattr(value, "_metadata"):  # torch keeps the version of each module here
            node["metadata"] = self._node(value._metadata, (*path, "_metadata"))
        return node

    def _key(self, key: Any, path: Path) -> Node:
        if is_tensor(key):
            place = values.spelled(path[:-1])
            raise TypeError(f"{place} cannot be stored: it has a tensor as a key")
        return values.encode(key) if type(key) in (str, bytes) else self._node(key, path)

    def _leaf(self, value: Any, path: Path) -> Node:
        if type(value) in (np.ndarray, np.memmap):
            return self._reference({"type": "array"}, value, path)
        if type(value) in (bytes, bytearray) and len(value) > _MAX_INLINE_BYTES:
            array = np.frombuffer(value, np.uint8)
            return self._reference({"type": type(value).__name__}, array, path)
        if not is_tensor(value):
            return values.encode(value)
        torch = sys.modules["torch"]
        is_parameter = type(value) is not torch.Tensor and isinstance(value, torch.nn.Parameter)
        node: Node = {"type": "parameter" if is_parameter else "tensor"}
        if value.requires_grad:
            node["requires_grad"] = True
        if is_sharded(value):
            from keelfs.tensors.checkpoints.sharded import layout_of

            node["sharded"] = layout_of(value)
            return node | {"name": self._add(self.sharded, value, value, path)}
        detached = value.detach() if value.requires_grad else value
        return self._reference(node, detached, path)

    def _reference(self, node: Node, value: Any, path: Path) -> Node:
        stored, dtype = value, outgoing(str(path[-1]) if path else "state", value).dtype
        if not _is_stored_as_it_is(dtype):
            node["dtype"], stored = values.dtype_text(dtype), _as_bytes(value)
        node["name"] = self._add(self.tensors, value, stored, path)
        self.references.append(node)
        return node

    def _add(self, table: dict[str, Any], value: Any, stored: Any, path: Path) -> str:
        """Name a tensor after its path, unless one that it is tied to has a name already."""
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode() or "state"
        while name in table or name == "__metadata__":
            name += "~"
        name = self._names.setdefault(identity(value), name)
        table.setdefault(name, stored)
        return name


def _as_bytes(value: Any) -> Any:
    """An array or a tensor with the bytes of each element as one more dimension."""
    if isinstance(value, np.ndarray):
        return np.ascontiguousarray(value[..., None]).view(np.uint8)
    return value.resolve_conj().resolve_neg().unsqueeze(-1).view(sys.modules["torch"].uint8)


def merged(nodes: dict[int, Node], ranks: int) -> Node:
    """One tree for the trees of all ranks, with a node of the type "ranks" where they differ."""
    # By their text, since `1 == 1.0 == True`.
    groups: dict[str, list[int]] = {}
    for rank, node in nodes.items():
        groups.setdefault(repr(node), []).append(rank)
    first = next(iter(nodes.values()))
    if len(nodes) == ranks:
        if len(groups) == 1:
            return first
        if len({_shell(node) for node in nodes.values()}) == 1 and _shell(first):
            by_key: dict[str, tuple[Node, dict[int, Node]]] = {}
            for rank, node in nodes.items():
                for key, item in node["items"]:
                    by_key.setdefault(repr(key), (key, {}))[1][rank] = item
            return first | {"items": [[key, merged(each, ranks)] for key, each in by_key.values()]}
    return {"type": "ranks", "items": [[group, nodes[group[0]]] for group in groups.values()]}


def _shell(node: Node) -> tuple[str, str | None] | None:
    """What kind of mapping a node is, if it is one."""
    if isinstance(node, dict) and any(node["type"] == kind.__name__ for kind in MAPPINGS):
        return node["type"], node.get("factory")
    return None
