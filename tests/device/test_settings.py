import numpy as np
import pytest

import ingle
from ingle import Device

DTYPES = [
    "bool",
    "int8",
    "uint16",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]


def test_default_dtypes(device):
    wide = str(device).startswith(("ndarray", "libtorch"))
    assert device.settings.float_dtype == ingle.asarray(1.0, device=device).dtype == ingle.float32
    assert device.settings.int_dtype == (ingle.int64 if wide else ingle.int32)
    assert ingle.arange(2, device=device).dtype == device.settings.int_dtype
    assert device.settings.matmul_precision == "full"


def test_configure(fresh_flex):
    assert fresh_flex.settings.float_dtype == ingle.float32  # Reading doesn't lock.
    fresh_flex.autodiff().configure(
        float_dtype="Float64",
        int_dtype=np.int16,
        bool_store=ingle.uint8,
        matmul_precision=" TF32",
        quant_scheme="q4s",
        quant_propagation=True,
    )
    whole = ingle.asarray([1, 2], device=fresh_flex)
    assert (whole.dtype, (whole / 2).dtype) == (ingle.int16, ingle.float64)
    assert (whole > 1).tolist() == [False, True]
    settings = fresh_flex.settings
    assert (settings.bool_store, settings.matmul_precision) == (ingle.uint8, "tf32")
    assert (settings.quant_scheme.value, settings.quant_propagation) == ("q4s", True)
    assert Device.flex().settings.float_dtype == ingle.float32


@pytest.mark.parametrize("lock", [lambda d: ingle.ones(1, device=d), lambda d: d.configure()])
def test_settings_lock(fresh_flex, lock):
    lock(fresh_flex)
    with pytest.raises(ingle.DeviceError, match=r"locked, because.*pass dtype= instead"):
        fresh_flex.configure(float_dtype=ingle.float64)
    assert fresh_flex.settings.float_dtype == ingle.float32


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"float_dtype": "int32"}, "must be a float dtype"),
        ({"int_dtype": "uint8"}, "must be a signed integer"),
        ({"float_dtype": "half"}, "not one of Ingle's dtypes"),
        ({"bool_store": "float32"}, "stores bools as bool or uint8"),
        ({"matmul_precision": "fast"}, "matmul_precision is one of"),
        ({"quant_propagation": "no"}, "is a bool"),
    ],
)
def test_a_refused_setting_changes_nothing(fresh_flex, setting, message):
    with pytest.raises(ingle.IngleError, match=message):
        fresh_flex.configure(**{"int_dtype": "int8"} | setting)
    fresh_flex.configure(float_dtype="float16")
    assert fresh_flex.settings.int_dtype == ingle.int32


def test_every_backend_can_be_configured(device, run_python):
    program = """
        import ingle
        device = ingle.Device.default()
        dtype = ingle.float16 if device.supports_dtype("float16") else ingle.float32
        device.seed(1), device.sync(), device.stats(), device.memory_usage(), device.hardware()
        device.configure(float_dtype=dtype)
        print((ingle.arange(3) / 2).dtype == dtype, (ingle.ones(2) * 1.5).tolist())
    """
    assert run_python(program, INGLE_DEVICE=str(device)) == "True [1.5, 1.5]"


@pytest.mark.parametrize("name", DTYPES)
def test_a_dtype_is_kept_or_refused(device, name):
    usage = device.dtype_usage(name)
    assert usage.storage == device.supports_dtype(name)
    assert usage.storage >= usage.arithmetic >= usage.accelerated
    source = ingle.asarray([0, 1, 1], dtype=name, device="flex")
    if not usage.storage:
        with pytest.raises(ingle.DTypeError, match=f"doesn't support {name}"):
            source.to_device(device)
        return
    there = source[::-1].to_device(device)
    assert (there.dtype, there.device) == (source.dtype, device)
    assert there.to_device("ndarray").tolist() == [1, 1, 0]


def test_operands_on_two_devices(device, fresh_flex):
    message = rf"add: operand 2 is on {fresh_flex}, but operand 1 is on {device}.*to_device"
    with pytest.raises(ingle.DeviceMismatchError, match=message):
        ingle.ones(1, device=device) + ingle.ones(1, device=fresh_flex)
