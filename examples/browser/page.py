"""What a program can use of the page: `device`, `target`, `plot` and `draw`."""

import asyncio
import contextlib
import functools
import linecache
import traceback

import numpy as np
import worker
from pyodide.code import eval_code_async
from pyodide.ffi import to_js

import ingle
from ingle import Device

_FILENAME = "program.py"

device = Device.flex()
target = None
"""The picture, as a float32 array of rows by columns by red, green and blue, from 0 to 1."""
_gpu = _task = None


async def plot(step, loss):
    """Add a point to the curve. Like any `await`, it lets the Stop button work."""
    (value,) = await ingle.read_async(loss)
    worker.plot(step, value.item())
    await asyncio.sleep(0)


async def draw(picture):
    """Show a tensor like `target`."""
    worker.draw(await _bitmap(picture))


async def _bitmap(picture):
    if picture.ndim != 3 or picture.shape[2] != 3:
        raise ValueError(f"draw: a picture is rows by columns by 3, not {picture.shape}")
    (height, width, _), picture = picture.shape, picture.astype(ingle.float32)
    if _gpu and worker.can_paint and picture.device.inner() == device:
        await device.sync_async()
        return _painter(width, height)(ingle.wgpu.as_buffer(picture))
    (colours,) = await ingle.read_async((picture.clip(0, 1) * 255).round().astype(ingle.uint8))
    opaque = np.pad(colours, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    return await worker.bitmap(to_js(opaque.tobytes()), width)


@functools.lru_cache(4)
def _painter(width, height):
    return worker.painter(_gpu, width, height)


async def open_device():
    global device, _gpu
    try:
        device, (_, _gpu, _) = await Device.wgpu_options().init_with_setup_async()
    except ingle.WgpuInitError as error:
        notice = f"WebGPU isn't available, so this runs on the CPU, with flex. {error}."
        worker.ready("flex · NumPy on the CPU", notice)
    else:
        hardware = device.hardware()
        worker.ready(f"WebGPU · {hardware.name}{' (software)' * (hardware.kind == 'cpu')}", "")


async def run(code, image):
    global target, _task
    pixels = np.frombuffer(image.data.to_bytes(), np.uint8).reshape(image.height, image.width, 4)
    target = pixels[..., :3] / np.float32(255)
    linecache.cache[_FILENAME] = len(code), None, code.splitlines(keepends=True), _FILENAME
    _task = asyncio.current_task()
    try:
        await eval_code_async(code, {"__name__": "__main__"}, filename=_FILENAME)
    except asyncio.CancelledError:
        worker.ended("Stopped")
    except BaseException as error:
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [frame for frame in described.stack if frame.filename == _FILENAME]
        worker.ended("Failed", "".join(described.format(chain=False)).rstrip())
        with contextlib.suppress(IndexError):
            await device.sync_async()  # If it is lost, this raises, and the page starts afresh.
    else:
        worker.ended("Finished")


def stop():
    if _task:
        _task.cancel()
