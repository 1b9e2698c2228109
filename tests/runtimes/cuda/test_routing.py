"""Each op reaches the library that is registered for it, with stand-ins that compute nothing."""

import pytest

pytest.importorskip("cuda.bindings")

PROGRAM = """
    import ctypes, importlib.machinery, itertools, sys
    from unittest import mock

    import cuda.pathfinder
    from cuda.bindings import driver as cu, nvrtc

    pinned, addresses = [], itertools.count(1 << 32, 1 << 30)

    def pin(nbytes, flags):
        pinned.append(ctypes.create_string_buffer(nbytes))
        return ctypes.addressof(pinned[-1])

    answers = {
        "cuDriverGetVersion": lambda: 13000,
        "cuDeviceGetName": lambda *_: b"Stand-in",
        "cuDeviceGetAttribute": lambda which, _: 0 if which.name.endswith("MINOR") else 9,
        "cuMemAlloc": lambda nbytes: next(addresses),
        "cuMemHostAlloc": pin,
    }
    for name in dir(cu):
        if name[:2] == "cu" and name[2].isupper():
            answer = answers.get(name, lambda *_: 1)
            setattr(cu, name, lambda *arguments, answer=answer: (0, answer(*arguments)))
    cu.cuInit = lambda flags: (0,)
    nvrtc.nvrtcVersion()  # Loads the real one, while pathfinder still works.
    cuda.pathfinder.load_nvidia_dynamic_lib = lambda name: None

    def find_one_algorithm(*arguments):
        ctypes.c_int32.from_address(arguments[-1]).value = 1

    nvmath, cudnn = mock.MagicMock(), mock.MagicMock(__version__="1")
    nvmath.cublasLt.matmul_algo_get_heuristic = find_one_algorithm
    nvmath.cublasLt.Epilogue.BIAS = nvmath.cublasLt.ReductionScheme.COMPUTE_TYPE = 1
    cudnn.__spec__ = importlib.machinery.ModuleSpec("cudnn", None)
    graph = cudnn.pygraph.return_value
    graph.get_workspace_size.return_value, graph.serialize.return_value = 8, b"plan"
    graph.sdpa.return_value = [mock.MagicMock()] * 2
    sys.modules.update({"nvmath": nvmath, "nvmath.bindings": nvmath, "cudnn": cudnn})

    import ingle
    from ingle.runtimes.cuda.nvrtc import Nvrtc

    Nvrtc.compile = lambda self, source: b"code"
    device = ingle.Device("cuda")

    def launched(function, *shapes, **options):
        operands = [ingle.ones(shape, dtype="float16", device=device) for shape in shapes]
        _, profile = device.profile(lambda: function(*operands, **options), flush=True)
        return {kernel.name for kernel in profile.kernels}

    assert "matmul" in launched(ingle.matmul, (32, 32), (32, 32))
    assert launched(ingle.linear, (32, 32), (32, 32), (32,)) == {"matmul"}
    assert "cudnn_attention" in launched(ingle.attention, *[(8, 4, 1024, 64)] * 3)
    assert "cudnn_convolution" in launched(ingle.conv2d, (1, 3, 20, 20), (8, 3, 7, 7), stride=2)
    print(graph.tensor.call_args.args[0])
"""


def test_ops_reach_cublas_and_cudnn(run_python, tmp_path):
    weight_with_rows_as_channels = [8, 32, 7, 1]
    assert run_python(PROGRAM, INGLE_CACHE_DIR=str(tmp_path)) == str(weight_with_rows_as_channels)
