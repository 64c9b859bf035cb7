"""An S3 server on loopback, and settings under which no client looks anywhere else."""

import logging
import uuid

import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import S3FileSystem


@pytest.fixture
def bucket(monkeypatch):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }.items():
        monkeypatch.setenv(name, value)
    name = f"test-{uuid.uuid4().hex[:8]}"
    S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(name)
    yield f"s3://{name}"
    server.stop()
