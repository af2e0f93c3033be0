"""A real S3 server on loopback, and a relay before it that notes requests and can misbehave.

`python tests/helpers/bucket_support.py FOLDER` runs the server until it is stopped.
"""

import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

BUCKET = "lab"
WRITER = {"AWS_ACCESS_KEY_ID": "WRITERKEYID", "AWS_SECRET_ACCESS_KEY": "writer-secret-0123456789"}
READER = {"AWS_ACCESS_KEY_ID": "READERKEYID", "AWS_SECRET_ACCESS_KEY": "reader-secret-0123456789"}
NO_OTHER_SETTINGS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/nonexistent",
    "AWS_SHARED_CREDENTIALS_FILE": "/nonexistent",
}


def free_ports(count):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


@contextmanager
def seaweed(program, folder):
    """Yields its endpoint. It has the buckets BUCKET and, readable without keys, public."""

    def identity(name, keys, *actions):
        pair = dict(zip(("accessKey", "secretKey"), keys.values(), strict=True)) if keys else None
        return {"name": name, "credentials": [pair] if pair else [], "actions": actions}

    identities = [
        identity("writer", WRITER, "Admin", "Read", "List", "Write"),
        identity("reader", READER, "Read", "List"),
        identity("anonymous", None, "Read:public", "List:public"),
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{n}.port{kind}" for n in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    line = [program, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1"]
    line += ["-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"]
    line += ["-volume.max=100", "-master.volumeSizeLimitMB=1024"]
    line += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    line += [f"-{name}={port}" for name, port in ports.items()]
    endpoint, log = f"http://127.0.0.1:{ports['s3.port']}", folder / "log"
    with log.open("w") as file, subprocess.Popen(line, cwd=folder, stderr=file) as process:
        try:
            deadline = time.monotonic() + 120
            while not _takes_objects(endpoint):
                assert process.poll() is None, log.read_text()[-2000:]
                assert time.monotonic() < deadline, log.read_text()[-2000:]
                time.sleep(0.2)
            yield endpoint
        finally:
            process.kill()


def endpoint_in(folder):
    deadline = time.monotonic() + 120
    while not (folder / "ready").exists():
        assert time.monotonic() < deadline, f"No server has started in {folder}."
        time.sleep(0.2)
    return (folder / "endpoint").read_text()


def plain_s3(endpoint):
    """s3fs, without featstore."""
    from s3fs import S3FileSystem

    key, secret = WRITER.values()
    return S3FileSystem(key=key, secret=secret, endpoint_url=endpoint, use_listings_cache=False)


def _takes_objects(endpoint):
    with suppress(OSError):
        socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2]))).close()
        for bucket in (BUCKET, "public"):
            with suppress(FileExistsError):
                plain_s3(endpoint).call_s3("create_bucket", Bucket=bucket)
            plain_s3(endpoint).pipe(f"{bucket}/first", bytes(100_000))
        return True
    return False


class Relay(ThreadingHTTPServer):
    """`fault` sees each exchange, after the server has answered, and may change or cut it."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.behind, self.url = endpoint.rpartition("/")[2], f"http://127.0.0.1:{self.server_port}"
        self.asked, self.fault = [], lambda exchange: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def count(self, method, text):
        return sum(asked == method and text in path for asked, path in self.asked)


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append((self.command, self.path))
        behind = http.client.HTTPConnection(self.server.behind)
        behind.request(self.command, self.path, body, dict(self.headers))
        with behind.getresponse() as answer:
            exchange = SimpleNamespace(method=self.command, path=self.path, status=answer.status)
            exchange.headers, exchange.body = dict(answer.headers), answer.read()
        behind.close()
        exchange.cut_at = None
        self.server.fault(exchange)
        exchange.headers.pop("Transfer-Encoding", None)
        if self.command != "HEAD":
            exchange.headers["Content-Length"] = len(exchange.body)
        head = "".join(f"{name}: {value}\r\n" for name, value in exchange.headers.items())
        whole = f"HTTP/1.1 {exchange.status} -\r\n{head}\r\n".encode() + exchange.body
        self.close_connection = exchange.cut_at is not None
        with suppress(ConnectionError):
            self.wfile.write(whole[: exchange.cut_at])

    do_GET = do_PUT = do_HEAD = do_DELETE = forward


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with seaweed("weed", home := Path(sys.argv[1])) as address:
        (home / "endpoint").write_text(address)
        (home / "ready").touch()
        signal.pause()
