"""The files of the steps: which are whole, how one is published, and what may be deleted.

A save writes its description into a new directory first, and its data beside that. Renaming the
description publishes the step. Whoever removes a directory first removes the description in it,
and then looks whether it was published meanwhile. So no published step loses its data.
"""

import collections
import contextlib
import json
import os
import re
import warnings
from typing import Any, NamedTuple

from keelfs import urls
from keelfs.client import Client, forget_listings
from keelfs.errors import FileChangedError, FormatError, file_changed, is_absence, shown
from keelfs.tasks import for_each
from keelfs.tensors.files import File
from keelfs.tensors.formats.json_limits import check_json, parse_json
from keelfs.tensors.models.publishing import names_in

FORMAT = "keelfs.checkpoint"
VERSION = 1
MAX_DESCRIPTION_BYTES = 2**28

_PENDING = "pending.json"
_ENTRY = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})\.(keelfs\.json|[0-9a-f]{16})")
_is_data = re.compile(
    r"rank-[0-9]+\.safetensors|__[0-9]+_[0-9a-f]{16}\.distcp|\.metadata"
).fullmatch
_PARALLEL_REMOVALS = 8
# Makes `clean` take every unfinished write, even where the server's clock is ahead.
_ANY_AGE = -86400


class Save(NamedTuple):
    """One attempt to save a step."""

    step: int
    id: str


class Description(NamedTuple):
    """What a step's JSON file says."""

    save: Save
    ranks: int
    tree: Any


class Folder:
    """The directory that holds the steps of one run."""

    def __init__(self, client: Client, url: str) -> None:
        self.client = client
        self.url = url

    def description_url(self, step: int) -> str:
        return urls.join(self.url, f"step-{step:08d}.keelfs.json")

    def data_url(self, save: Save, *names: str) -> str:
        return urls.join(self.url, f"step-{save.step:08d}.{save.id}", *names)

    def tensors_url(self, save: Save, rank: int) -> str:
        return self.data_url(save, f"rank-{rank:d}.safetensors")

    def _list(self) -> tuple[set[int], list[Save]]:
        """The steps that have a description, and the saves that have a directory."""
        forget_listings(self.client, self.url)
        found = list(filter(None, map(_ENTRY.fullmatch, names_in(self.client, self.url))))
        steps = {int(match[1]) for match in found if match[2] == "keelfs.json"}
        return steps, [Save(int(match[1]), match[2]) for match in found if "." not in match[2]]

    def steps(self) -> list[int]:
        described, saves = self._list()
        return sorted(described & {save.step for save in saves})

    def describe(self, step: int) -> Description:
        with File(self.client, self.description_url(step)) as file:
            text = file.read_all(MAX_DESCRIPTION_BYTES)
        match parse_json(file, "description", text, json.detect_encoding(text)):
            case {"format": str(name), "version": version} if (name, version) != (FORMAT, VERSION):
                raise file.error(
                    f"its format is {shown(name)}, version {shown(version)}; "
                    f"this release of keelfs reads version {VERSION}"
                )
            case {"id": str(save_id), "ranks": int(ranks), "state": tree}:
                if ranks > 0 and re.fullmatch("[0-9a-f]{16}", save_id):
                    return Description(Save(step, save_id), ranks, tree)
        raise file.error("it is not the description of a checkpoint")

    def _is_published(self, save: Save) -> bool:
        try:
            return self.describe(save.step).save == save
        except FormatError:  # it may be a later release's, or one that its owner can mend
            return True
        except OSError as error:
            if is_absence(error):
                return False
            raise

    def begin(self, step: int, ranks: int, tree: Any) -> Save:
        """Clear what failed saves left, and make a directory for a new one."""
        save = Save(step, os.urandom(8).hex())
        head = {"format": FORMAT, "version": VERSION, "id": save.id, "ranks": ranks}
        text = json.dumps(head | {"state": tree}, separators=(",", ":")).encode()
        try:
            check_json(text)
            if len(text) > MAX_DESCRIPTION_BYTES:
                raise ValueError(f"past the limit of {MAX_DESCRIPTION_BYTES:,} bytes")
        except ValueError as error:
            raise ValueError(f"The state's plain values are {error}; use arrays") from None
        with contextlib.suppress(OSError):  # `publish` tries again, and warns
            self._tidy()
        self.client.write_bytes(self.data_url(save, _PENDING), text, durable=True)
        return save

    def publish(self, save: Save, keep: int | None) -> None:
        """Make the step visible and durable, and then delete those that are no longer kept."""
        pending, url = self.data_url(save, _PENDING), self.description_url(save.step)
        try:
            self.client.rename(pending, url, overwrite=True, durable=True)
        except PermissionError:
            # Where renaming is copying and deleting is forbidden, the copy is enough.
            if not self.client.exists(url) or self.describe(save.step).save != save:
                raise
        except OSError as error:
            if not (is_absence(error) or isinstance(error, FileChangedError)):
                raise
            with contextlib.suppress(OSError, FormatError):
                if self.describe(save.step).save == save:
                    self.client.remove_many([url])
            self.abandon(save)
            reason = "Another process has saved here meanwhile, and this save is lost"
            raise file_changed(self.url, reason) from error
        try:
            self._tidy(keep, save.step)
        except OSError as error:
            message = f"Step {save.step} is saved, but files of earlier saves remain: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def abandon(self, save: Save) -> None:
        """Remove what a failed save wrote, if that is possible now."""
        with contextlib.suppress(OSError):
            self._remove(save)

    def _tidy(self, keep: int | None = None, newest: int = 0) -> None:
        """Delete the steps beyond `keep`, and every directory that no description names."""
        described, saves = self._list()
        counts = collections.Counter(save.step for save in saves)
        surplus = sorted(described & counts.keys())[: -keep if keep else 0]
        # After a rollback there are steps above the newest. Nothing has replaced those yet.
        expired = [step for step in surplus if step < newest]
        self.client.remove_many(map(self.description_url, expired))
        described.difference_update(expired)
        unused = [
            save
            for save in saves
            if save.step not in described
            or (counts[save.step] > 1 and not self._is_published(save))
        ]
        for_each(self._remove, unused, _PARALLEL_REMOVALS)

    def _remove(self, save: Save) -> None:
        directory = self.data_url(save)
        if self.client.backend(directory).is_link(directory):  # the files may be another run's
            return
        # First, since on S3 an empty directory is not listed and its uploads would be forgotten.
        with contextlib.suppress(OSError):
            self.client.clean(directory, older_than=_ANY_AGE)
        self.client.remove_many([self.data_url(save, _PENDING)])
        if self._is_published(save):
            return
        names = names_in(self.client, directory)
        if _PENDING in names:  # its save has only just begun
            return
        if all(map(_is_data, names)):
            with contextlib.suppress(FileNotFoundError):
                self.client.rmtree(directory)  # some S3 servers go on listing an empty one
        else:
            self.client.remove_many(self.data_url(save, name) for name in filter(_is_data, names))
