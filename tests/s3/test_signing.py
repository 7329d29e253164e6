"""keelfs's signer against botocore's."""

import datetime
from unittest import mock
from urllib.parse import quote, urlencode

import botocore.auth
import botocore.awsrequest
import botocore.credentials
from hypothesis import given, settings
from hypothesis import strategies as st

from keelfs.filesystems.object_store.requests import encode_query
from keelfs.filesystems.s3 import signing

printable = st.characters(min_codepoint=32, max_codepoint=126)
words = st.text("abcdefghijklmnopqrstuvwxyz0123456789-", min_size=1, max_size=12)
secrets = st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=40)
keys = st.text(st.one_of(st.sampled_from("/. +%#?&=~*"), st.characters(codec="utf-8")), max_size=30)


def botocore_signature(method, url, headers, credentials, region, now):
    request = botocore.awsrequest.AWSRequest(method, url, dict(headers))
    signer = botocore.auth.S3SigV4Auth(credentials, "s3", region)
    moment = datetime.datetime.fromtimestamp(int(now), datetime.UTC)
    request.context["timestamp"] = moment.strftime(botocore.auth.SIGV4_TIMESTAMP)
    with mock.patch.object(signer, "payload", return_value=headers["x-amz-content-sha256"]):
        signer._modify_request_before_signing(request)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    signer._inject_signature_to_request(request, signer.signature(text, request))
    return {name.lower(): value for name, value in request.headers.items()}


@settings(max_examples=150)
@given(
    method=st.sampled_from(["GET", "HEAD", "PUT", "POST", "DELETE"]),
    host=st.sampled_from(["bucket.s3.eu-west-1.amazonaws.com", "127.0.0.1:9000", "[::1]:9000"]),
    key=keys,
    query=st.dictionaries(
        st.sampled_from(["uploads", "uploadId", "partNumber", "prefix", "list-type", "delete"]),
        keys,
    ),
    extra=st.dictionaries(
        st.sampled_from(["range", "content-type", "if-match"]) | words.map("x-amz-meta-{}".format),
        st.text(printable, max_size=20),
    ),
    payload=st.sampled_from([signing.EMPTY_PAYLOAD, signing.UNSIGNED_PAYLOAD]),
    credentials=st.builds(botocore.credentials.Credentials, words, secrets, st.none() | secrets),
    region=words,
    now=st.floats(0, 4e9),
)
def test_same_output_as_botocore(
    method, host, key, query, extra, payload, credentials, region, now
):
    path = "/" + quote(key)
    headers = {**extra, "host": host, "x-amz-content-sha256": payload}
    url = f"https://{host}{path}?{urlencode(query, quote_via=quote)}"
    expected = botocore_signature(method, url, headers, credentials, region, now)
    signing.sign(method, path, encode_query(query), headers, credentials, region, now)
    assert headers == expected
