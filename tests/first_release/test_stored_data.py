"""What the first release stored opens whole, and what is pickled now names public paths only.

That release wrote the files here, by running this one as a script. Never write them again.
If a test can't get an attribute of a module, see `ingle.core.old_pickles`.
"""

import functools
import importlib
import inspect
import pickle
import pickletools
import typing
from pathlib import Path

import numpy as np
import pytest

import ingle
from ingle import Device, Tensor, nn, optim, store
from ingle.optim import schedules

HERE = Path(__file__).parent
FLEX = Device.flex()
NAMESPACES = ["ingle"] + [
    f"ingle.{name}"
    for name in (
        *("fft", "linalg", "nn", "nn.init", "optim", "optim.schedules", "random", "shapes"),
        *("store", "testing", "extension", "remote", "wgpu"),
    )
]
SETTINGS = {
    "in_features": 2, "out_features": 2, "in_channels": 2, "out_channels": 2, "kernel_size": 1,
    "num_embeddings": 2, "embedding_dim": 2, "output_size": 2, "num_features": 2, "num_groups": 2,
    "num_channels": 2, "normalized_shape": 2, "input_size": 2, "hidden_size": 2, "embed_dim": 2,
    "num_heads": 1, "d_model": 2, "nhead": 1, "dim_feedforward": 2, "num_layers": 1, "width": 2,
    "hidden_width": 2, "head_width": 2, "upscale_factor": 2, "scale_factor": 2,
    "in1_features": 2, "in2_features": 2, "activation": "gelu", "device": FLEX,
}  # fmt: skip


def public_names():
    """Every class and function, and the methods of the main classes."""
    found = {
        (namespace, name): getattr(module, name)
        for namespace, module in zip(
            NAMESPACES, map(importlib.import_module, NAMESPACES), strict=True
        )
        for name in module.__all__
    }
    for cls in Tensor, Device:
        methods = inspect.getmembers(cls, inspect.isfunction)
        found |= {("ingle", f"{cls.__name__}.{n}"): f for n, f in methods if n[0] != "_"}
    return {
        key: each
        for key, each in found.items()
        if inspect.isfunction(each) or inspect.isclass(each)
    }


def layer(kind):
    if kind in (nn.TransformerEncoder, nn.TransformerDecoder):
        return kind(layer(getattr(nn, f"{kind.__name__}Layer")), 1)
    if kind.__name__ == "LocalResponseNorm":  # `Upsample` has a `size` too, and mustn't get one.
        return kind(3)
    FLEX.seed(0)
    names = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in SETTINGS.items() if name in names})


def train(model, optimizer):
    optimizer.step((model(ingle.ones((3, 2), device=FLEX)) ** 2).sum().backward())


def run(kind=optim.AdamW, steps=2, **settings):
    FLEX.seed(1)
    model = nn.Sequential(nn.Linear(2, 4, device=FLEX.autodiff()), nn.Dropout(0.25), nn.Tanh())
    optimizer = kind(model.parameters(), **settings)
    for _ in range(steps):
        train(model, optimizer)
    return model, optimizer


def error_of(function, *arguments):
    with pytest.raises(ingle.IngleError) as caught:
        function(*arguments)
    return caught.value


def matrix():
    return ingle.asarray([[2.0, 1.0], [1.0, 3.0]], device=FLEX)


def leaf():
    return ingle.asarray(matrix(), device=FLEX.autodiff()).require_grad()


def quantized():
    scheme = ingle.QuantScheme("q4s", 2, "float16", global_scale=True)
    return {"plain": matrix().quantize(), "blocks": matrix().quantize(scheme).T}


def graph():
    device = Device.capture()
    with device.capture_scope() as scope:
        x = ingle.asarray(np.zeros((2, 2), np.float32), device=device)
        return scope.complete(x, ingle.softmax(x @ matrix().to_device(device)))


def objects():
    x, holder = matrix(), nn.Identity()
    holder.functions = [ingle.gelu, ingle.linalg.inv, ingle.fft.rfft, nn.LayerNorm, Tensor.exp]
    kinds = [kind for _, kind in inspect.getmembers(nn, inspect.isclass)]
    return {
        "tensors": [x, x.astype("bfloat16"), x > 1, leaf()],
        "quantized": quantized(),
        "dtypes": [ingle.bool, ingle.bfloat16, ingle.uint8, ingle.complex128],
        "devices": [
            Device("ndarray:2"),
            FLEX.autodiff().gradient_checkpointing(),
            Device("vulkan:discrete:1"),
            Device.remote("ws://127.0.0.1:3000", 1),
        ],
        "values": [
            ingle.Sharding.split(1, blocks=3),
            ingle.QuantScheme("e4m3"),
            ingle.TensorData([1, 2]),
            ingle.Distribution.normal(0, 2),
            ingle.Tolerance(1e-3, 1e-4),
            FLEX.id,
            FLEX.settings,
            FLEX.dtype_usage(ingle.float32),
            *ingle.TimingMethod,
            ingle.finfo(ingle.float32),
            ingle.iinfo(ingle.int8),
            graph().inputs,
        ],
        "results": [
            ingle.topk(x, 1),
            *(f(x) for f in (ingle.unique_all, ingle.unique_counts, ingle.unique_inverse)),
            *(getattr(ingle.linalg, name)(x) for name in ("eigh", "qr", "slogdet", "svd")),
        ],
        "errors": [
            type(error)("message")
            for error in (
                error_of(x.reshape, (3,)),
                error_of(ingle.linalg.cholesky, -x),
                error_of(store.load, HERE / "absent"),
                error_of(nn.Identity().load_state_dict, {"x": x}),
                error_of(FLEX.capture_scope),
                error_of(getattr, ingle, "cat"),
                error_of(ingle.from_dlpack, 1),
            )
        ],
        "holder": holder,
        "layers": {kind.__name__: layer(kind) for kind in kinds if issubclass(kind, nn.Module)},
        "runs": [run(), run(optim.Adam), run(optim.SGD, momentum=0.5), run(optim.RMSprop)],
        "graph": graph(),
    }


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, Tensor):
        for name in "dtype", "device", "requires_grad", "scheme":
            assert_same(getattr(found, name), getattr(expected, name))
        np.testing.assert_allclose(found.tolist(), expected.tolist(), 1e-5, 1e-7)
    elif isinstance(expected, ingle.CapturedGraph):
        assert_same(found.run(matrix()), expected.run(matrix()))
    elif isinstance(expected, nn.Module):
        assert repr(found) == repr(expected)
        assert_same(*({k: v for k, v in vars(m).items() if k[0] != "_"} for m in (found, expected)))
        assert_same(found.state_dict(), expected.state_dict())
    elif isinstance(expected, optim.Optimizer):
        assert_same(found.state_dict(), expected.state_dict())
    elif isinstance(expected, dict):
        assert_same(*(sorted(each.items(), key=lambda item: item[0]) for each in (found, expected)))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, Device | Exception):
        assert repr(found) == repr(expected)
    else:
        assert np.all(found == expected)


def modules_named(data):
    """Protocol 2 writes each module beside its name."""
    opcodes = pickletools.genops(data)
    return {argument.split()[0] for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}


def load(name):
    return pickle.loads((HERE / name).read_bytes())


def test_old_pickles_of_classes_and_functions_give_todays():
    names = load("names.pickle")
    assert names.pop(("ingle", "ChainedAssignmentWarning")) is UserWarning
    for (namespace, name), found in names.items():
        module = importlib.import_module(namespace)
        todays = functools.reduce(getattr, name.split("."), module)
        assert found is todays or found is todays.__wrapped__, name


def test_old_pickles_of_objects_open_whole():
    found, expected = load("objects.pickle"), objects()
    assert len(found.pop("gradients")) == 1
    expected["layers"] = {name: expected["layers"][name] for name in found["layers"]}
    assert_same(found, expected)


def test_an_old_pickled_run_goes_on():
    found, expected = load("objects.pickle")["runs"][0], run()
    for each in found, expected:
        FLEX.seed(2)
        train(*each)
    assert_same(found, expected)


def test_old_pickles_open_before_ingle_is_imported(run_python):
    program = f"""
        import pickle, pathlib
        for name in "objects.pickle", "names.pickle":
            pickle.loads(pathlib.Path({str(HERE)!r}, name).read_bytes())
        import ingle
        print(ingle.jit(lambda: 1)())
    """
    assert run_python(program) == "1"


def test_no_other_missing_module_is_made_up():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("ingle.backend.absent")
    with pytest.raises(ImportError):
        from ingle.backend.selector import absent  # noqa: F401


def test_an_old_checkpoint_goes_on():
    model, optimizer = run(steps=0)
    assert store.load_checkpoint(HERE / "run.safetensors", model=model, optimizer=optimizer) == 2
    train(model, optimizer)
    assert_same((model, optimizer), run(steps=3))


def test_old_quantized_weights_load():
    assert_same(store.load(HERE / "quantized.safetensors", device=FLEX), quantized())


def test_an_old_graph_file_loads():
    assert_same(ingle.CapturedGraph.load(HERE / "softmax.ingle"), graph())


def test_new_pickles_name_public_paths_only():
    same = [objects(), public_names()]
    others = [
        ingle.jit(ingle.gelu),
        ingle.jit(layer(nn.Linear)),
        run(lr=schedules.warmup(schedules.cosine(0.1, 9), 3)),
        FLEX.profile(lambda: matrix() * 2)[1],
        leaf().sum().backward(),
        FLEX.stats(),
        FLEX.memory_usage(),
        FLEX.hardware(),
    ]
    data = pickle.dumps([same, others], protocol=2)
    assert {each for each in modules_named(data) if each.startswith("ingle")} <= set(NAMESPACES)
    assert_same(pickle.loads(data)[0], same)


def test_objects_have_public_paths_before_their_classes_are_asked_for(run_python):
    program = """
        import ingle, pickle, pickletools
        x = ingle.ones((2, 2), device="flex")
        made = [x, x.quantize(), x.dtype, x.device.autodiff(), x.device.id, x.device.settings]
        made += [ingle.topk(x, 1), ingle.nn.TransformerEncoderLayer(2, 1, 2, device="flex")]
        opcodes = pickletools.genops(pickle.dumps(made, protocol=2))
        print(*{argument.split()[0] for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"})
    """
    named = run_python(program).split()
    assert {each for each in named if each.startswith("ingle")} <= set(NAMESPACES)


def test_a_public_record_keeps_its_type_hints():
    assert typing.get_type_hints(ingle.TopK) == {"values": Tensor, "indices": Tensor}
    assert typing.get_type_hints(ingle.QuantScheme)["block"] == tuple[int, ...] | None


if __name__ == "__main__":
    gradients = {"gradients": leaf().sum().backward()}
    (HERE / "objects.pickle").write_bytes(pickle.dumps(objects() | gradients))
    (HERE / "names.pickle").write_bytes(pickle.dumps(public_names()))
    model, optimizer = run()
    store.save_checkpoint(HERE / "run.safetensors", info=2, model=model, optimizer=optimizer)
    store.save(HERE / "quantized.safetensors", quantized())
    graph().save(HERE / "softmax.ingle")
