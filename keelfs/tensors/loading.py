"""`open` and `load`."""

import fnmatch
from collections.abc import Collection, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Self

from keelfs import urls
from keelfs.client import Client, default_client
from keelfs.errors import redact
from keelfs.filesystems import Progress
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.dtypes import Array, Shape
from keelfs.tensors.arrays.entries import Catalog, Entry
from keelfs.tensors.arrays.framework import Framework
from keelfs.tensors.models.finder import Finder


class LazyTensor:
    """A stored tensor. Indexing it, as in NumPy, fetches that part; `[...]` fetches it all.

    `nbytes` is what the elements take in the file, before any compression.
    """

    def __init__(self, entry: Entry, framework: Framework) -> None:
        self._entry = entry
        self._framework = framework
        self.shape: Shape = entry.shape
        self.ndim = len(entry.shape)
        self.nbytes = entry.nbytes

    @property
    def dtype(self) -> Any:
        """The dtype, as the chosen framework names it."""
        return self._framework.dtype_of(self._entry)

    def __getitem__(self, index: Any) -> Any:
        self._entry.check_readable()
        return self._framework.load_part(self._entry, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no len()")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._entry.read().astype(dtype or self._entry.dtype, copy=False)

    def __repr__(self) -> str:
        return f"<LazyTensor shape={self.shape} dtype={self._entry.dtype}>"


class TensorFile(Mapping[str, LazyTensor]):
    """An open tensor file or model: names mapped to lazy tensors, all of one version."""

    def __init__(self, catalog: Catalog, framework: Framework) -> None:
        self._catalog = catalog
        self._framework = framework

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file holds beside tensors."""
        return self._catalog.metadata()

    def load(
        self, names: str | Iterable[str] | None = None, *, progress: Progress | None = None
    ) -> dict[str, Any]:
        """Fetch whole tensors together. The arguments are those of `tensors.load`."""
        chosen = self._matching(names)
        entries = list(map(self._framework.adapt, self._catalog.locate(chosen)))
        for name, entry in zip(chosen, entries, strict=True):
            entry.check_readable()
            try:
                self._framework.dtype_of(entry)
            except TypeError as error:
                raise TypeError(f"{redact(self._catalog.file.url)}: {name!r}: {error}") from None
        meter = Meter(
            progress, sum(entry.nbytes for entry in entries) if progress is not None else 0
        )
        tensors = self._framework.load(entries, meter)
        meter.finish()
        return dict(zip(chosen, tensors, strict=True))

    def _matching(self, names: str | Iterable[str] | None) -> Collection[str]:
        if names is None:
            return self._catalog.names()
        chosen: dict[str, None] = {}
        for name in [names] if isinstance(names, str) else names:
            if name in self:
                chosen[name] = None
            elif found := fnmatch.filter(self, name):
                chosen.update(dict.fromkeys(found))
            else:
                raise self._missing(name)
        return chosen

    def _missing(self, name: str) -> KeyError:
        return KeyError(f"{redact(self._catalog.file.url)} has no tensor {name!r}")

    def __getitem__(self, name: str) -> LazyTensor:
        if name not in self:
            raise self._missing(name)
        return LazyTensor(self._framework.adapt(self._catalog.locate([name])[0]), self._framework)

    def __contains__(self, name: object) -> bool:
        return name in self._catalog

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalog.names())

    def __len__(self) -> int:
        return len(self._catalog.names())

    def items(self) -> ItemsView[str, LazyTensor]:
        """Names with their tensors. The headers that this needs are fetched together."""
        self._catalog.locate(self._catalog.names())
        return super().items()

    def values(self) -> ValuesView[LazyTensor]:
        """The tensors. The headers that this needs are fetched together."""
        self._catalog.locate(self._catalog.names())
        return super().values()

    def close(self) -> None:
        """Close the files. Arrays that were read stay valid."""
        self._catalog.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TensorFile {redact(self._catalog.file.url)!r}>"


def open(
    url: urls.URL,
    framework: str = "numpy",
    device: Any = None,
    *,
    format: str | None = None,
    variant: str | None = None,
    version_id: str | None = None,
    client: Client | None = None,
) -> TensorFile:
    """Open a tensor file, a model's directory or a checkpoint's prefix, reading only headers."""
    chosen = _framework_named(framework, device)
    finder = Finder(client or default_client(), format, variant)
    return TensorFile(finder.open(urls.to_url(url), version_id), chosen)


def load(
    url: urls.URL,
    *,
    names: str | Iterable[str] | None = None,
    framework: str = "numpy",
    device: Any = None,
    format: str | None = None,
    variant: str | None = None,
    version_id: str | None = None,
    progress: Progress | None = None,
    client: Client | None = None,
) -> dict[str, Any]:
    """Load tensors as a dict of arrays that own their memory.

    `names` is a name, a glob or a list of them; one that matches nothing raises `KeyError`.
    `framework` is "numpy" or "torch". With a torch `device`, tensors move there as they arrive.
    `format` overrides what the name and the content say. `variant`, such as "fp16", chooses among
    the models of a directory. `version_id` names an old version of a single file, or a commit on
    the Hub. `progress(done, total)` counts bytes.
    """
    chosen = _framework_named(framework, device)
    finder = Finder(client or default_client(), format, variant, names is None)
    with TensorFile(finder.open(urls.to_url(url), version_id), chosen) as file:
        return file.load(names, progress=progress)


def _framework_named(name: str, device: Any) -> Framework:
    if name == "numpy":
        if device is not None and str(device) != "cpu":
            raise ValueError(f"NumPy arrays cannot be on {device!r}; pass framework='torch'")
        return Framework()
    if name != "torch":
        raise ValueError(f"framework must be 'numpy' or 'torch', not {name!r}")
    from keelfs.tensors.torch.framework import TorchFramework

    return TorchFramework(device)
