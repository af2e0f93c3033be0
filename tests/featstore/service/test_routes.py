"""The service as other programs see it."""

import io
import json
import shutil
from pathlib import Path

import google_crc32c
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import xarray as xr
import zarr

import probes
from support import FORMS, TAGS, contents, part_files

WORDS = len(FORMS)


def test_the_catalogue_and_entries_are_those_of_the_commands(service, command):
    rows = service.get("/v1/catalog").json()
    links = [row.pop("links") for row in rows]
    assert rows == json.loads(command("ls --json").stdout)
    entry = service.get(links[0]["entry"])
    assert entry.json()["splits"] == json.loads(command("info --json").stdout)[0]["splits"]
    assert str(Path.cwd()) not in entry.data.decode()
    tags = service.get(entry.json()["paths"]["labels"]["upos"]).data
    assert pd.read_parquet(io.BytesIO(tags))["upos"].tolist() == list(TAGS)
    words = service.get(f"{links[0]['words']}?start=3&stop=9").json()
    assert [(word["form"], word["upos"]) for word in words] == [*zip(FORMS, TAGS, strict=True)][3:9]


def test_rows_come_as_raw_bytes_with_an_etag_and_a_checksum(service, features):
    route = f"{service.links(1)['rows']}?start=5&stop=150"
    answer = service.get(route)
    values = np.frombuffer(answer.data, service.get("/v1/catalog").json()[1]["dtype"])
    np.testing.assert_array_equal(values.reshape(145, -1), features.layer(1)[5:150])
    assert int(answer.headers["X-Checksum-CRC32C"], 16) == google_crc32c.value(answer.data)
    known = {"If-None-Match": answer.headers["ETag"]}
    assert service.get(route, headers=known).status == 304
    assert service.get(route.replace("150", "149"), headers=known).status == 200
    head = service.get(route, "HEAD")
    assert (head.data, head.headers["Content-Length"]) == (b"", str(len(answer.data)))


def test_stock_zarr_and_xarray_open_a_layer(service, features):
    url, expected = service.url + service.links(2)["zarr"], features.layer(2).compute()
    login = {"storage_options": {"headers": service.headers}}
    array = zarr.open_array(f"{url}/activations", mode="r", **login)
    np.testing.assert_array_equal(array[:], expected)
    group = zarr.open(url, mode="r", **login)
    np.testing.assert_array_equal(group["activations"][-3:], expected[-3:])
    np.testing.assert_array_equal(xr.open_zarr(url, **login)["activations"], expected)


@pytest.mark.parametrize("status", [410, 500])
def test_zarr_gets_an_error_and_no_fill_value_for_what_is_lost(service, store, status):
    url = f"{service.url}{service.links(2)['zarr']}/activations"
    array = zarr.open_array(url, mode="r", storage_options={"headers": service.headers})
    if status == 410:
        store.remove("lm", "tiny", layers=2)
    else:
        part_files(store, 2)[0].unlink()
    with pytest.raises(Exception, match=str(status)):
        array[:3]


def test_results_are_served_with_their_files(service, features):
    (row,) = probes.run(features, layers=1).to_dict("records")
    (record,) = service.get("/v1/results").json()["records"].values()
    assert record["scores"]["accuracy"] == row["accuracy"]
    weights = service.get(f"/v1/results/{row['id']}/weights.safetensors").data
    assert "output.weight" in safetensors.numpy.load(weights)


def test_openapi_has_the_routes_and_the_store_is_never_written(service, store):
    before = contents(store.path)
    assert service.get("/v1/health").json()["status"] == "ok"
    paths = service.get("/v1/openapi.json").json()["paths"]
    assert {"/v1/health", "/v1/catalog", "/v1/results"} < paths.keys()
    assert all(path.startswith("/v1/") for path in paths)
    assert [path for path in paths if list(paths[path]) != ["get"]] == ["/v1/builds/{id}"]
    assert service.get("/").status == 200
    assert contents(store.path) == before


def test_what_is_malformed_gets_a_4xx_with_a_reason(service, monkeypatch):
    monkeypatch.setattr("featstore.remote.routes.MOST_ROW_BYTES", 1000)
    monkeypatch.setattr("featstore.service.routes.MOST_WORDS", 10)
    links, nothing = service.links(1), "0" * 24
    rows = links["rows"]
    for status, route, settings in [
        (422, rows, {}),
        (422, f"{rows}?start=-1&stop=2", {}),
        (422, f"{rows}?start=a&stop=2", {}),
        (400, f"{rows}?start=3&stop=2", {}),
        (400, f"{rows}?start=0&stop={10**30}", {}),
        (400, f"{rows}?start=0&stop={WORDS}", {}),
        (400, f"{links['words']}?stop={10**30}", {}),
        (400, f"{links['zarr']}/activations/c/{10**30}/0", {}),
        (410, f"{rows.replace('layers/1', 'layers/2')}?start=0&stop=1", {}),
        (404, f"/v1/entries/{nothing}", {}),
        (404, f"/v1/tables/{nothing}/words-{nothing}.parquet", {}),
        (404, f"/v1/results/{nothing}/weights.safetensors", {}),
        (422, f"/v1/results/{nothing}/result.json", {}),
        (422, "/v1/tables/%2e%2e/featstore.parquet", {}),
        (404, "/v1/entries/..%2f..%2ffeatstore", {}),
        (404, f"/report/{links['entry'][-24:]}/..%2f..%2ffeatstore.json", {}),
        (422, f"/?sentence={10**30}", {}),
        (414, "/v1/catalog?" + "a" * 5000, {}),
        (431, "/v1/catalog", {"headers": {"X": "a" * 40_000}}),
        (413, "/v1/catalog", {"body": b"{}"}),
        (405, "/v1/catalog", {"method": "DELETE"}),
    ]:
        answer = service.get(route, **settings)
        assert (answer.status, bool(answer.json()["detail"])) == (status, True), route[:200]


@pytest.mark.parametrize("moved", ["features/*/1", "features/*/1/*/part-000000.json", "corpora"])
def test_no_link_is_followed_out_of_the_store(service, store, moved):
    links = service.links(1)
    routes = [f"{links['rows']}?start=0&stop=1", links["words"]]
    assert [service.get(route).status for route in routes] == [200, 200]
    inside = next(store.path.glob(moved))
    inside.symlink_to(shutil.move(inside, Path("outside").absolute()))
    answer = service.get(routes[moved == "corpora"])
    assert (answer.status, "leads out" in answer.json()["detail"]) == (403, True)
    assert str(Path.cwd()) not in answer.json()["detail"]
