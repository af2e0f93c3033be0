"""The requests that a store makes of S3, each with bounded retries.

s3fs only connects and signs. Reading through fsspec's interface gives an object's bytes without
its ETag and the server's time, and leases need all three from one answer.
"""

import logging
import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache, partial
from io import BytesIO
from typing import Any, TypeVar

from featstore.errors import (
    ConflictError,
    FeatstoreError,
    RefusedError,
    StoreError,
    UnreachableError,
    require_extra,
)
from featstore.remote import leases
from featstore.remote.retrying import (
    TIMED_OUT,
    RetryError,
    connect_seconds,
    note_reached,
    retry,
    timeout_seconds,
)
from featstore.storage.paths import Fetched, Listed

T = TypeVar("T")

_CONNECTIONS = 32

_connecting = threading.Lock()

_NOT_S3 = "Check that --endpoint is an S3 server."

_KEYS = "Set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or $AWS_PROFILE"
_PASSING = (
    *("RequestTimeout", "RequestTimeoutException", "IncompleteBody", "InternalError", "SlowDown"),
    *("BadDigest", "XAmzContentSHA256Mismatch", "Redirect", "TemporaryRedirect", "307"),
    *("ConditionalRequestConflict", "OperationAborted", "PriorRequestNotComplete", "409"),
    *("Throttling", "ThrottlingException", "KMSThrottlingException", "RequestLimitExceeded"),
)
"""Codes from S3's list of errors that another try may mend, whatever their status."""
_REFUSALS = {
    ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidSecurity"): (
        f"refuses these AWS keys ({{}}). {_KEYS}."
    ),
    ("ExpiredToken", "TokenRefreshRequired"): (
        "finds these AWS keys expired ({}). Log in again, or renew $AWS_SESSION_TOKEN."
    ),
    ("AccountProblem", "AllAccessDisabled", "NotSignedUp", "InvalidPayer", "UserSuspended"): (
        "is closed to this account, whatever its keys ({}). Ask the provider."
    ),
}
_CAUSES = {
    (
        *("PermanentRedirect", "AuthorizationHeaderMalformed", "301"),
        "IllegalLocationConstraintException",
    ): "is in another region ({}). Set $AWS_DEFAULT_REGION.",
    ("RequestTimeTooSkewed",): "finds this machine's clock wrong ({}). Set the clock.",
    ("InvalidObjectState",): (
        "has moved this store's objects to an archive ({}). Restore them, and check its lifecycle "
        "rules."
    ),
    ("InvalidBucketName", "KeyTooLongError"): "takes no such name or prefix ({}). Check --store.",
    ("QuotaExceeded", "XMinioStorageFull", "InsufficientStorage", "507"): (
        "is full ({}). Make room, and run this again. What was stored is kept."
    ),
    ("EntityTooLarge",): "takes no object as large as one part ({}). Raise the server's limit.",
    ("NotImplemented", "501"): (
        "lacks a feature ({}). To be written, a store needs If-Match and If-None-Match on PUT."
    ),
}


class AbsentError(Exception):
    """There is no such object, or it is shorter than the range asked for."""


class ChangedError(Exception):
    """The condition of a write does not hold."""


@dataclass(frozen=True, order=True)
class S3Bucket:
    """It holds no keys, so none are pickled: each process finds its own."""

    name: str
    endpoint: str
    """Empty for what the AWS settings say."""

    def __str__(self) -> str:
        return f"s3://{self.name}" + (f" at {self.endpoint}" if self.endpoint else "")

    def head(self, key: str) -> Listed | None:
        async def ask(call: Callable[..., Awaitable[Any]]) -> Any:
            try:
                return await call("head_object", Key=key)
            except Exception as error:
                if (status := _status_of(_answer_in(error))) not in (400, 403):
                    raise
            # The answer to a HEAD has no body, so only a GET tells the cause.
            (await call("get_object", Key=key))["Body"].close()
            raise RetryError(f"status {status}")

        try:
            said = self._run(ask) if key else None
        except AbsentError:
            return None
        return said and _listed(said | {"Key": key, "Size": said["ContentLength"]})

    def get(self, key: str, start: int | None = None, stop: int | None = None) -> Fetched | None:
        last = "" if stop is None else stop - 1
        span = f"bytes={start}" if start and start < 0 else f"bytes={start}-{last}"

        async def fetch(call: Callable[..., Awaitable[Any]]) -> Fetched:
            said = await call("get_object", Key=key, **({} if start is None else {"Range": span}))
            try:
                data = await said["Body"].read()
            finally:
                said["Body"].close()
            now = parsedate_to_datetime(said["ResponseMetadata"]["HTTPHeaders"]["date"])
            return Fetched(data, said["ETag"], (now - said["LastModified"]).total_seconds())

        try:
            return self._run(fetch)
        except AbsentError:
            return None

    def list(self, prefix: str, most: int | None = None) -> list[Listed]:
        """Without the empty objects that some tools put in for folders."""
        found: list[Listed] = []
        page: dict[str, Any] = {"MaxKeys": 10} if most else {}
        while True:
            try:
                said = self._call("list_objects_v2", Prefix=prefix, **page)
            except AbsentError:
                raise StoreError(f"{self} cannot be listed. {_NOT_S3}") from None
            found += [_listed(o) for o in said.get("Contents", []) if not o["Key"].endswith("/")]
            if not said.get("IsTruncated") or (most and len(found) >= most):
                return found
            page["ContinuationToken"] = said["NextContinuationToken"]

    def put(self, key: str, data: bytes, replacing: str | None) -> str | None:
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}

        async def send(call: Callable[..., Awaitable[Any]]) -> str:
            return str((await call("put_object", Key=key, Body=BytesIO(data), **condition))["ETag"])

        try:
            return self._run(send, writing=True)
        except (ChangedError, AbsentError):
            # An earlier try may have arrived, and only its answer have been lost.
            there = self.get(key)
            return there.etag if there and there.data == data else None

    def write(self, key: str, data: bytes) -> None:
        # The order matters. Whoever takes a lease over after the check changes the ETag.
        earlier = self.head(key)
        leases.require_held(self)
        if self.put(key, data, earlier.etag if earlier else None) is None:
            raise ConflictError(
                f"Another process has just written s3://{self.name}/{key}. Run this again when it "
                "has ended."
            )

    def delete(self, key: str) -> None:
        leases.require_held(self)
        with suppress(AbsentError):
            self._run(lambda call: call("delete_object", Key=key), writing=True)

    def _call(self, method: str, **arguments: object) -> Any:
        return self._run(lambda call: call(method, **arguments))

    def _run(
        self, work: Callable[[Callable[..., Awaitable[Any]]], Awaitable[T]], writing: bool = False
    ) -> T:
        def attempt() -> T:
            with _explained(str(self), writing):
                system = _file_system(self.endpoint)
                from fsspec.asyn import sync

                call = partial(system._call_s3, Bucket=self.name)
                return sync(system.loop, work, call)  # type: ignore[no-any-return]

        try:
            return retry(str(self), attempt)
        except UnreachableError as error:
            raise UnreachableError(
                f"{error} Check the network and --endpoint, and run this again. What was stored "
                "is kept."
            ) from None


def _listed(said: dict[str, Any]) -> Listed:
    modified = int(said["LastModified"].timestamp() * 1e9)
    return Listed(said["Key"], said["ETag"], said["Size"], modified)


def _file_system(endpoint: str) -> Any:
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


@contextmanager
def _explained(bucket: str, writing: bool) -> Iterator[None]:
    """Says what a failure means. Only its code is repeated: the rest may quote a secret."""
    try:
        yield
    except (FeatstoreError, MemoryError, RetryError):
        raise
    except Exception as error:
        if not (said := _answer_in(error)):
            raise _without_answer(bucket, error) from None
        note_reached(bucket)
        code = re.sub(r"\W", "", str(said["Error"].get("Code")))[:60]
        raise _of_answer(bucket, _status_of(said), code, writing) from None
    note_reached(bucket)


def _answer_in(error: Exception) -> dict[str, Any]:
    """s3fs wraps what the server said in a built-in error."""
    said = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return said if isinstance(said, dict) and "Error" in said else {}


def _status_of(answer: dict[str, Any]) -> int:
    return int(answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _of_answer(bucket: str, status: int, code: str, writing: bool) -> Exception:
    if code == "NoSuchBucket":
        return StoreError(
            f"There is no bucket {bucket}. Check its name and --endpoint, or make it."
        )
    for kind, causes in ((RefusedError, _REFUSALS), (StoreError, _CAUSES)):
        for said in (said for codes, said in causes.items() if code in codes):
            return kind(f"{bucket} {said.format(code)}")
    if code in _PASSING or status in (408, 429) or status >= 500:
        return RetryError(f"status {status}" + f", {code}" * (not code.isdecimal()))
    if code.startswith("KMS"):
        return RefusedError(f"{bucket} cannot use its encryption key ({code}). Check that key.")
    if status == 403:  # S3 never answers 401.
        rights = "put and delete" if writing else "list and get"
        return RefusedError(f"{bucket} denies access. {_KEYS}, for keys that may {rights} objects.")
    if code in ("NoSuchKey", "404") or status == 416:
        return AbsentError()
    if status == 412:
        return ChangedError()
    return StoreError(f"{bucket} answers {status} ({code}). {_NOT_S3}")


def _without_answer(bucket: str, error: Exception) -> Exception:
    import aiohttp
    from botocore import exceptions, parsers

    if isinstance(error, exceptions.SSLError):
        advice = "Check http or https. For a private authority, set $AWS_CA_BUNDLE."
        return StoreError(f"There is no secure way to {bucket}. {advice}")
    if isinstance(error, exceptions.ConnectionError):
        return RetryError("no connection")
    if isinstance(error, exceptions.ReadTimeoutError | TimeoutError):
        return RetryError(TIMED_OUT)
    broken = (
        *(exceptions.HTTPClientError, exceptions.IncompleteReadError),
        *(exceptions.FlexibleChecksumError, parsers.ResponseParserError),
        *(aiohttp.ClientError, ConnectionError),
    )
    if isinstance(error, broken):
        note_reached(bucket)
        return RetryError("the connection broke")
    if isinstance(error, exceptions.CredentialRetrievalError | exceptions.MetadataRetrievalError):
        return RetryError("the AWS keys could not be fetched")
    if isinstance(error, exceptions.BotoCoreError):
        problem = type(error).__name__
        return StoreError(f"The AWS settings do not work for {bucket} ({problem}). {_KEYS}.")
    return StoreError(f"{bucket} gave no usable answer ({type(error).__name__}). {_NOT_S3}")
