"""The suite can fail: each of these backends has one typical flaw, and a check finds it."""

import contextlib
import errno
import fnmatch
from urllib.parse import unquote

import pytest

from keelfs.errors import os_error
from keelfs.testing import BehaviourSuite
from keelfs.testing.trial import Trial
from tests.behaviour import toys


class IgnoresTheVersion(toys.Writable):
    def read_into(self, url, offset, buffer, version):
        return super().read_into(url, offset, buffer, None)


class IgnoresTheOffset(toys.Writable):
    def read_into(self, url, offset, buffer, version):
        return super().read_into(url, 0, buffer, version)


class UsesTheSizeAsVersion(toys.Writable):
    def file(self, url):
        return (info := super().file(url)) and info._replace(version=str(info.size))


class DecodesNames(toys.Writable):
    def path(self, url):
        return unquote(super().path(url))


class TakesNamesAsPatterns(toys.Writable):
    def rmtree(self, url):
        for key in fnmatch.filter(toys.FILES, self.path(url) + "/*"):
            del toys.FILES[key]


class DeletesByBarePrefix(toys.Writable):
    def rmtree(self, url):
        for key in [key for key in toys.FILES if key.startswith(self.path(url))]:
            del toys.FILES[key]


class ListsMissingAsEmpty(toys.Writable):
    def scandir(self, url):
        return super().scandir(url) if self.keys_below(url) else []


class ListsWithoutSizes(toys.Writable):
    def scandir(self, url):
        return [info._replace(size=0) for info in super().scandir(url)]


class NamesTheKeyInErrors(toys.Writable):
    def stat(self, url):
        with contextlib.suppress(FileNotFoundError):
            return super().stat(url)
        raise os_error(errno.ENOENT, self.path(url))


class RenamesOverAnything(toys.Writable):
    def rename(self, source, url, options):
        toys.FILES[self.path(url)] = toys.FILES.pop(self.path(source))
        return True


class PublishesEarly(toys.Writable):
    class writer(toys.ToyWriter):
        def write(self, data):
            super().write(data)
            self.publish()


class PublishesOnAbort(toys.Writable):
    class writer(toys.ToyWriter):
        abort = toys.ToyWriter.publish


class ChecksOnlyWhenOpening(toys.Writable):
    class writer(toys.ToyWriter):
        def commit(self):
            self.publish()
            return self.backend.file(self.url)


class KeepsTheCallersBuffer(toys.Writable):
    class writer(toys.ToyWriter):
        def write(self, data):
            self.data = [*self.data, data]

        def publish(self):
            toys.store(self.backend.path(self.url), b"".join(self.data))


class DeclaresTooMuch(toys.Writable):
    capabilities = toys.Writable.capabilities._replace(directories=True)


FLAWS = [
    (IgnoresTheVersion, "a_handle_never_mixes_versions"),
    (IgnoresTheOffset, "bounds_work_as_in_a_slice"),
    (UsesTheSizeAsVersion, "a_new_read_sees_the_newest_content"),
    (DecodesNames, "awkward_names_are_read_literally"),
    (TakesNamesAsPatterns, "a_name_that_looks_like_a_pattern_deletes_only_itself"),
    (DeletesByBarePrefix, "rmtree_deletes_a_directory_and_not_its_neighbours"),
    (ListsMissingAsEmpty, "only_a_directory_can_be_listed"),
    (ListsWithoutSizes, "every_listing_agrees_with_stat"),
    (NamesTheKeyInErrors, "a_missing_file_is_an_error_that_names_it"),
    (RenamesOverAnything, "rename_overwrites_only_when_told"),
    (PublishesEarly, "nobody_sees_a_file_before_it_is_closed"),
    (PublishesOnAbort, "an_exception_inside_with_leaves_the_old_file"),
    (ChecksOnlyWhenOpening, "an_exclusive_write_is_decided_when_it_closes"),
    (ChecksOnlyWhenOpening, "if_version_is_decided_when_the_writer_closes"),
    (KeepsTheCallersBuffer, "a_buffer_may_be_reused_once_it_is_written"),
    (DeclaresTooMuch, "an_empty_directory_is_one_to_every_call"),
]


@pytest.mark.parametrize(("backend", "check"), FLAWS)
def test_the_suite_finds_the_flaw(serve_toy, backend, check):
    suite = type("Suite", (BehaviourSuite,), {"capabilities": backend.capabilities})()
    trial = Trial(serve_toy(backend), cache=True)
    with pytest.raises((AssertionError, pytest.fail.Exception, FileNotFoundError)):
        getattr(suite, f"test_{check}")(trial)
