"""From s3://bucket/prefix to a path. A refused address is not repeated: it may hold a secret."""

import os
import re

from featstore.bucket import ENDPOINT_VARIABLES
from featstore.bucket.paths import BucketPath
from featstore.bucket.requests import Bucket
from featstore.errors import SettingError


def bucket_path(address: str, endpoint: str | None) -> BucketPath:
    """The endpoint is fixed here, so that a Dask worker asks the same server."""
    name, *parts = [part for part in address.partition(":")[2].strip().split("/") if part] or [""]
    if not re.fullmatch(r"[\w.-]+", name) or "?" in address or {".", ".."} & set(parts):
        raise SettingError(
            "Write a bucket's address as s3://bucket/prefix, without keys, a host or a query. Keys "
            "go in the usual AWS settings, and a server other than AWS in --endpoint."
        )
    endpoint = endpoint or next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), None)
    if endpoint and not re.fullmatch(r"https?://[^@?#\s/][^@?#\s]*", endpoint):
        raise SettingError("Write an endpoint as https://host:port, without keys or a query.")
    return BucketPath(Bucket(name, (endpoint or "").rstrip("/")), tuple(parts))
