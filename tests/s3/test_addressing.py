"""Hosts, paths and regions. A `before-send` handler answers, so nothing is sent anywhere."""

import re
from urllib.parse import urlsplit

import pytest
from botocore.config import Config

import keelfs
from tests.support.fault_kinds import error_xml

KEY = "a b/+%#?&~é//../x"
OK = (200, {"ETag": '"v"', "Content-Length": "0"}, b"")


def signed_region(request):
    return re.search(r"/\d{8}/([^/]+)/s3/", str(request.headers["Authorization"]))[1]


@pytest.mark.parametrize(
    ("region", "bucket", "config"),
    [
        ("us-east-1", "bucket", ""),
        ("eu-west-1", "bucket", ""),
        ("us-east-1", "bucket", "s3 =\n  us_east_1_regional_endpoint = regional"),
        ("us-east-1", "bucket", "defaults_mode = standard"),
        ("eu-west-1", "bucket", "s3 =\n  use_accelerate_endpoint = false"),
        (
            "eu-west-1",
            "bucket",
            "endpoint_url = http://s.invalid\nignore_configured_endpoint_urls = true",
        ),
        ("mx-central-1", "bucket", ""),
        ("cn-north-1", "bucket", ""),
        ("us-gov-west-1", "bucket", ""),
        ("eusc-de-east-1", "bucket", ""),
        ("eu-west-1", "dotted.bucket", ""),
        ("eu-west-1", "Old_Style", ""),
        ("eu-west-1", "bucket", "s3 =\n  addressing_style = path"),
        ("eu-west-1", "bucket", "s3 =\n  use_accelerate_endpoint = true"),
        ("eu-west-1", "bucket", "use_dualstack_endpoint = true"),
        ("eu-west-1", "bucket", "s3 =\n  use_dualstack_endpoint = true"),
        (
            "us-east-1",
            "bucket",
            "use_dualstack_endpoint = true\ns3 =\n  use_accelerate_endpoint = true",
        ),
        ("us-east-2", "bucket", "use_fips_endpoint = true"),
        ("us-east-1", "bucket", "endpoint_url = https://store.invalid:9000/base"),
        (
            "auto",
            "bucket",
            "endpoint_url = https://store.invalid\ns3 =\n  addressing_style = virtual",
        ),
        (
            "us-east-1",
            "bucket",
            "endpoint_url = http://127.0.0.1:9\ns3 =\n  addressing_style = virtual",
        ),
        (
            "us-east-1",
            "bucket",
            "services = own\n[services own]\ns3 =\n  endpoint_url = https://s.invalid",
        ),
    ],
)
def test_same_url_and_region_as_boto3(stage, aws_files, region, bucket, config):
    keys = "aws_access_key_id = a\naws_secret_access_key = b"
    aws_files(config=f"[default]\n{keys}\nregion = {region}\n{config}\n")
    scene = stage()
    scene.session.client("s3").head_object(Bucket=bucket, Key=KEY)
    scene.client().stat(f"s3://{bucket}/{KEY}")
    theirs, ours = scene.requests
    assert ours.url == theirs.url
    # The disk cache names its entries by this.
    assert (
        scene.client().backend("s3://").store_id("") == scene.session.client("s3").meta.endpoint_url
    )
    assert ours.headers["Host"] == urlsplit(theirs.url).netloc
    assert signed_region(ours) == signed_region(theirs)


@pytest.mark.parametrize(
    "refusal",
    [
        (301, {"x-amz-bucket-region": "eu-west-1"}, error_xml("PermanentRedirect")),
        (302, {"x-amz-bucket-region": "eu-west-1"}, b""),
        (307, {}, error_xml("TemporaryRedirect")),
        (400, {}, error_xml("AuthorizationHeaderMalformed", Region="eu-west-1")),
        (400, {}, error_xml("IllegalLocationConstraintException")),
    ],
    ids=["301", "302", "307", "malformed", "opt-in"],
)
@pytest.mark.parametrize("first", ["stat", "write"])
def test_each_buckets_region_is_found_and_remembered(stage, refusal, first):
    def answer(request, operation):
        if "far" not in request.url or signed_region(request) == "eu-west-1":
            return OK
        if operation == "HeadBucket":
            return 403, {"x-amz-bucket-region": "eu-west-1"}, b""
        return refusal

    scene = stage()
    scene.answer, client = answer, scene.client(cache=False)
    client.stat("s3://far/a") if first == "stat" else client.write_bytes("s3://far/a", b"1")
    scene.requests.clear()
    client.stat("s3://near/a")
    client.stat("s3://far/a")
    assert [(request.url, signed_region(request)) for request in scene.requests] == [
        ("https://near.s3.amazonaws.com/a", "us-east-1"),
        ("https://far.s3.eu-west-1.amazonaws.com/a", "eu-west-1"),
    ]
    assert client.sign("s3://far/a").startswith("https://far.s3.")
    assert "eu-west-1" in client.sign("s3://far/a")


def test_a_region_in_a_reply_cannot_name_another_host(stage):
    scene = stage()
    scene.answer = lambda *_: (301, {"x-amz-bucket-region": "elsewhere.invalid/"}, b"")
    with pytest.raises(OSError, match="301"):
        scene.client().read_bytes("s3://bucket/a")
    assert len(scene.requests) == 1


@pytest.mark.parametrize(
    "bucket",
    ["data--use1-az4--x-s3", "point--use1-az4--xa-s3", "arn:aws:s3:us-east-1:1:accesspoint"],
)
def test_unsupported_kinds_of_bucket_are_refused_by_name(stage, bucket):
    scene = stage()
    with pytest.raises(keelfs.InvalidURLError, match=r"Directory buckets|Access point ARNs"):
        scene.client().exists(f"s3://{bucket}/a")
    assert not scene.requests


def test_google_is_sent_only_what_it_understands(stage):
    def answer(request, operation):
        size = {"ETag": '"v"', "Content-Length": str(6 << 30)}
        return 200, size, b"<CopyObjectResult><ETag>v</ETag></CopyObjectResult>"

    scene = stage()
    scene.answer = answer
    client = scene.client(endpoint_url="https://storage.googleapis.com")
    client.write_bytes("s3://bucket/a", b"1")
    client.copy("s3://bucket/a", "s3://bucket/b", overwrite=True)
    put, _, copy = scene.requests
    assert "Content-MD5" in put.headers and "x-amz-checksum-crc32" not in put.headers
    assert "accept-encoding" not in put.headers["Authorization"]
    assert copy.url == "https://storage.googleapis.com/bucket/b"
    with pytest.raises(OSError, match="cannot decide"):
        client.write_bytes("s3://bucket/a", b"1", overwrite=False)


@pytest.mark.parametrize("region", ["eu-west-1", "il-central-1", "cn-north-1"])
def test_a_signed_url_is_botocores_with_the_region_and_the_payer(stage, monkeypatch, region):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a token/+=")
    scene = stage()

    def pay(request, **event):  # botocore's own way needs a header, which a link cannot carry
        request.url += "?x-amz-request-payer=requester"

    scene.session.events.register("before-sign.s3.PutObject", pay)
    config = Config(signature_version="s3v4", s3={"addressing_style": "virtual"})
    theirs = scene.session.client("s3", region, config=config).generate_presigned_url(
        "put_object", {"Bucket": "bucket", "Key": KEY}, 60
    )
    stamp = re.search(r"X-Amz-Date=(\w+)", theirs)[1]
    monkeypatch.setattr("keelfs.filesystems.s3.signing._timestamp", lambda second: stamp)
    client = scene.client(region=region, requester_pays=True)
    ours = client.sign(f"s3://bucket/{KEY}", expires=60, method="PUT")
    assert sorted(re.split("[?&]", ours)) == sorted(re.split("[?&]", theirs))
    assert ours.startswith(f"https://bucket.s3.{region}.amazonaws.com")
