"""Custom kernels on cube."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ingle
from ingle import extension
from ingle.extension import Spec, kernel

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op.py"


def with_kernel(function, rule=lambda x, *rest: x):
    @extension.op
    def custom(*operands):
        return rule(*operands)

    custom.implementation("cube")(function)
    return custom


def drawn(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_the_example(device, monkeypatch, capsys):
    monkeypatch.setenv("INGLE_DEVICE", str(device))
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert "[1.0, 0.0, 0.5, 0.0, -0.25]" in printed
    assert ("custom_echo" in printed) != str(device).startswith("libtorch")
    operands = [ingle.asarray(drawn(size)) for size in (37, 3)]
    ours, decomposed = (
        ingle.value_and_grad(lambda *xs, f=example[name]: (f(*xs) ** 2).sum(), (0, 1))(*operands)
        for name in ("echo", "echo_in_other_ops")
    )
    for mine, theirs in zip((ours[0], *ours[1]), (decomposed[0], *decomposed[1]), strict=True):
        np.testing.assert_allclose(mine.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2049,), (5, 1), (2, 3, 19), (0, 4)])
def test_own_positions_broadcast_and_numbers_pass(cube, shape):
    op = with_kernel(lambda x, row, column, n: kernel.tanh(x[...] * row[...]) + column[...] * n)
    x = drawn(*shape)
    row, column = drawn(*shape[-1:]), drawn(*shape[:-1], *(1,) * bool(shape))
    result = op(*[ingle.asarray(each, device=cube) for each in (x, row, column)], 3)
    np.testing.assert_allclose(result.numpy(), np.tanh(x * row) + column * 3, atol=1e-6)


def test_new_sizes_and_numbers_compile_nothing(cube):
    op = with_kernel(lambda x, n: x[...] * n + x.shape[0])
    compiled = []
    for size in (5, 9, 3000):
        x = ingle.asarray(np.ones(size, np.float32), device=cube)
        assert op(x, size / 2).numpy().tolist() == [size * 1.5] * size
        compiled.append(cube.stats().kernels_compiled)
    assert len(set(compiled)) == 1


def test_indices_are_clamped(cube):
    op = with_kernel(lambda at, x: x[at[...], -5], lambda at, x: Spec(at.shape, x.dtype))
    x = ingle.asarray([[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]], device=cube)
    for dtype, values in [("int32", [-(2**31), 1, 2**31 - 1, 0]), ("uint32", [0, 1, 2**32 - 1, 0])]:
        assert op(ingle.asarray(values, dtype=dtype, device=cube), x).tolist() == [1, 2, 3, 1]


def test_nested_loops_and_several_results(cube):
    def nearest(points, centres):
        (i,) = kernel.position()

        def closer(best, c):
            squares = lambda total, d: total + (points[i, d] - centres[c, d]) ** 2  # noqa: E731
            distance = kernel.fold(points.shape[1], squares, 0.0)
            return kernel.minimum(distance, best[0]), kernel.where(distance < best[0], c, best[1])

        return kernel.fold(centres.shape[0], closer, (np.inf, 0))

    op = with_kernel(nearest, lambda p, c: (Spec(p.shape[:1], p.dtype), Spec(p.shape[:1], "int32")))
    points, centres = drawn(50, 3), drawn(3, 7).T
    distance, index = op(
        ingle.asarray(points, device=cube), ingle.asarray(centres.T, device=cube).T
    )
    expected = ((points[:, None] - centres) ** 2).sum(-1)
    assert index.tolist() == expected.argmin(1).tolist()
    np.testing.assert_allclose(distance.numpy(), expected.min(1), rtol=1e-4, atol=1e-7)


def test_each_element_may_loop_its_own_count(cube):
    op = with_kernel(lambda n: kernel.fold(n[...], lambda pair, _: (pair[1], sum(pair)), (0, 1))[0])
    assert op(ingle.asarray([10, 0, -3, 1, 7], device=cube)).tolist() == [55, 0, 0, 1, 13]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "float16", "bfloat16"])
def test_arithmetic_means_what_it_does_on_tensors(cube, dtype):
    if not cube.supports_dtype(dtype):
        pytest.skip(f"{cube} lacks {dtype}")

    def formula(x, y):
        return (x * 7 - 3) // y + (100 % y) * (x > y) + (x / 3).astype(x.dtype)

    x, y = (ingle.asarray(v, dtype=dtype, device=cube) for v in ([0, 9, 100, 127], [3, 0, 7, 1]))
    result = with_kernel(lambda x, y: formula(x[...], y[...]))(x, y)
    np.testing.assert_array_equal(*[each.tolist() for each in (result, formula(x, y))])


def test_a_new_implementation_replaces_the_old(cube):
    op, x = with_kernel(lambda x: x[...] + 1), ingle.asarray([1.0], device=cube)
    assert op(x).item() == 2
    op.implementation("cube")(lambda x: x[...] + 2)
    assert op(x).item() == 3


def leaks(x):
    kept = []
    kernel.fold(2, lambda total, k: kept.append(total + 1) or total, 0.0)
    return kept[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "a whole tensor"),
        (lambda x: 1 if x[...] > 0 else 0, "use kernel.where"),
        (lambda x: sum(x[k] for k in range(x.shape[0])), "loop with kernel.fold"),
        (lambda x: sum(x), "loop with kernel.fold"),
        (lambda x: x[0, 0], "2 indices can't read a tensor of 1 axes"),
        (lambda x: x[x[0]], "must be an integer, not float32"),
        (lambda x: x[...] << 1, "bitwise_left_shift"),
        (lambda x: x[...] + "1", "elements and numbers"),
        (lambda x: (x[...], x[...]), "gives 2 results, not 1"),
        (lambda x: kernel.fold(2, lambda total, k: total + x[k], 0), "gives float32 for int32"),
        (lambda x: kernel.fold(2, lambda total, k: (total, k), 0), "step must return"),
        (leaks, "has left its loop"),
    ],
)
def test_mistakes_show_at_the_call(cube, function, message):
    with pytest.raises(ingle.IngleError, match=message):
        with_kernel(function)(ingle.ones(8, device=cube))


def test_what_a_kernel_cannot_do(cube):
    x = ingle.ones(8, device=cube)
    with pytest.raises(ingle.ExtensionError, match="need one shape"):
        with_kernel(lambda x: (1, 2), lambda x: (x, Spec((), x.dtype)))(x)
    with pytest.raises(ingle.UnsupportedError, match="empty"):
        with_kernel(lambda x, y: y[0])(x, x[:0])
    with pytest.raises(ingle.ExtensionError, match="only inside"):
        kernel.position()
