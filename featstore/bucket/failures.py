"""What a failed request to S3 means. Only its code is repeated: the rest may quote a secret."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from featstore.errors import FeatstoreError, RefusedError, StoreError
from featstore.remote.retrying import TIMED_OUT, RetryError, note_reached

NOT_S3 = "Check that --endpoint is an S3 server."

_KEYS = "Set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or $AWS_PROFILE"
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "301")
_PASSING = ("RequestTimeout", "ConditionalRequestConflict", "BadDigest", "IncompleteBody")


class AbsentError(Exception):
    """There is no such object, or it is shorter than the range asked for."""


class ChangedError(Exception):
    """The condition of a write does not hold."""


@contextmanager
def explained(bucket: str, writing: bool) -> Iterator[None]:
    try:
        yield
    except (FeatstoreError, MemoryError):
        raise
    except Exception as error:
        # s3fs wraps what the server said in a built-in error.
        said = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if not (isinstance(said, dict) and "Error" in said):
            raise _without_answer(bucket, error) from None
        note_reached(bucket)
        code = re.sub(r"\W", "", str(said["Error"].get("Code")))[:60]
        status = said.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        raise _of_answer(bucket, status, code, writing) from None
    note_reached(bucket)


def _of_answer(bucket: str, status: int, code: str, writing: bool) -> Exception:
    if code == "NoSuchBucket":
        return StoreError(
            f"There is no bucket {bucket}. Check its name and --endpoint, or make it."
        )
    if code in _WRONG_KEYS:
        return RefusedError(f"{bucket} refuses these AWS keys ({code}). {_KEYS}.")
    if code in _WRONG_REGION:
        return StoreError(f"{bucket} is in another region ({code}). Set $AWS_DEFAULT_REGION.")
    if code == "RequestTimeTooSkewed":
        return StoreError(f"{bucket} finds this machine's clock wrong. Set the clock.")
    if status == 403:  # S3 never answers 401.
        rights = "put and delete" if writing else "list and get"
        return RefusedError(f"{bucket} denies access. {_KEYS}, for keys that may {rights} objects.")
    if code in ("NoSuchKey", "404") or status == 416:
        return AbsentError()
    if status == 412:
        return ChangedError()
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return RetryError(f"status {status}")
    return StoreError(f"{bucket} answers {status} ({code}). {NOT_S3}")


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
    if isinstance(error, exceptions.BotoCoreError):
        problem = type(error).__name__
        return StoreError(f"The AWS settings do not work for {bucket} ({problem}). {_KEYS}.")
    return StoreError(f"{bucket} gave no usable answer ({type(error).__name__}). {NOT_S3}")
