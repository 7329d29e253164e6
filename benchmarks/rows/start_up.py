"""What a short script pays before it does anything."""

import subprocess
import sys
from functools import partial

from benchmarks.bucket import split
from benchmarks.row import Row, SelfTimed
from benchmarks.targets import KEELFS, Faster

# Run in an interpreter that has imported nothing, so that the standard library counts too.
SCRIPT = """\
import sys, time
url, bucket, key = sys.argv[1:]
start = time.perf_counter()
{code}
print(time.perf_counter() - start, bytes(data).decode())
"""

FIRST_BYTE = {
    KEELFS: "import keelfs; data = keelfs.read_bytes(url)",
    "s3fs": "import s3fs; data = s3fs.S3FileSystem().cat_file(url)",
    "boto3": "import boto3; s3 = boto3.client('s3')\n"
    "data = s3.get_object(Bucket=bucket, Key=key)['Body'].read()",
    "obstore": "from obstore.store import S3Store\n"
    "data = S3Store(bucket, client_options={'allow_http': True}).get(key).bytes()",
}


def script(code, job):
    command = [sys.executable, "-c", SCRIPT.format(code=code), job.warm_up, *split(job.warm_up)]

    def work():
        seconds, text = subprocess.check_output(command, text=True).split()
        return SelfTimed(float(seconds), text)

    return work


ROWS = [
    Row(
        "first-byte",
        lambda scale: "From import to the first byte",
        {name: partial(script, code) for name, code in FIRST_BYTE.items()},
        expect=lambda scale: "warm",
        targets=[Faster("s3fs", 2)],
    ),
]
