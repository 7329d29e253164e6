"""Puts a state together again from its tree."""

import collections
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from keelfs.tensors.checkpoints import values
from keelfs.tensors.checkpoints.encoding import FACTORIES, MAPPINGS, SEQUENCES
from keelfs.tensors.checkpoints.values import Node, Path
from keelfs.tensors.torch import is_tensor

_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in MAPPINGS}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in SEQUENCES}
_FACTORIES = {kind.__name__: kind for kind in FACTORIES}
_INDEXED = (list, tuple, collections.deque)


class Decoder(NamedTuple):
    """Builds one rank's state. `fetch(node, target, path)` gives the value of a stored tensor.

    A target is what the caller's own state has in the same place.
    """

    fetch: Callable[[Node, Any, Path], Any]
    rank: int
    ranks: int
    saved_ranks: int

    def decode(self, node: Node, target: Any = None, path: Path = ()) -> Any:
        if isinstance(node, list):
            targets = dict(enumerate(target)) if isinstance(target, _INDEXED) else {}
            return [self.decode(item, targets.get(at), (*path, at)) for at, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        kind = node["type"]
        if "name" in node:
            return self.fetch(node, target, path)
        if kind == "ranks":
            own = [item for group, item in node["items"] if self.rank % self.saved_ranks in group]
            return self.decode(own[0] if own else node["items"][0][1], target, path)
        if kind in _MAPPINGS:
            return self._mapping(node, target if isinstance(target, Mapping) else {}, path)
        if "items" not in node:
            return values.decode(node)
        if kind == "namedtuple":
            items = self.decode(list(node["items"]), target, path)
            # Not through the class's own `__new__`, which may be any code.
            return tuple.__new__(_named_tuple_class(node, target), items)
        build = values.import_torch().Size if kind == "Size" else _SEQUENCES[kind]
        limit = [node["maxlen"]] if "maxlen" in node else []
        return build(self.decode(list(node["items"]), target, path), *limit)

    def _mapping(self, node: Node, target: Mapping[Any, Any], path: Path) -> Any:
        mapping = _MAPPINGS[node["type"]]()
        if "factory" in node:
            mapping.default_factory = _FACTORIES[node["factory"]]
        if "metadata" in node:
            mapping._metadata = self.decode(node["metadata"])
        for key_node, item in node["items"]:
            key = self.decode(key_node)
            if key in target or self._is_ours(item, choosing=bool(target)):
                mapping[key] = self.decode(item, target.get(key), (*path, key))
        return mapping

    def _is_ours(self, node: Node, *, choosing: bool) -> bool:
        """Whether to load an entry that the caller did not name, and that some ranks may lack."""
        if not isinstance(node, dict) or node["type"] != "ranks":
            return True
        holders = {rank for group, _ in node["items"] for rank in group}
        if self.ranks == self.saved_ranks:
            return self.rank in holders
        return len(holders) == self.saved_ranks or not choosing


def _named_tuple_class(node: Node, target: Any) -> Any:
    """The saved class if the program has it, or else one like it. Nothing is imported."""
    names, fields = node["class"].split("."), tuple(node["fields"])
    if len(fields) != len(node["items"]):
        raise ValueError("a named tuple does not have one item for each field")
    found: Any = sys.modules.get(node["module"])
    for name in names:
        found = getattr(found, "__dict__", {}).get(name)
    for kind in found, type(target):
        is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
        if is_tuple and (kind.__name__, getattr(kind, "_fields", None)) == (names[-1], fields):
            return kind
    return _stand_in(names[-1], fields)


@functools.cache
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def tensors_in(state: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The arrays and tensors of a state that is to be filled, with their paths."""
    if isinstance(state, np.ndarray) or is_tensor(state):
        yield path, state
    elif isinstance(state, (Mapping, *_INDEXED)):
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from tensors_in(item, (*path, key))
    elif hasattr(state, "load_state_dict"):
        place, kind = values.spelled(path), type(state).__name__
        raise TypeError(f"{place} is a {kind}, which cannot be filled; pass its state_dict()")


def pour(state: Any, target: Any, filled: set[int]) -> Any:
    """Move `state` into the dicts and lists of `target`, which the caller may hold elsewhere."""
    if id(target) in filled:
        return state
    if isinstance(state, dict) and isinstance(target, MutableMapping):
        filled.add(id(target))
        items = [(key, pour(item, target.get(key), filled)) for key, item in state.items()]
        target.clear()
        for key, item in items:
            target[key] = item
        if hasattr(state, "_metadata") and isinstance(target, collections.OrderedDict):
            vars(target).update(vars(state))
        return target
    is_sequence = type(state) in (list, tuple) or values.is_named_tuple(state)
    if is_sequence and isinstance(target, type(state)):
        targets = dict(enumerate(target))
        items = [pour(item, targets.get(at), filled) for at, item in enumerate(state)]
        if not isinstance(target, list):
            return tuple.__new__(type(state), items)
        filled.add(id(target))
        target[:] = items
        return target
    return state
