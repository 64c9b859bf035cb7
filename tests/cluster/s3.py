"""An S3 server on loopback, and settings under which no client looks anywhere else."""

import io
import logging
import uuid
from collections import Counter
from itertools import count
from threading import Thread

import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.s3.responses import S3Response
from moto.server import ThreadedMotoServer, create_backend_app
from pyarrow.fs import S3FileSystem
from werkzeug.serving import make_server
from werkzeug.wsgi import get_input_stream


def client_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }


@pytest.fixture
def bucket(monkeypatch):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name, value in client_variables(endpoint).items():
        monkeypatch.setenv(name, value)
    name = f"test-{uuid.uuid4().hex[:8]}"
    S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(name)
    yield f"s3://{name}"
    server.stop()


def joined_chunks(_response, body):
    """moto's own way takes quadratic time, and so minutes for the members' checkpoints."""
    stream, chunks = io.BytesIO(body), []
    while length := int(stream.readline().strip() or b"0", 16):
        chunks.append(stream.read(length))
        stream.readline()
    return b"".join(chunks)


class FaultyS3:
    """moto's S3, failing one request in fifty and counting the bytes that it sends."""

    def __init__(self, host):
        S3Response._handle_encoded_body = joined_chunks
        self.s3, self.requests, self.faults = create_backend_app("s3"), count(1), Counter()
        self.sent = Counter()  # by the client's address and the path
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        server = make_server(host, 0, self, threaded=True)
        Thread(target=server.serve_forever, daemon=True).start()
        self.endpoint = f"http://{host}:{server.port}"

    def fill(self, bucket, files):
        backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        backend.create_bucket(bucket, "us-east-1")
        for key, file in files.items():
            backend.put_object(bucket, key, file.read_bytes())

    def __call__(self, request, start_response):
        turn, within = divmod(next(self.requests), 50)
        fault = None if within else ["500 InternalError", "503 SlowDown", "cut short"][turn % 3]
        is_get = request["REQUEST_METHOD"] == "GET"
        if fault == "cut short" and not is_get:
            fault = "500 InternalError"
        self.faults[fault] += 1
        if fault and fault != "cut short":
            get_input_stream(request).read()
            start_response(fault, [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault.split()[1]}</Code></Error>".encode()]
        body = b"".join(self.s3(request, start_response))
        body = body[: len(body) // 2] if fault else body  # and the connection closes
        self.sent[request["REMOTE_ADDR"], request["PATH_INFO"]] += len(body) * is_get
        return [body]
