"""The fast products and copies, against float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from featstore.compute import products
from featstore.compute.products import Dense, product, transposed_product
from featstore.compute.runtime import download, upload

VALUES = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 400, 400), np.float32))
LAYOUTS = {
    "plain": lambda values: values[:200, :200].contiguous(),
    "transposed": lambda values: values[:200, :200].contiguous().T,
    "offset": lambda values: values.flatten()[3:40_003].view(200, 200),
    "gaps": lambda values: values[::2, 1::2],
}


@pytest.fixture(params=[True, False], ids=["best kernel", "default kernel"])
def kernel(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(products, "_onednn_works", lambda: False)


@pytest.mark.parametrize("of_matrix", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("of_rows", LAYOUTS.values(), ids=LAYOUTS)
def test_a_product_is_right_however_its_factors_lie(kernel, of_rows, of_matrix):
    rows, matrix, bias = of_rows(VALUES[0]), of_matrix(VALUES[1]), VALUES[0, :200, 7]
    exact = rows.double() @ matrix.double() + bias
    np.testing.assert_allclose(product(rows, matrix, bias), exact, atol=1e-4)
    found = transposed_product(rows, matrix)
    np.testing.assert_allclose(found, rows.double().T @ matrix.double(), atol=1e-4)
    for copies in (True, False):
        dense = Dense(matrix.T, bias, bf16=False, copies=copies)
        found = dense(rows.unflatten(0, (4, 50)).transpose(0, 1)).transpose(0, 1)
        np.testing.assert_allclose(found.flatten(0, 1), exact, atol=1e-4)
        assert dense(rows[:0]).shape == (0, 200)


def test_bf16_rounds_alike_with_and_without_hardware_for_it(kernel):
    rows, weight = VALUES
    exact = rows.bfloat16().double() @ weight.bfloat16().double().T
    found = Dense(weight, None, bf16=True)(rows)
    assert torch.equal(found, found.bfloat16().float())
    np.testing.assert_allclose(found, exact, rtol=2**-8, atol=1e-4)


def test_many_row_counts_make_few_shapes(monkeypatch):
    shapes, weight = set(), VALUES[1]
    monkeypatch.setattr(products, "_onednn_works", lambda: True)

    def onednn(rows, weight, bias):
        shapes.add(rows.shape)
        return torch.nn.functional.linear(rows, weight, bias)

    monkeypatch.setattr(products, "_onednn", onednn)
    dense = Dense(weight, None, bf16=False, copies=False)
    for rows in (VALUES[0, :count] for count in range(100, 400)):
        dense(rows), product(rows, weight), transposed_product(rows, rows)
    assert 0 < len(shapes) < 50


def test_no_environment_variable_makes_float32_coarse():
    code = """
import torch
from featstore.compute.products import product
a, b = torch.randn(2, 300, 300)
print(float((product(a, b) - a.double() @ b.double()).abs().max()))
"""
    environment = os.environ | {"ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=environment)) < 1e-3


@pytest.mark.cuda
def test_copies_that_overlap_other_work_arrive_whole():
    buffer, arriving = torch.empty(2000, 2000), []
    for number in range(20):
        values = upload(buffer.fill_(number), torch.device("cuda"))
        arriving.append(download({0: values @ torch.eye(2000, device="cuda")}))
    for number, layers in enumerate(arriving):
        assert (layers[0] == number).all()
