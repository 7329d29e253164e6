"""Deleting many keys, in batches."""

import itertools
from collections.abc import Iterable, Iterator

from keelfs import http, tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import DELETES_AT_ONCE, Objects, Refusal

_NAMED_FAILURES = 5


def delete_many(objects: Objects, addresses: Iterable[Address]) -> None:
    def batches() -> Iterator[list[Address]]:
        for _, group in itertools.groupby(addresses, lambda address: address.bucket):
            while batch := list(itertools.islice(group, objects.delete_batch_size)):
                yield batch

    tasks.for_each(lambda batch: _delete(objects, batch), batches(), DELETES_AT_ONCE)


def _delete(objects: Objects, batch: list[Address]) -> None:
    """Delete a batch, and again those of its keys that the server has put off."""
    if len(batch) == 1:
        return objects.delete(batch[0])
    retry = http.Retry(objects.requester.session, "DeleteObjects", batch[0].url)
    by_code = objects.requester.reply_type.trouble_by_code
    while refused := objects.delete_batch(batch):
        troubles = {
            key: by_code.get(why.code) or http.trouble_of(None, why.status)
            for key, why in refused.items()
        }
        final = {key: why for key, why in refused.items() if troubles[key] is None}
        error = _error(objects, batch, final or refused)
        trouble = None if final else next(iter(troubles.values()))
        if len(refused) < len(batch):
            retry.progressed()
        if not tasks.run(retry.again(trouble, None, str(error.strerror))):
            raise error
        batch = [address for address in batch if address.key in refused] or batch


def _error(objects: Objects, batch: list[Address], refused: dict[str, Refusal]) -> OSError:
    first = next((address for address in batch if address.key in refused), batch[0])
    status, code, message, blame = next(iter(refused.values()))
    named = ", ".join(map(repr, itertools.islice(refused, _NAMED_FAILURES)))
    if len(refused) > _NAMED_FAILURES:
        named += f" and {len(refused) - _NAMED_FAILURES} more"
    number = objects.requester.reply_type.errno_of(status, code)
    return blame(os_error(number, first.url, f"Could not delete {named}: {code}: {message}"))
