import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import ingle
from ingle import Device
from ingle.device.host_memory import array_of
from ingle.tensor import interop

pytestmark = pytest.mark.minimums

HOST = (1, 0)
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def sharing(device):
    """Each device whose memory another library can use."""
    if (device.hardware().kind == "gpu" and "cuda" not in str(device)) or "wgpu" in repr(device):
        pytest.skip(f"{device} exchanges copies")
    return device


@pytest.fixture
def theirs(sharing, torch):
    """PyTorch's name for the same memory."""
    if sharing.hardware().kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return "cuda" if sharing.hardware().kind == "gpu" else "cpu"


@pytest.fixture
def on_host(sharing):
    if sharing.hardware().kind != "cpu":
        pytest.skip(f"{sharing} has memory of its own")
    return sharing


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[1:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "one element": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpy_both_ways(device, view):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    exported = np.from_dlpack(view(ingle.asarray(array, device=device) + 0), device="cpu")
    np.testing.assert_array_equal(exported, view(array), strict=True)
    imported = ingle.from_dlpack(view(array), device=device)
    assert imported.device == device
    np.testing.assert_array_equal((imported + 0).numpy(), view(array), strict=True)


@pytest.mark.parametrize("name", DTYPES)
def test_pytorch_both_ways(sharing, theirs, torch, name):
    if not sharing.supports_dtype(name):
        pytest.skip(f"{sharing} lacks {name}")
    exported = torch.from_dlpack(ingle.asarray([1, 0, 1], dtype=name, device=sharing))
    assert (exported.dtype, exported.device.type) == (getattr(torch, name), theirs)
    assert exported.tolist() == [1, 0, 1]
    back = ingle.from_dlpack(exported, device=sharing)
    assert (back.dtype.name, back.tolist()) == (name, [1, 0, 1])


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_gpus_complex_export_interleaves_the_parts(on_host, shape):
    array = (np.arange(1, np.prod(shape) + 1).reshape(shape) * (1 + 2j)).astype(np.complex64)
    x = ingle.permute_dims(ingle.asarray(array, device=on_host), tuple(range(len(shape)))[::-1])
    np.testing.assert_array_equal(
        array_of(interop._copied_on_device(x, None)), array.T, strict=True
    )


def test_nothing_is_copied(sharing, theirs, torch):
    source = torch.arange(6.0, device=theirs).reshape(2, 3).T
    x = ingle.from_dlpack(source, device=sharing, copy=False)
    assert torch.from_dlpack(x).data_ptr() == source.data_ptr()
    ours = x * 2
    assert torch.from_dlpack(ours).data_ptr() == torch.from_dlpack(ours).data_ptr()


def test_a_foreign_array_finds_a_device(theirs, torch):
    source = torch.arange(3.0, device=theirs)
    assert torch.from_dlpack(ingle.from_dlpack(source)).data_ptr() == source.data_ptr()
    assert ingle.from_dlpack(source, device="ndarray").tolist() == [0, 1, 2]


def test_negative_strides_reach_pytorch(sharing, theirs, torch):
    assert torch.from_dlpack(ingle.arange(3, device=sharing)[::-1]).tolist() == [2, 1, 0]


def test_streams_are_ordered(sharing, theirs, torch):
    if theirs != "cuda":
        pytest.skip("the host has no streams")
    x = ingle.ones((4096, 4096), device=sharing)
    with torch.cuda.stream(torch.cuda.Stream()):
        for scale in range(1, 4):
            exported = torch.from_dlpack(x @ x * float(scale))
            assert exported.min().item() == 4096 * scale
            produced = exported @ exported
            assert ingle.from_dlpack(produced, device=sharing).min().item() == 4096**3 * scale**2


def test_updates_leave_the_other_library_alone(sharing, theirs, torch):
    source = torch.zeros(4, device=theirs)
    imported, ours = ingle.from_dlpack(source, device=sharing), ingle.zeros(4, device=sharing) + 0
    for step in range(3):
        exported = torch.from_dlpack(ours)
        for x in (imported, ours):
            x += 1
            x[0] = 9.0
        sharing.sync()
        assert exported.tolist()[1:] == [step] * 3
    assert source.tolist() == [0, 0, 0, 0]


def test_copy_true_shares_nothing(sharing, theirs, torch):
    source = torch.zeros(3, device=theirs)
    shared = ingle.from_dlpack(source, device=sharing)
    copies = [
        ingle.from_dlpack(source, device=sharing, copy=True),
        ingle.from_dlpack(shared, copy=True),
        copy.deepcopy(shared),
        torch.from_dlpack(shared.__dlpack__(copy=True)),
    ]
    sharing.sync()
    source += 1
    assert [each.tolist() for each in copies] == [[0, 0, 0]] * 4


def test_memory_lives_while_either_side_holds_it(on_host):
    array = np.arange(2000.0)
    alive, x = weakref.ref(array), ingle.from_dlpack(array, device=on_host)
    del array
    exported = np.from_dlpack(x)
    del x
    gc.collect()
    assert exported[-1] == 1999
    assert alive() is not None
    del exported
    on_host.sync()
    assert alive() is None


def test_an_unused_capsule_frees_its_memory(fresh_flex):
    capsule = ingle.ones(4096, device=fresh_flex).__dlpack__()
    assert fresh_flex.memory_usage().number_allocs == 1
    del capsule
    assert fresh_flex.memory_usage().number_allocs == 0


def test_read_only_memory_stays_so(on_host):
    frozen = np.frombuffer(bytes(16), np.float32)
    assert not np.from_dlpack(ingle.from_dlpack(frozen, device=on_host)).flags.writeable


def test_exit_with_exports_alive(device, run_python):
    program = """
        import ingle, numpy as np
        x = ingle.arange(3.0) * 2
        exported, capsule = np.from_dlpack(x, device="cpu"), x.__dlpack__()
        imported = ingle.from_dlpack(exported) + 1
        del x
        print(exported.tolist())
    """
    assert run_python(program, INGLE_DEVICE=str(device)) == "[0.0, 2.0, 4.0]"


def test_a_producer_from_before_version_one():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3.0).__dlpack__()

        def __dlpack_device__(self):
            return HOST

    assert ingle.from_dlpack(Old(), device="flex").tolist() == [0, 1, 2]


def test_refusals():
    x = ingle.arange(3, device="flex")
    with pytest.raises(BufferError, match="needs a copy"):
        x[::-1].__dlpack__(copy=False)
    with pytest.raises(BufferError, match=r"not to \(2, 0\)"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="no streams"):
        x.__dlpack__(stream=5)
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        ingle.from_dlpack([1, 2])
    with pytest.raises(BufferError, match="copy=False"):
        ingle.from_dlpack(np.ones(2), device=Device.group(["flex", "flex"]), copy=False)


def test_a_dtype_that_ingle_lacks(torch):
    with pytest.raises(ingle.DLPackError, match="can't read type code"):
        ingle.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fn))


@pytest.mark.parametrize("name", ["bool", "uint32", "bfloat16", "float32"])
def test_pickling(device, name):
    if not device.supports_dtype(name):
        pytest.skip(f"{device} lacks {name}")
    x = ingle.asarray([[1, 0, 1]], dtype=name, device=device).T
    first, second = pickle.loads(pickle.dumps([x, x]))
    assert first is second
    assert (first.device, first.dtype, first.tolist()) == (device, x.dtype, x.tolist())


def test_a_pickle_opens_in_another_process(run_python):
    w = ingle.asarray([3.0], device=Device.ndarray().autodiff()).require_grad()
    program = f"""
        import pickle
        w = pickle.loads({pickle.dumps(w * 2)!r})
        print(w.device, w.grad((w * w).backward()).tolist())
    """
    assert run_python(program) == "ndarray [12.0]"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_updated_alone(device, duplicate):
    x = ingle.zeros(2, device=device)
    y = duplicate(x)
    y += 1
    x[0] = 5.0
    assert (x.tolist(), y.tolist()) == ([5, 0], [1, 1])
    assert duplicate(y * 1j).tolist() == [1j, 1j]


def test_a_deep_copy_of_a_leaf_is_another_leaf(device):
    w = ingle.asarray([3.0], device=device.autodiff()).require_grad()
    twin = copy.deepcopy(w)
    grads = (twin * 2 + copy.copy(w) * 5).backward()
    assert (twin.grad(grads).item(), w.grad(grads).item()) == (2, 5)
