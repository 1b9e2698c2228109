"""Work that is tiny, new or one long loop runs without a plan for the whole, and gives the same."""

import gc
import itertools

import numpy as np
import pytest

import ingle
from ingle import testing
from ingle.engine import plan_cache
from ingle.ir import ops
from ingle.tensor.route_tables import ROUTES

ELEMENTWISE = sorted((op for op in ops.PRIMITIVES if op.elementwise), key=str)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.3, 1e-30, 7e4, np.inf, -np.inf, np.nan]


@pytest.fixture
def cpu(open_device):
    gc.collect()  # An optimizer that is still alive would have the device plan more.
    (device := open_device("cpu")).sync()
    return device


@pytest.fixture
def planned_sizes(monkeypatch):
    """The number of slots in each plan that is made."""
    sizes, real = [], plan_cache.make_plan

    def make_plan(kernels, device, key, *rest):
        sizes.append(len(key[0]))
        return real(kernels, device, key, *rest)

    monkeypatch.setattr(plan_cache, "make_plan", make_plan)
    return sizes


def bits(x):
    values = x.numpy()
    return np.where(values != values, np.zeros_like(values), values).tobytes(), x.dtype, x.shape


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8"])
@pytest.mark.parametrize("op", ELEMENTWISE, ids=str)
def test_every_tier_gives_the_same_elementwise_bits(cpu, planning_everything, op, dtype):
    function, arity = getattr(ingle, op.name, None), len(op.operand_names)
    if arity > 2 or op.name in ("cast", "bitcast", "real", "imag", "to_complex"):
        pytest.skip("the op table's rows check it below")
    rng = np.random.default_rng(0)
    grid = np.array([*itertools.product(SPECIAL, SPECIAL), *rng.normal(0, 9, (200, 2))])
    operands = [ingle.asarray(grid[:, i], device=cpu).astype(dtype) for i in range(arity)]
    cpu.sync()
    try:
        at_once = bits(function(*operands))
    except ingle.DTypeError:
        pytest.skip(f"{op} doesn't take {dtype}")
    with planning_everything(cpu):
        queued = [x.copy() * 1 for x in operands]  # An op on these is queued too.
    first_run = bits(function(*queued))
    with planning_everything(cpu):
        assert at_once == first_run == bits(function(*operands))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["add", "multiply", "divide", "abs", "exp", "sqrt", "equal"])
def test_small_complex_ops_have_the_kernels_bits(cpu, planning_everything, name, dtype):
    rng = np.random.default_rng(0)
    parts = np.array([*itertools.product(SPECIAL, SPECIAL), *rng.normal(0, 9, (200, 2))])
    values = parts.view("complex128")[:, 0].astype(dtype)
    count = 1 if name in ("abs", "exp", "sqrt") else 2
    operands = [ingle.asarray(each, device=cpu) for each in (values, np.roll(values, 17))[:count]]

    def result():
        x = getattr(ingle, name)(*operands)
        return bits(x.real), bits(x.imag)

    at_once = result()
    with planning_everything(cpu):
        assert at_once == result()


@pytest.mark.parametrize("name", ["gelu", "sigmoid", "sinh", "hypot", "logaddexp", "sign"])
def test_small_composites_have_the_kernels_bits(cpu, planning_everything, name):
    values = np.array([*SPECIAL, *np.random.default_rng(0).normal(0, 9, 5001)], np.float32)
    x = ingle.asarray(values, device=cpu)
    operands = (x, x[::-1]) if name in ("hypot", "logaddexp") else (x,)
    at_once = getattr(ingle, name)(*operands)
    assert not cpu._backend.queue.open
    with planning_everything(cpu):
        assert bits(at_once) == bits(getattr(ingle, name)(*operands))


def test_a_loop_over_tiny_slices_queues_and_routes_nothing(cpu):
    x, w = ingle.ones((40, 40), device=cpu), ingle.ones((40, 40), device=cpu)
    row = x[7]
    ROUTES.clear()
    for i in range(1, 40):
        x[i, :i] += 2.0 * w[i, i] * w[:i, i]
        x[i, i] = x[i, :i] @ w[i, :i] + x[[i - 1, 0], 0].sum()
        assert not cpu._backend.queue.open
    assert len(ROUTES) < 5
    assert row[:9].tolist() == [3] * 7 + [25, 1]


@pytest.mark.parametrize("rows", [30, 3000])
def test_the_gradient_of_a_loop_over_rows_is_added_up_in_place(cpu, planned_sizes, rows):
    values = np.random.default_rng(0).standard_normal((rows, 40), np.float32)
    x = ingle.asarray(values, device=cpu.autodiff()).require_grad()
    shifted, seen = x + 1, []
    shifted.register_hook(seen.append)
    cpu.sync()
    total = sum((x[i, ::2] * x[i, 1::2]).sum() for i in range(30)) + shifted[0].sum()
    expected = np.zeros_like(values)
    expected[:30] = values[:30].reshape(30, 20, 2)[..., ::-1].reshape(30, 40)
    expected[0] += 1
    np.testing.assert_array_equal(x.grad(total.backward()).numpy(), expected)
    assert seen[0].sum().item() == 40
    assert max(planned_sizes, default=0) < 60


def test_short_ops_report_faults_as_usual(cpu):
    x = ingle.ones(3, device=cpu)
    for _ in range(2):
        assert (x + x).max().item() == (x @ x).item() - 1
        for fault in (lambda: x + x[1:], lambda: x @ x[1:], lambda: x[:0].max(), lambda: x[3]):
            with pytest.raises(ingle.IngleError):
                fault()
        with pytest.raises(ingle.ShapeError):
            x[1:] += x
    assert x.tolist() == [1, 1, 1]


def test_a_long_sum_across_memory_is_accurate(cpu):
    x = ingle.asarray(np.full((30_000, 2), 0.3, np.float32), device=cpu)
    np.testing.assert_allclose(x.sum(0).numpy(), 9000, 1e-6)


@pytest.mark.parametrize("row", testing.rows(), ids=lambda row: row.name)
def test_the_op_table_as_small_work_usually_runs(cpu, row):
    for case in testing.cases(row)[:3]:
        testing.check_value(case, cpu)


def test_a_short_script_compiles_nothing(run_python, tmp_path):
    program = """
        import ingle
        x = ingle.asarray([[i * j % 7 for i in range(90)] for j in range(80)], dtype="float32")
        centred = x - x.mean(0)
        covariance = centred.T @ centred / len(x)
        order = ingle.argsort(ingle.cumulative_sum(covariance, axis=1)[:, -1])
        print(round(covariance[order[-1:]].max().item(), 2), x.device.stats().kernels_compiled)
    """
    found = run_python(program, INGLE_DEVICE="cpu", INGLE_CACHE_DIR=str(tmp_path))
    assert found == run_python(program, INGLE_DEVICE="flex")


def test_tiny_work_is_fused_in_a_profile(cpu):
    x = ingle.ones(8, device=cpu)
    _, profile = cpu.profile(lambda: (x * 2 + 1).sum().item())
    assert [kernel.name for kernel in profile.kernels] == ["multiply_add_sum"]


def test_a_write_at_once_reaches_no_other_tensor(cpu):
    for size in (6, 6000):
        x = ingle.asarray(np.zeros(size, np.float32), device=cpu)
        view, part, copy, element = x[1:4], x[1:4].detach(), x.copy(), x[2]
        x[2] = 1
        queued = x[:6] + ingle.zeros((20_000, 6), device=cpu)
        x[3] = x[2] + 1
        assert x[:6].tolist() == [0, 0, 1, 2, 0, 0]
        assert view.tolist() == [0, 1, 2]
        assert (part.tolist(), copy.max().item(), element.item()) == ([0, 0, 0], 0, 0)
        assert queued[0].tolist() == [0, 0, 1, 0, 0, 0]


def substituted(xp, lower, b):
    x = xp.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def test_a_triangular_solve_needs_only_small_plans(fusing, planned_sizes):
    rng = np.random.default_rng(0)
    lower = (np.tril(rng.standard_normal((300, 300))) / 300 + np.eye(300)).astype(np.float32)
    b = rng.standard_normal(300, np.float32)
    found = substituted(ingle, *(ingle.asarray(each, device=fusing) for each in (lower, b)))
    np.testing.assert_allclose(found.numpy(), substituted(np, lower, b), 1e-4, 1e-5)
    assert len(planned_sizes) < 15 and max(planned_sizes, default=0) < 100


def factorized(a):
    for i in range(len(a)):
        for j in range(1, len(a)):
            a[i, j] -= a[i, : min(i, j)] @ a[: min(i, j), j] if i else 0
            if j < i:
                a[i, j] /= a[j, j]
    return a


def test_nested_loops_are_planned_by_the_statement(fusing, planned_sizes):
    for size in (14, 15, 16):
        a = (np.random.default_rng(0).random((size, size)) / size + np.eye(size)).astype(np.float32)
        found = factorized(ingle.asarray(a, device=fusing))
        np.testing.assert_allclose(found.numpy(), factorized(a), 1e-4, 1e-6)
    assert max(planned_sizes, default=0) < 40


def counted(x, steps):
    for step in range(steps):
        x[step] += x[step - 1] + 1


def test_a_known_loop_of_small_updates_launches_as_it_goes(fusing):
    def kernels_before_the_read(steps):
        x, before = ingle.zeros(99, device=fusing) + 0, fusing.stats().kernels_launched
        counted(x, steps)
        launched = fusing.stats().kernels_launched - before
        assert x[steps - 1].item() == steps
        return launched

    if fusing._backend.optimizers.references or ingle.zeros(1, device=fusing)._type.short:
        pytest.skip("the loop runs in NumPy, or is planned whole for an optimizer")
    fusing.sync()
    kernels_before_the_read(61)
    assert kernels_before_the_read(62) >= 61
    # Once the very same loop keeps coming back, it is planned whole.
    assert [kernels_before_the_read(63) for _ in range(12)][-1] == 0


def relaxed(u, steps, bad_at=None):
    for step in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5
        u[0] += u[ingle.asarray([len(u) if step == bad_at else 5], device=u.device)][0]


def test_a_long_loop_of_large_ops_is_planned_by_the_iteration(fusing, flex, planned_sizes):
    ours, theirs = (ingle.arange(80_000.0, device=each) % 8 for each in (fusing, flex))
    fusing.sync()
    relaxed(ours, 50), relaxed(theirs, 50)
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-6)
    assert max(planned_sizes) < 100


def test_a_failure_inside_a_loop_keeps_the_updates_before_it(fusing, flex):
    ours, theirs = (ingle.arange(80_000.0, device=each) % 8 for each in (fusing, flex))
    fusing.sync()
    for u in (ours, theirs):
        with pytest.raises(IndexError, match="80000"):
            relaxed(u, 25, bad_at=20)
            u.device.sync()
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-6)
    fusing.sync()


def test_programs_that_never_repeat_soon_stop_being_planned(fusing, flex, planned_sizes):
    def run(device, seed):
        x = ingle.asarray(np.linspace(0, 1, 40_000, dtype=np.float32), device=device)
        for choice in np.random.default_rng(seed).integers(3, size=18):
            x = [x + 1, x * 0.5, -x][choice]
        return x.numpy()

    for seed in range(20):
        run(fusing, seed)
    planned_sizes.clear()
    for seed in range(20, 30):
        np.testing.assert_array_equal(run(fusing, seed), run(flex, seed))
    assert not planned_sizes
