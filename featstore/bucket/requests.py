"""The five requests that a store makes of S3, each with bounded retries."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from featstore.bucket import failures
from featstore.bucket.session import file_system
from featstore.errors import StoreError, UnreachableError
from featstore.remote.retrying import retry

T = TypeVar("T")


class Listed(NamedTuple):
    key: str
    etag: str
    size: int
    modified: float


class Fetched(NamedTuple):
    data: bytes
    etag: str
    age: float
    """Seconds since it was written, by the server's clock alone."""


@dataclass(frozen=True, order=True)
class Bucket:
    """It holds no keys, so none are pickled: each process finds its own."""

    name: str
    endpoint: str
    """Empty for what the AWS settings say."""

    def __str__(self) -> str:
        return f"s3://{self.name}" + (f" at {self.endpoint}" if self.endpoint else "")

    def head(self, key: str) -> Listed | None:
        try:
            said = self._call("head_object", Key=key) if key else None
        except failures.AbsentError:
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
        except failures.AbsentError:
            return None

    def list(self, prefix: str, most: int | None = None) -> list[Listed]:
        """Without the empty objects that some tools put in for folders."""
        found: list[Listed] = []
        page: dict[str, Any] = {"MaxKeys": 10} if most else {}
        while True:
            try:
                said = self._call("list_objects_v2", Prefix=prefix, **page)
            except failures.AbsentError:
                raise StoreError(f"{self} cannot be listed. {failures.NOT_S3}") from None
            found += [_listed(o) for o in said.get("Contents", []) if not o["Key"].endswith("/")]
            if not said.get("IsTruncated") or (most and len(found) >= most):
                return found
            page["ContinuationToken"] = said["NextContinuationToken"]

    def put(self, key: str, data: bytes, replacing: str | None) -> str | None:
        """The new ETag, or None unless the object's ETag is `replacing`, or it has none."""
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}

        async def send(call: Callable[..., Awaitable[Any]]) -> str:
            return str((await call("put_object", Key=key, Body=BytesIO(data), **condition))["ETag"])

        try:
            return self._run(send, writing=True)
        except (failures.ChangedError, failures.AbsentError):
            # An earlier try may have arrived, and only its answer have been lost.
            there = self.get(key)
            return there.etag if there and there.data == data else None

    def delete(self, key: str) -> None:
        try:
            self._run(lambda call: call("delete_object", Key=key), writing=True)
        except failures.AbsentError:
            return

    def _call(self, method: str, **arguments: object) -> Any:
        return self._run(lambda call: call(method, **arguments))

    def _run(
        self, work: Callable[[Callable[..., Awaitable[Any]]], Awaitable[T]], writing: bool = False
    ) -> T:
        def attempt() -> T:
            with failures.explained(str(self), writing):
                system = file_system(self.endpoint)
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
    return Listed(said["Key"], said["ETag"], said["Size"], said["LastModified"].timestamp())
