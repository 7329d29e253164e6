"""Passing on who may use a file: its owner, mode, ACL and extended attributes."""

import contextlib
import errno
import os
import struct
from stat import S_IMODE, S_ISGID, S_ISUID

_POSIX_ACL = "system.posix_acl_access"
_ACLS = (_POSIX_ACL, "system.nfs4_acl")
# These vouch for the old bytes, and the kernel drops or renews them on any write.
_CONTENT_ATTRIBUTES = ("security.capability", "security.ima", "security.evm")

# Linux stores an ACL as a version number, then entries of a tag, permission bits and an id.
_ACL_START = 4
_ACL_ENTRY = struct.Struct("<HHI")
_OWNER, _GROUP, _OTHERS = 0x01, 0x04, 0x20


def _attribute_names(file: str | int) -> list[str]:
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno in (errno.ENOTSUP, errno.ENOSYS):
            return []
        raise


def _granted_to_all(mode: int, acl: bytes) -> int:
    """The permission bits that everyone but the owner has, whichever entry applies to them."""
    bits = mode >> 3 & mode & 0o7
    for tag, granted, _ in _ACL_ENTRY.iter_unpack(acl[_ACL_START:]):
        bits &= 0o7 if tag == _OWNER else granted
    return bits


def _narrowed(acl: bytes, bits: int) -> bytes:
    """The ACL with only `bits` left to those whom it does not name."""
    return acl[:_ACL_START] + b"".join(
        _ACL_ENTRY.pack(tag, bits if tag in (_GROUP, _OTHERS) else granted, who)
        for tag, granted, who in _ACL_ENTRY.iter_unpack(acl[_ACL_START:])
    )


def mode_of_copy(descriptor: int, status: os.stat_result) -> int:
    """The mode for a new copy, which has no ACL. With one, the group's bits are only a ceiling."""
    mode = status.st_mode & 0o777
    if mode & 0o077 and _POSIX_ACL in _attribute_names(descriptor):
        return mode & 0o700 | _granted_to_all(mode, os.getxattr(descriptor, _POSIX_ACL)) * 0o011
    return mode


def inherit(descriptor: int, path: str, old: os.stat_result) -> None:
    """Make a private file like the one at `path`, at no moment more open than that is."""
    for owner in (old.st_uid, -1):  # a member may keep the group; only root, the owner
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    new, mode = os.fstat(descriptor), S_IMODE(old.st_mode)
    acls = _copy_attributes(descriptor, path)
    if new.st_uid != old.st_uid:
        mode &= ~S_ISUID
    if new.st_gid != old.st_gid:  # people move between "group" and "others", both ways
        acl = acls.get(_POSIX_ACL, b"")
        bits = _granted_to_all(mode, acl)
        mode = mode & ~(S_ISGID | 0o077) | (mode & 0o070 if acl else bits << 3) | bits
        acls = {_POSIX_ACL: _narrowed(acl, bits)} if acl else {}
    if _POSIX_ACL not in acls and _POSIX_ACL in _attribute_names(descriptor):
        os.removexattr(descriptor, _POSIX_ACL)  # it came from the directory's default
    for name, value in acls.items():
        try:
            os.setxattr(descriptor, name, value)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            if name == _POSIX_ACL:  # the file is moving to a mount that has none
                mode = mode & ~0o077 | _granted_to_all(mode, value) * 0o011
    if not acls or S_IMODE(os.fstat(descriptor).st_mode) != mode:  # it would rewrite NFS's ACL
        with contextlib.suppress(OSError):  # some mounts have no modes
            os.fchmod(descriptor, mode)


def _copy_attributes(descriptor: int, path: str) -> dict[str, bytes]:
    """Copy the attributes that this user may, and return the ACLs, which must come last."""
    acls = {}
    for name in _attribute_names(path):
        try:
            if name in _ACLS:
                acls[name] = os.getxattr(path, name)
            elif name not in _CONTENT_ATTRIBUTES:
                os.setxattr(descriptor, name, os.getxattr(path, name))
        except OSError as error:
            absent = error.errno in (errno.ENODATA, errno.ENOTSUP)
            if (name in _ACLS and not absent) or error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
    return acls
