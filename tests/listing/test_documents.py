"""However a server writes its XML, a listing says the same."""

from types import SimpleNamespace

import boto3
import pytest

import keelfs

TIME = "<LastModified>2001-09-09T01:46:40.000Z</LastModified>"
FIELDS = f"{TIME}<ETag>&quot;e-1&quot;</ETag><Size>7</Size>"
GHOST = f"<Contents><Key>ghost</Key>{FIELDS}</Contents>"


def listed(item, start="", encoding="utf-8", end="</ListBucketResult>"):
    plain = f"<Contents><Key>0</Key>{FIELDS}</Contents>"
    body = f"{start}<ListBucketResult>{plain}{item}{end}".encode(encoding)
    session = boto3.Session()
    reply = SimpleNamespace(status_code=200, headers={}, content=body)
    session.events.register("before-send.s3", lambda **_: reply)
    return list(keelfs.Client(session=session, max_attempts=1).find("s3://bucket"))


def described(key):
    return [keelfs.FileInfo(f"s3://bucket/{name}", 7, 10**18, False, "e-1") for name in ("0", key)]


@pytest.mark.parametrize(
    ("item", "key"),
    [
        (f"<Contents>\n  <Key>a b</Key>\n  {FIELDS}\n</Contents>", "a b"),
        (f'<Contents><Key>a</Key><Size>7</Size><ETag>"e-1"</ETag>{TIME}</Contents>', "a"),
        (f"<Contents>{FIELDS}<Key>a</Key></Contents>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}<Owner><ID>1</ID><Size>9</Size></Owner></Contents>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}<More><Size>9</Size></More><Other/></Contents>", "a"),
        (f"<Contents><Key>a</Key>{TIME}<ETag>W/e-1</ETag><Size> 7 </Size></Contents>", "a"),
        (f'<Contents xmlns="" id="1"><Key >a</Key >{FIELDS}</Contents >', "a"),
        (f"<Contents><Key>a&amp;&#13;</Key>{FIELDS}</Contents>", "a&\r"),
        (f"<Contents><Key>é</Key>{FIELDS}</Contents>", "é"),
        (f'<Contents><Key>a xmlns="b"</Key>{FIELDS}</Contents>', 'a xmlns="b"'),
        (f"<Contents><Key>a</Key>{FIELDS}</Contents><!--{GHOST}-->", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}</Contents><?note {GHOST}?>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}</Contents><More>{GHOST}</More>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}<Size>9</Size></Contents>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}<ETag>e-2</ETag></Contents>", "a"),
        (f"<Contents><Key>a</Key>{FIELDS}{TIME.replace('2001', '2002')}</Contents>", "a"),
        (f"<Contents><Key><![CDATA[{GHOST}]]></Key>{FIELDS}</Contents>", GHOST),
    ],
)
def test_ways_to_write_an_object(item, key):
    assert listed(item) == described(key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_encodings(encoding):
    start = f'<?xml version="1.0" encoding="{encoding}"?>'
    item = f"<Contents><Key>é</Key>{FIELDS}</Contents>"
    assert listed(item, start, encoding) == described("é")


def test_a_document_that_ends_after_an_object_is_an_error():
    with pytest.raises(OSError, match="not XML"):
        listed("", end="")
