"""The Metal that exports carry, through g++ and a stub of Metal's library. Apple's own compiler has never seen it."""

import ctypes
import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from generate import METAL

from promptmoge.device.programs import WITH_MATRICES

STUB = Path(__file__).parent / "metal_stub"
STORE, ADD, ACTIVATE_AND_PACK = range(3)


def compiled(source, *options):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    source = re.sub(r"#include <metal_(math|texture|simdgroup_matrix)>", "", source)  # the stub is one file
    # With address spaces defined away, Slang's loaders from threadgroup memory repeat those from device memory.
    source = re.sub(r"template<typename Matrix, typename T>\n[^\n]*const device T.*?\n}", "", source, flags=re.S)
    source = re.sub(r"^ +threadgroup ", "static ", source, flags=re.M)
    flags = ["-std=c++20", "-fsingle-precision-constant", "-fsigned-char", "-Wno-attributes", "-Werror=return-type"]
    command = ["g++", *flags, "-I", STUB, *options, "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def test_every_kernel_is_well_formed_and_a_flawed_one_is_not():
    files = list(METAL.glob("*.metal"))
    assert len(files) > 15
    for file in files:
        result = compiled(file.read_text(), "-fsyntax-only")
        assert result.returncode == 0, f"{file.name}: {result.stderr}"
    source = (METAL / "multiply.metal").read_text()
    for right, wrong in (("floor(", "floorr("), ("mem_flags::mem_threadgroup", "1"), ("return word", "return; word")):
        assert right in source and compiled(source.replace(right, wrong), "-fsyntax-only").returncode


@pytest.fixture(scope="module", params=["multiply", WITH_MATRICES["multiply"]])
def product(request, tmp_path_factory):
    library = tmp_path_factory.mktemp("metal") / "kernel.so"
    source = (METAL / f"{request.param}.metal").read_text() + (STUB / "run_product.cpp").read_text()
    result = compiled(source, f"-DKERNEL={request.param}", "-O1", "-shared", "-fPIC", "-o", library)
    assert result.returncode == 0, result.stderr
    return ctypes.CDLL(library).run_group


@pytest.mark.parametrize(("taps", "ending"), [(27, STORE), (1, ADD), (27, ACTIVATE_AND_PACK)])
def test_the_metal_products_equal_numpys(product, taps, ending):
    """At sizes that fill no tile, and with whole tiles of missing neighbours, which the matrix kernel skips."""
    rng, rows, inputs, outputs, step = np.random.default_rng(0), 150, 12, 36, 0.02
    levels = rng.integers(-127, 128, (rows, inputs), np.int8)
    weights = rng.integers(-127, 128, (outputs, taps * inputs), np.int8)
    neighbours = np.where(rng.random((rows, 27)) < 0.4, rng.integers(0, rows, (rows, 27)), -1).astype(np.int32)
    neighbours[:40, 5:20] = -1
    gathered = levels if taps == 1 else np.pad(levels, ((0, 1), (0, 0)))[neighbours].reshape(rows, -1)
    scales, biases = affine = np.float32([rng.uniform(1e-5, 2e-5, outputs), rng.normal(size=outputs)])
    values = np.float32(gathered.astype(np.int64) @ weights.T.astype(np.int64)) * scales + biases

    before = rng.normal(size=(rows + 1, outputs)).astype(np.float32)
    result = before.copy()
    numbers = np.uint32([0, taps, inputs // 4, outputs, ending, np.float32(step).view(np.uint32)])
    buffers = [numbers, np.uint32([rows]), levels, neighbours, weights, affine, result]
    for x, y in itertools.product(range(3), range(2)):
        product(x, y, (ctypes.c_void_p * 7)(*(buffer.ctypes.data for buffer in buffers)))

    assert np.array_equal(result[rows], before[rows])
    if ending == ACTIVATE_AND_PACK:
        expected = np.rint((values / (1 + np.exp(-values)) / step).clip(-127, 127))
        differences = np.abs(result.view(np.int8).ravel()[: expected.size] - expected.ravel())
        assert differences.max() <= 1 and differences.mean() < 1e-3 and expected.std() > 10
    else:
        assert np.array_equal(result[:rows], values + before[:rows] if ending == ADD else values)
