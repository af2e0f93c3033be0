"""Wrong settings, and a connection that drops."""

import logging
import pickle
import traceback
from functools import partial
from itertools import count

import numpy as np
import pytest

import featstore
from bucket_support import WRITER, free_ports, plain_s3
from featstore import FeatstoreError, StoreError
from featstore.store import layout_of


@pytest.fixture
def format():
    return None


@pytest.mark.parametrize(
    ("settings", "store", "said"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, None, r"refuses these AWS keys \(SignatureDoes"),
        ({"AWS_ACCESS_KEY_ID": "hunter2"}, None, r"refuses these AWS keys \(InvalidAccessKeyId"),
        ({"AWS_SESSION_TOKEN": "hunter2"}, None, r"Set \$AWS_ACCESS_KEY_ID"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, None, r"settings do not work .*PartialCredentials"),
        ({"AWS_PROFILE": "absent"}, None, r"settings do not work .*ProfileNotFound"),
        ({}, "s3://absent/store", "There is no bucket s3://absent at http"),
        ({}, "s3://me:hunter2@lab/store", "without keys"),
        ({}, "s3://lab/store?secret=hunter2", "without keys"),
        ({}, "s3://", "as s3://bucket/prefix"),
        ({"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1"}, None, "without keys"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, None, "as https://host:port"),
    ],
)
def test_a_wrong_setting_is_explained_without_its_secret(
    settings, store, said, bucket, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(FeatstoreError, match=said) as raised:
        featstore.open(store or bucket, create=True)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_no_key_is_logged_stored_cached_or_pickled(build, bucket, s3, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    features = build(store=bucket, layers=[0]).features
    features.sentence(0, 0)
    written = [caplog.text.encode(), pickle.dumps(features)]
    written += plain_s3(s3).cat(plain_s3(s3).find(bucket)).values()
    written += [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert "put_object" in caplog.text
    assert not [key for key in WRITER.values() for data in written if key.encode() in data]


def test_an_endpoint_that_is_no_s3_server(bucket, service):
    with pytest.raises(StoreError, match=r"no connection.*--endpoint"):
        featstore.open(bucket, endpoint=f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(StoreError, match="--endpoint"):
        featstore.open(bucket, endpoint=service.url)


def test_lost_and_cut_answers_change_nothing(build, bucket, relay, monkeypatch):
    """A write whose answer is lost has arrived, so its next try meets its own object."""
    numbers = count()

    def now_and_then(exchange):
        number = next(numbers) % 31
        exchange.cut_at = {0: 0, 10: -1}.get(number)
        if number == 20:
            exchange.status, exchange.body = 503, b""

    relay.fault = now_and_then
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    values = build(store=bucket, layers=[1]).features.layer(1).compute()
    np.testing.assert_array_equal(values, build().features.layer(1))
    assert featstore.open(bucket).verify().empty


def test_retries_end_and_the_build_resumes(build, bucket, relay, monkeypatch, encoder_calls):
    def drop(exchange):
        exchange.cut_at = 0 if "/c.2.0" in exchange.path else None

    relay.fault = drop
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    monkeypatch.setenv("FEATSTORE_RETRIES", "3")
    with pytest.raises(StoreError, match=r"connection broke.*What was stored is kept"):
        build(store=bucket, layers=[1])
    assert 4 <= relay.count("HEAD", "/c.2.0") <= 8  # aiohttp repeats one on a reused connection.
    assert not featstore.open(bucket).catalog()["finished"].any()
    relay.fault = lambda _: None
    resumed = build(store=bucket, layers=[1])
    assert 0 < resumed.encoded_sentences < resumed.sentences
    relay.fault = drop
    with pytest.raises(StoreError, match="connection broke"):  # And not taken for damage.
        resumed.features.layer(1).compute()


def answer_with(exchange, status, code):
    exchange.status, exchange.headers = status, {"Content-Type": "application/xml"}
    exchange.body = f"<Error><Code>{code}</Code></Error>".encode() * (exchange.method != "HEAD")


def test_no_passing_failure_is_final(bucket, relay):
    passing = [(409, "OperationAborted"), (400, "RequestTimeout"), (503, "SlowDown")]
    passing += [(400, "XAmzContentSHA256Mismatch"), (400, "KMS.ThrottlingException")]
    passing += [(409, "ConditionalRequestConflict"), (500, "InternalError"), (307, "Redirect")]
    featstore.open(bucket, create=True)
    marker = layout_of(bucket, endpoint=relay.url).marker
    for failure in passing:
        for ask in (marker.is_file, marker.read_bytes):
            left = [failure]
            relay.fault = lambda exchange, left=left: left and answer_with(exchange, *left.pop())
            assert (bool(ask()), left) == (True, [])


def test_a_final_failure_names_its_cause_even_to_a_head_request(bucket, relay):
    marker = layout_of(bucket, endpoint=relay.url).marker
    for status, code, said in [
        (400, "ExpiredToken", "keys expired"),
        (403, "InvalidObjectState", "archive"),
        (403, "AllAccessDisabled", "closed to this account"),
        (403, "RequestTimeTooSkewed", "clock"),
        (400, "InvalidBucketName", "Check --store"),
        (400, "KMS.DisabledException", "encryption key"),
        (507, "XMinioStorageFull", "is full"),
        (501, "NotImplemented", "If-None-Match"),
        (403, "AccessDenied", "denies access"),
    ]:
        relay.fault = partial(answer_with, status=status, code=code)
        for ask in (marker.is_file, marker.read_bytes):
            with pytest.raises(StoreError, match=said):
                ask()
