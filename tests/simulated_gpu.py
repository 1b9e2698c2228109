"""A GPU in NumPy, so that kernels for any target are tested with none. It checks every access.

All of a launch's threads run in step. With `finds_races`, it fails a kernel whose threads share a
cell of shared memory with no barrier between. A value has the shape `(groups, threads, lanes)`.
"""

import ctypes
import dataclasses
import functools

import numpy as np

from ingle import Device
from ingle.backends.cube.backend import CubeBackend
from ingle.core import dtypes
from ingle.device.records import Hardware
from ingle.device.selector import Selector
from ingle.engine import gpu  # noqa: F401 (it registers the routines)
from ingle.engine.runtime import Runtime
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.rtc import gpu_target

_POISON = 0xFF
_NOBODY, _SEVERAL = -1, -2
_ACCESSES = ("load", "store", "atomic")
_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "select": np.where,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "native_exp2": np.exp2,
    "native_max": np.fmax,
    "rem": np.fmod,
    "and_xor": lambda a, b, c: (a & b) ^ c,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "convert": lambda a: a,
}


class _Launch:
    def __init__(self, runtime, kernel, geometry, memories, numbers):
        self.subgroup = runtime.target.subgroup
        self.shape, self.width = (geometry.groups, geometry.x * geometry.y), geometry.x
        assert self.shape[1] <= (kernel.threads or 1024)
        pairs = zip(kernel.parameters, numbers, strict=True)
        self.values = {p: np.full((1, 1, 1), n, p.dtype.numpy) for p, n in pairs}
        self.memory, self.starts = {}, {}
        for buffer, (block, offset) in zip(kernel.buffers, memories, strict=True):
            size = buffer.dtype.itemsize
            self.memory[buffer] = block[: len(block) // size * size].view(buffer.dtype.numpy)[None]
            self.starts[buffer] = offset // size
        for each in kernel.shared:
            raw = np.full((geometry.groups, each.shared_bytes), _POISON, np.uint8)
            self.memory[each] = raw.view(each.dtype.numpy)
        watched = kernel.shared if runtime.finds_races else ()
        self.users = {b: np.full((3, *self.memory[b].shape), _NOBODY, np.int16) for b in watched}
        """Which thread made each kind of access to each cell since the last barrier."""
        self.fetches = [[]]
        self.block(kernel.body, np.ones((*self.shape, 1), bool))

    def value(self, x):
        if x.constant is None:
            return self.values[x]
        wrapped = x.constant % 2**x.dtype.bits if x.dtype.is_integer else x.constant
        return (
            np.array(wrapped, np.uint64 if x.dtype.is_integer else None)
            .astype(x.dtype.numpy)
            .reshape(1, 1, 1)
        )

    def whole(self, x, lanes=None):
        return np.broadcast_to(x, (*self.shape, lanes or x.shape[-1]))

    def block(self, body, active):
        for op, result, args, attr, inner in body:
            values = [self.value(each) for each in args]
            if op == "when":
                if (taken := active & values[0]).any():
                    self.block(inner, taken)
            elif op == "loop":
                self.values[result] = values[0]
                while (going := active & (self.values[result] < values[1])).any():
                    self.block(inner, going)
                    self.values[result] = self.values[result] + values[2]
            elif op == "repeat":
                going = active
                while going.any():
                    self.block(inner, going)
                    going = going & self.value(args[0])
            elif op == "set":
                self.values[args[0]] = np.where(active, values[1], values[0])
            else:
                name = attr if op == "math" else op
                if hasattr(self, f"_{op}"):
                    found = getattr(self, f"_{op}")(result, attr, active, *values)
                else:
                    found = (_FUNCTIONS.get(name) or getattr(np, name))(*values)
                if result is not None:
                    found = np.asarray(found).astype(result.dtype.numpy, copy=False)
                    self.values[result] = np.broadcast_to(found, (*found.shape[:2], result.lanes))

    def _variable(self, result, attr, active, x):
        return x

    _get = _variable

    def _bitcast(self, result, attr, active, x):
        return np.array(x).view(result.dtype.numpy)

    def _pack(self, result, attr, active, x):
        return x.astype(attr.numpy).view(np.uint16)

    def _unpack(self, result, attr, active, x):
        return np.array(x).view(attr.numpy)

    def _ramp(self, result, attr, active):
        return np.arange(result.lanes)[None, None]

    def _lanes(self, result, attr, active, x):
        return x[..., attr[0] : attr[0] + attr[1]]

    def _join(self, result, attr, active, *parts):
        return np.concatenate(np.broadcast_arrays(*parts), -1)

    def _place(self, result, attr, active):
        group, thread = np.indices((*self.shape, 1), sparse=True)[:2]
        return {"group": group, "x": thread % self.width, "y": thread // self.width}[attr]

    def _barrier(self, result, attr, active):
        assert (active == active[:, :1]).all(), "only some of a group's threads reach a barrier"
        for users in self.users.values():
            users[:, active[:, 0, 0]] = _NOBODY

    def note(self, kind, buffer, places, active):
        if (users := self.users.get(buffer)) is None:
            return
        own, threads = users[_ACCESSES.index(kind)], np.nonzero(active)[1]
        before = own[places]
        own[places] = threads
        is_shared = (own[places] != threads) | (before != _NOBODY) & (before != threads)
        own[tuple(each[is_shared] for each in places)] = _SEVERAL
        for other, seen in zip(_ACCESSES, users[:, *places], strict=True):
            if other != kind or kind == "store":
                assert ((seen == _NOBODY) | (seen == threads)).all(), f"a {kind} races a {other}"

    def _shuffle_up(self, result, attr, active, x):
        own = np.arange(self.shape[1])
        return self.whole(x)[:, np.where(own % self.subgroup < attr, own, own - attr)]

    def _shuffle(self, result, attr, active, x):
        return self.whole(x)[:, np.arange(self.shape[1]) ^ attr]

    def places(self, buffer, index, lanes, active):
        """The indices of the active elements, and which those are."""
        if index.shape[-1] < lanes:
            alignment = min(lanes, 16 // buffer.dtype.itemsize)
            assert not (self.whole(index) % alignment)[active.any(-1)].any(), "misaligned"
            index = index + np.arange(lanes)
        active, memory = self.whole(active, lanes), self.memory[buffer]
        index = self.whole(index, lanes)[active].astype(int) + self.starts.get(buffer, 0)
        assert ((index >= 0) & (index < memory.shape[1])).all(), "out of bounds"
        return (np.nonzero(active)[0] if buffer.shared_size else 0, index), active

    def read(self, buffer, index, lanes, active):
        places, active = self.places(buffer, index, lanes, active)
        self.note("load", buffer, places, active)
        found = np.zeros(active.shape, buffer.dtype.numpy)
        found[active] = self.memory[buffer][places]
        return found

    def _load(self, result, attr, active, index, mask=True):
        return self.read(attr.buffer, index, result.lanes, active & mask)

    def _uniform(self, result, attr, active, index):
        return self.read(attr, index, 1, active)

    def _store(self, result, attr, active, index, value, mask=True):
        places, active = self.places(attr.buffer, index, value.shape[-1], active & mask)
        memory, value = self.memory[attr.buffer], self.whole(value)[active]
        self.note("atomic" if attr.combine else "store", attr.buffer, places, active)
        if not attr.combine:
            memory[places] = value
            return None
        # Threads take their turns in a new order each time.
        order, found = np.random.default_rng().permutation(len(value)), np.zeros_like(active, int)
        if result:  # Only one counter is ever fetched.
            found[active] = memory[places] + (value[order].cumsum() - value[order])[order.argsort()]
        shuffled = tuple(np.broadcast_to(each, order.shape)[order] for each in places)
        {"add": np.add, "max": np.maximum}[attr.combine].at(memory, shuffled, value[order])
        return found

    _atomic = _store

    def _fetch(self, result, attr, active, to, start, mask):
        """The memory is poisoned until the copy is awaited."""
        (shared, source), lanes = attr, 16 // attr[0].dtype.itemsize
        places, chosen = self.places(shared, to, lanes, active)
        self.memory[shared][places] = np.full(8, _POISON, np.uint8).view(shared.dtype.numpy)[0]
        data = self.read(source, start, lanes, active & mask)[chosen]
        self.fetches[-1].append((self.memory[shared], places, data))

    def _prefetch_bytes(self, result, attr, active, start, count):
        run = 16 // attr.dtype.itemsize
        self.places(attr, start + count // attr.dtype.itemsize - run, run, active)

    def _await_earlier(self, result, attr, active):
        pass

    def _end_fetches(self, result, attr, active):
        self.fetches.append([])

    def _await_fetches(self, result, attr, active):
        while len(self.fetches) > attr[0] + 1:
            for memory, places, data in self.fetches.pop(0):
                memory[places] = data

    def _pack_word(self, result, attr, active, low, high):
        pair = (np.clip(x, -65504, 65504) if attr[1] else x for x in (low, high))
        low, high = (x.astype(attr[0].numpy).view(np.uint16).astype(np.uint32) for x in pair)
        return low | high << 16

    def _pick_bytes(self, result, attr, active, word, _, order):
        return sum((word >> 8 * (order >> 4 * i & 3) & 255) << 8 * i for i in range(4))

    def _word_fma(self, result, attr, active, *words):
        a, b, c = (np.array(x).view(dtypes.bfloat16.numpy).astype(float) for x in words)
        return (a * b + c).astype(dtypes.bfloat16.numpy).view(np.uint32)

    def _load_matrices(self, result, attr, active, row):
        groups, (shared, is_transposed) = self.shape[0], attr
        matrices = self.read(shared, row, 8, active).reshape(groups, -1, 4, 8, 8)
        matrices = np.ascontiguousarray(matrices.swapaxes(-1, -2) if is_transposed else matrices)
        words = matrices.view(np.uint32).reshape(groups, -1, 4, 32)
        return words.swapaxes(-1, -2).reshape(groups, -1, 4)

    def matrices(self, x, dtype=None, rows=2):
        """Each warp's matrix, from its accumulators or from its words of `dtype`."""
        x = np.ascontiguousarray(self.whole(x))
        x = x.view(dtype.numpy).astype(float) if dtype else x
        by_thread = x.reshape(self.shape[0], -1, 8, 4, x.shape[-1] // (2 * rows), rows, 2)
        return by_thread.transpose(0, 1, 5, 2, 4, 3, 6).reshape(*by_thread.shape[:2], 8 * rows, -1)

    def accumulators(self, x):
        split = x.reshape(*x.shape[:2], 2, 8, -1, 4, 2)
        return split.transpose(0, 1, 3, 5, 4, 2, 6).reshape(*self.shape, -1)

    def _warp_product(self, result, attr, active, sums, left, right):
        a, b = self.matrices(left, attr), self.matrices(right, attr, rows=1)
        return self.accumulators(self.matrices(sums) + a @ b.swapaxes(-1, -2))

    def in_shared(self, matrix, form, start, lines):
        """For each warp, these lines along the inner axis."""
        k, start = np.arange(16 * form.steps), self.whole(start)[:, ::32, :, None]
        steps, lines = np.array([matrix.step(i // 16) for i in k]), lines[..., None]
        if matrix.is_transposed:
            place = start + steps + k % 16 * 64 + lines // 64 * matrix.slab + lines % 64
        else:
            place = start + steps + k % 16 + lines * 64
        place = place ^ (place >> 6 & 7) << 3
        bits = self.memory[matrix.buffer][np.arange(self.shape[0])[:, None, None, None], place]
        return bits.view(form.dtype.numpy).astype(float)

    def _warpgroup_product(self, result, form, active, left, right, *sums):
        if form.left:
            lines = np.arange(self.shape[1] // 32)[:, None] % 4 * 16 + np.arange(16)
            a = self.in_shared(form.left, form, left * active, lines)
        else:
            a = self.matrices(left, form.dtype)
        b = self.in_shared(form.right, form, right * active, np.arange(2 * result.lanes))
        return self.accumulators(a @ b.swapaxes(-1, -2) + sum(map(self.matrices, sums)))


class SimulatedRuntime(Runtime):
    name = toolchain = "simulated"

    def __init__(self, target, finds_races):
        self.target, self.finds_races = target, finds_races

    def hardware(self):
        return Hardware("NumPy", "gpu")

    def allocate(self, nbytes):
        memory = np.full(nbytes, _POISON, np.uint8)
        return RawBlock(memory.ctypes.data, memory)

    def write(self, storage, array):
        ctypes.memmove(storage.address, array.ctypes.data, array.nbytes)

    def read(self, requests):
        for storage, array in requests:
            ctypes.memmove(array.ctypes.data, storage.address, array.nbytes)

    def copy(self, target, source, nbytes):
        ctypes.memmove(target.address, source.address, nbytes)

    def render(self, kernel):
        assert sum(each.shared_bytes for each in kernel.shared) <= self.target.shared_bytes
        return ""

    def compile(self, source):
        return b""

    def load(self, binary, kernel):
        return kernel

    def free(self, block):
        pass

    def launcher(self, kernel, geometry, numbers):
        def launch(buffers, scalars):
            memories = [(each.block.owner, each.address - each.block.address) for each in buffers]
            with np.errstate(all="ignore"):
                _Launch(self, kernel, geometry, memories, [*scalars, *numbers])

        return launch


@functools.cache
def simulated(matrix_units, name="simulated"):
    """It takes the routines of the runtime whose `name` it has."""
    target = gpu_target(32, 2, dtypes.float16, dtypes.bfloat16)
    changes = {"shared_bytes": 163 << 10, "starts_early": bool(matrix_units)}
    target = dataclasses.replace(target, matrix_units=matrix_units, **changes)
    device = open_simulated(f"{name} {matrix_units}", target, finds_races=not matrix_units)
    device._backend.families = (name, *device._backend.families)
    device._backend.runtime.matmul_dtypes = dtypes.FLOATS * (name == "wgpu")
    return device


def open_simulated(name, target, finds_races=True):
    selector = Selector("cpu", 0, f"simulated {name}")
    return Device._of(CubeBackend(selector, SimulatedRuntime(target, finds_races)))


def kernels_of(device, work):
    _, profile = device.profile(work, flush=True)
    return [kernel.name for kernel in profile.kernels]
