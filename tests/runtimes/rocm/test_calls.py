"""What can be checked of the ROCm runtime with no AMD GPU: its arguments and its matmul."""

import ctypes
import importlib
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ingle import DeviceError
from ingle.compiler.layout import layout_of
from ingle.core import dtypes

LIBRARIES = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")


@pytest.fixture
def hipblas():
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return load("ingle.runtimes.rocm.hipblas")


def column_major(address, shape, leading, stride):
    """A batch of float32 matrices, as BLAS reads one."""
    strides = stride, 1, leading
    count = sum((size - 1) * step for size, step in zip(shape, strides, strict=True)) + 1
    memory = np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))
    return np.lib.stride_tricks.as_strided(memory, shape, [4 * step for step in strides])


def gemm(handle, op_a, op_b, m, n, k, alpha, *rest):
    """hipblasGemmStridedBatchedEx, as its documentation describes it."""
    a, _, lda, stride_a, b, _, ldb, stride_b, beta, c, _, ldc, stride_c, count, _, _ = rest

    def operand(op, address, rows, columns, leading, stride):
        if op.name == "HIPBLAS_OP_T":
            return column_major(address, (count, columns, rows), leading, stride).mT
        return column_major(address, (count, rows, columns), leading, stride)

    alpha, beta = (ctypes.c_float.from_address(each).value for each in (alpha, beta))
    result = column_major(c, (count, m, n), ldc, stride_c)
    product = operand(op_a, a, m, k, lda, stride_a) @ operand(op_b, b, k, n, ldb, stride_b)
    result[...] = alpha * product + beta * result
    return (0,)


def operand(rows, columns, form):
    whole = np.random.default_rng(rows).integers(-3, 4, (2, 8, 8)).astype("f")
    whole = {"rows": whole, "columns": whole.mT, "shared": np.broadcast_to(whole[0], (2, 8, 8))}
    return whole[form][:, :rows, :columns]


@pytest.mark.parametrize("x_form", ["rows", "columns"])
@pytest.mark.parametrize("y_form", ["rows", "columns", "shared"])
def test_matmul_describes_its_operands(x_form, y_form, hipblas, monkeypatch):
    monkeypatch.setattr(hipblas.hipblas, "hipblasGemmStridedBatchedEx", gemm)
    monkeypatch.setattr(hipblas, "_handle", lambda runtime: None)
    x, y, result = operand(3, 4, x_form), operand(4, 5, y_form), np.ones((2, 3, 5), "f")
    layouts = [
        layout_of(each.shape, tuple(s // 4 for s in each.strides), dtypes.float32, True, True)
        for each in (x, y)
    ]
    routine = hipblas.HipblasMatmul(None)
    assert all(routine.accepts(i, layout) for i, layout in enumerate(layouts))
    routine.bind(layouts)([SimpleNamespace(address=a.ctypes.data) for a in (x, y, result)], ())
    np.testing.assert_array_equal(result, x @ y)


def test_an_old_rocm_is_refused(hipblas, monkeypatch):
    driver = importlib.import_module("ingle.runtimes.rocm.driver")
    monkeypatch.setattr(driver.hip, "hipGetDeviceCount", lambda: (0, 1))
    monkeypatch.setattr(driver.hip, "hipRuntimeGetVersion", lambda: (0, 60342134))
    with pytest.raises(DeviceError, match=r"ROCm 7 or later, not 6\.3"):
        driver.HipDriver(0)


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="a GPU would act on these made-up arguments")
def test_the_real_bindings_take_the_drivers_arguments(hipblas, run_python):
    """With no GPU, a call that the bindings have converted comes back with HIP's own refusal."""
    if not os.environ.get("CI") and not (LIBRARIES / "libamdhip64.so").exists():
        pytest.skip(f"needs HIP in {LIBRARIES}; set ROCM_PATH")
    program = """
        import ingle
        from ingle.compiler.kernel.ir import Geometry, Kernel
        from ingle.runtimes.launches import LoadedKernel
        from ingle.runtimes.rocm.driver import HipDriver

        driver = object.__new__(HipDriver)
        driver.ordinal, driver._context, driver.stream = 0, 0, None
        calls = {
            "push": (), "allocate": (8,), "allocate_pinned": (8,), "copy": (8, 16, 4),
            "synchronize": (), "load": (b"code",), "unload": ((None, b""),), "record_event": (),
            "seconds_between": (None, None), "make_wait": (0, None), "capture": (print,),
            "open_peer": (driver,), "copy_to_peer": (driver, 8, 16, 4), "wait_for_others": (),
            "others_wait": (),
        }
        direct = {
            "MemFree": (8,), "MemFreeHost": (8,), "EventDestroy": (None,),
            "EventSynchronize": (None,), "GraphLaunch": (None, None), "GraphExecDestroy": (None,),
        }
        attempts = [(getattr(driver, name), arguments) for name, arguments in calls.items()]
        attempts += [(getattr(driver.api, name), arguments) for name, arguments in direct.items()]
        kernel = LoadedKernel(None, None, Kernel("empty"))
        attempts += [(driver.launcher(kernel, Geometry(1)), ()), (ingle.Device.rocm().sync, ())]
        for function, arguments in attempts:
            try:
                function(*arguments)
            except ingle.DeviceError as error:
                print(error)
    """
    *refusals, last = run_python(program, LD_LIBRARY_PATH=str(LIBRARIES)).splitlines()
    assert len(refusals) == 22
    assert all(line.startswith("ROCm reports hipError") for line in refusals)
    assert last == "rocm found no GPU that it can use: HIP reports hipErrorNoDevice"
