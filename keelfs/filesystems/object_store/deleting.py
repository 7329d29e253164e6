"""Deleting many keys, in batches."""

import itertools
from collections.abc import Iterable, Iterator

from keelfs import http, tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import DELETES_AT_ONCE, Objects

_NAMED_FAILURES = 5


def delete_many(objects: Objects, addresses: Iterable[Address]) -> None:
    def batches() -> Iterator[list[Address]]:
        for _, group in itertools.groupby(addresses, lambda address: address.bucket):
            while batch := list(itertools.islice(group, objects.delete_batch_size)):
                yield batch

    tasks.for_each(lambda batch: _delete(objects, batch), batches(), DELETES_AT_ONCE)


def _delete(objects: Objects, batch: list[Address]) -> None:
    """Delete a batch, and again those of its keys that the server has put off."""
    retry = http.Retry(objects.requester.session, "DeleteObjects", batch[0].url)
    while len(batch) > 1 and (outcome := objects.delete_batch(batch)):
        reply, refused = outcome
        if not refused:
            return
        troubles = {
            key: reply.trouble_by_code.get(code) or http.trouble_of(None, status)
            for key, (status, code, _) in refused.items()
        }
        keys = [key for key in refused if troubles[key] is None] or list(refused)
        named = ", ".join(map(repr, keys[:_NAMED_FAILURES]))
        if len(keys) > _NAMED_FAILURES:
            named += f" and {len(keys) - _NAMED_FAILURES} more"
        status, code, message = refused[keys[0]]
        reason = f"Could not delete {named}: {code}: {message}"
        if len(refused) < len(batch):
            retry.progressed()
        if not tasks.run(retry.again(troubles[keys[0]], None, reason)):
            url = next((each for each in batch if each.key in keys), batch[0]).url
            raise reply.transfer.blame(os_error(reply.errno_of(status, code), url, reason))
        batch = [address for address in batch if address.key in refused] or batch
    objects.delete_each(batch)
