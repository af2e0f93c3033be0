"""This process's connection to an S3 server, made from the usual AWS settings."""

import logging
import os
import threading
from functools import cache
from typing import Any

from featstore.errors import require_extra
from featstore.remote.retrying import connect_seconds, timeout_seconds

_CONNECTIONS = 32

_connecting = threading.Lock()


def file_system(endpoint: str) -> Any:
    settings = frozenset((k, v) for k, v in os.environ.items() if k.startswith("AWS_"))
    with _connecting:
        return _connected(endpoint, settings, timeout_seconds(), os.getpid())


@cache
def _connected(endpoint: str, settings: object, seconds: float, process: int) -> Any:
    """Anew for other settings, and for a fork, which must not share its parent's sockets."""
    require_extra("s3fs", "s3", "A store in a bucket")
    from fsspec.asyn import sync
    from s3fs import S3FileSystem

    # At DEBUG they print each request's headers, session token included.
    for logger in map(logging.getLogger, ("botocore", "aiobotocore")):
        logger.setLevel(logger.level or logging.INFO)

    def connect(anonymous: bool) -> Any:
        system = S3FileSystem(
            anon=anonymous,
            endpoint_url=endpoint or None,
            skip_instance_cache=True,
            config_kwargs={
                "connect_timeout": connect_seconds(),
                "read_timeout": seconds,
                "max_pool_connections": _CONNECTIONS,
                "retries": {"total_max_attempts": 1},  # Ours are the only ones, or they multiply.
            },
        )
        system.retries = 1
        system.connect()
        return system

    system = connect(anonymous=False)
    # A public bucket needs no keys.
    return system if sync(system.loop, system.session.get_credentials) else connect(anonymous=True)
