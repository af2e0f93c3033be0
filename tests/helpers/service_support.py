"""A real service in a thread, which notes its requests and can be made to misbehave."""

import asyncio
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import urllib3

from featstore.remote.http import owners_token
from featstore.service.app import open_app, server_of
from featstore.service.guard import Tokens
from featstore.store import layout_of
from probes.reporting.views import ProbeViews
from support import SCRIPT


class Service:
    def __init__(
        self,
        store,
        token=None,
        results=None,
        on_loopback=True,
        endpoint=None,
        builds=None,
        write_token=None,
    ):
        self._builds, self._writing = builds, [write_token] if write_token else []
        self._layout, self._on_loopback = layout_of(store, results, endpoint), on_loopback
        self._given, self._running = [token] if token else [], ExitStack()
        self.port, self.asked, self._thread = 0, [], None
        self.waited_in_vain, self.authorizations = 0, set()
        self.faults, self.faulty = [], "/rows"
        """Each fault takes one request whose address holds `faulty`."""

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.token, _ = self._running.enter_context(owners_token(self.port))
        tokens = Tokens(self._given or [self.token], [*self._writing, self.token])
        app = open_app(
            self._layout, ProbeViews(), tokens, self._builds, on_loopback=self._on_loopback
        )
        self._app = self._running.enter_context(app)
        self.page = f"{self.url}/?token={self.token}"
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self._server = server_of(self)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if self._thread:
            while not self._server.started and self._thread.is_alive():
                self._thread.join(0.01)
            self._server.should_exit = True
            self._thread = self._thread.join()
            self._running.close()

    async def __call__(self, scope, receive, send):
        self.asked.append(f"{scope['path']}?{scope['query_string'].decode()}")
        self.authorizations.add(dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
        if not (self.faults and self.faulty in scope["path"]):
            return await self._app(scope, receive, send)
        fault, sent = self.faults.pop(0), []

        async def note(message):
            sent.append(message)

        await self._app(scope, receive, note)
        headers = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
        answer = Answer(sent[0]["status"], headers, b"".join(m["body"] for m in sent[1:]))
        fault(answer)
        for _ in range(500):
            if not answer.is_held():
                break
            await asyncio.sleep(0.02)
        self.waited_in_vain += answer.is_held()
        pairs = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
        await send({"type": "http.response.start", "status": answer.status, "headers": pairs})
        await send({"type": "http.response.body", "body": answer.body, "more_body": answer.is_cut})

    @property
    def rows_asked(self):
        """(layer, start, stop) of each request for rows."""
        asked = [urlsplit(each) for each in self.asked if "/rows?" in each]
        return sorted(
            (int(each.path.split("/")[5]), *(int(n) for (n,) in parse_qs(each.query).values()))
            for each in asked
        )

    def get(self, route, method="GET", headers=(), **settings):
        settings["headers"] = self.headers | dict(headers)
        with urllib3.HTTPConnectionPool("127.0.0.1", self.port) as pool:
            return pool.urlopen(method, route, retries=False, **settings)

    def links(self, layer):
        return next(row for row in self.get("/v1/catalog").json() if row["layer"] == layer)["links"]


class Answer:
    def __init__(self, status, headers, body):
        self.status, self.headers, self.body = status, headers, body
        self.is_held, self.is_cut = lambda: False, False

    def replace_body(self, body):
        self.body, self.headers["content-length"] = body, str(len(body))


@contextmanager
def served_by_command(*flags, **settings):
    """Yields the process and its address."""
    line = [SCRIPT, "serve", "--json", *map(str, flags)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def cached_blocks():
    return sorted(Path("cache").glob("*/*/blocks/*/*.h5"))
