"""The cuSOLVER and cuFFT paths.

Without a GPU, LAPACK and NumPy stand in for the libraries, on host addresses. That checks the
layouts and the argument lists. On cuda, the op table checks the values too.
"""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ingle
from ingle import testing
from ingle.backends.cube.backend import CubeBackend
from ingle.device.selector import Selector

lapack = pytest.importorskip("scipy.linalg.lapack")

TYPES = {0: np.float32, 1: np.float64, 4: np.complex64, 5: np.complex128}


def at(address, dtype, *shape, order="F"):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address), order=order)


def by_lapack(name, *arrays, **options):
    return lapack.get_lapack_funcs(name, arrays[:1])(*arrays, **options)


class Cusolver:
    create = create_params = set_stream = staticmethod(lambda *args: 0)

    def __getattr__(self, name):
        """The size queries, and the four spellings of `orgqr`."""
        if name.endswith("gqr"):
            return lambda *args: self.orgqr(TYPES[{"s": 0, "d": 1, "c": 4, "z": 5}[name[0]]], *args)
        return lambda *args: 8 if "gqr" in name else (8, 8)

    def xpotrf(self, handle, params, uplo, n, type_a, a, lda, computed, w, nw, h, nh, info):
        x = at(a, TYPES[type_a], lda, n)
        x[:], at(info, np.int32)[...] = by_lapack("potrf", x, lower=not uplo, clean=False)

    def xgetrf(self, handle, params, m, n, type_a, a, lda, ipiv, computed, w, nw, h, nh, info):
        x = at(a, TYPES[type_a], lda, n)
        x[:], pivots, at(info, np.int32)[...] = by_lapack("getrf", x)
        at(ipiv, np.int64, n)[:] = pivots + 1

    def xgetrs(self, handle, params, trans, n, nrhs, type_a, a, lda, ipiv, type_b, b, ldb, info):
        x, sides = at(a, TYPES[type_a], lda, n), at(b, TYPES[type_b], ldb, nrhs)
        sides[:], _ = by_lapack("getrs", x, at(ipiv, np.int64, n) - 1, sides, trans=trans)

    def xgeqrf(
        self, handle, params, m, n, type_a, a, lda, type_t, tau, computed, w, nw, h, nh, info
    ):
        x = at(a, TYPES[type_a], lda, n)
        x[:], at(tau, TYPES[type_t], min(m, n))[:], *_ = by_lapack("geqrf", x)

    def orgqr(self, dtype, handle, m, n, k, a, lda, tau, work, lwork, info):
        x = at(a, dtype, lda, n)
        x[:], *_ = by_lapack("ungqr" if x.dtype.kind == "c" else "orgqr", x, at(tau, dtype, k))

    def xsyevd(self, handle, params, jobz, uplo, n, type_a, a, lda, type_w, values, *rest):
        _computed, _w, _nw, _h, _nh, info = rest
        x = at(a, TYPES[type_a], lda, n)
        at(values, TYPES[type_w], n)[:], vectors = np.linalg.eigh(x, "LU"[uplo])
        x[:], at(info, np.int32)[...] = vectors if jobz else np.nan, 0

    def xgesvd(self, handle, params, jobu, jobvt, m, n, type_a, a, lda, type_s, s, *rest):
        type_u, u, ldu, type_vt, vt, ldvt, _computed, _w, _nw, _h, _nh, info = rest
        assert m >= n
        found = np.linalg.svd(at(a, TYPES[type_a], lda, n), chr(jobu) == "A")
        at(s, TYPES[type_s], n)[:], at(info, np.int32)[...] = found.S, 0
        if chr(jobu) != "N":
            at(u, TYPES[type_u], ldu, found.U.shape[1])[:] = found.U
            at(vt, TYPES[type_vt], ldvt, n)[:] = found.Vh


class Cufft:
    create = staticmethod(SimpleNamespace)
    destroy = set_auto_allocation = set_stream = set_work_area = staticmethod(lambda *args: None)

    def xt_make_plan_many(
        self, plan, rank, n, inembed, _is, _id, intype, onembed, _os, _od, outtype, batch, computed
    ):
        assert rank == len(n) <= 3
        plan.n, plan.sides = n, [(intype, batch, *inembed), (outtype, batch, *onembed)]
        return 0

    def xt_exec(self, plan, source, target, direction):
        pairs = zip((source, target), plan.sides, strict=True)
        x, y = (at(address, TYPES[type_], *shape, order="C") for address, (type_, *shape) in pairs)
        axes = range(1, x.ndim)
        if y.dtype.kind == "f":
            assert not x[..., 0].imag.any()
            y[:], x[:] = np.fft.irfftn(x, plan.n, axes, "forward"), np.nan
        elif x.dtype.kind == "f":
            y[:] = np.fft.rfftn(x, axes=axes)
        else:
            y[:] = (
                np.fft.fftn(x, axes=axes)
                if direction < 0
                else np.fft.ifftn(x, None, axes, "forward")
            )


def test_the_table_passes_on_simulated_libraries(monkeypatch, open_device):
    open_device("cpu")
    from ingle.runtimes.cpu.runtime import CpuRuntime

    monkeypatch.setitem(sys.modules, "nvmath.bindings.cusolverDn", Cusolver())
    monkeypatch.setitem(sys.modules, "nvmath.bindings.cufft", Cufft())
    pytest.importorskip("ingle.backends.cube.cuda")
    monkeypatch.setattr("ingle.runtimes.cuda.math.factorizations._SMALL_SIDE", 0)
    backend = CubeBackend(Selector("simulated"), CpuRuntime())
    backend.families = ("cpu", "cuda", "cube")
    device = ingle.Device._of(backend)

    def check():
        for row in testing.rows("linalg", "fourier"):
            if not row.name.endswith("parts"):
                testing.check_values(row, device)
                testing.check_errors(row, device)

    launched = {kernel.name for kernel in device.profile(check)[1].kernels}
    assert {"cufft", "xpotrf", "xgetrf", "xgetrs", "xgeqrf", "orgqr", "xsyevd", "xgesvd"} < launched


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_cuda_leaves_nothing_to_the_host(open_device, dtype):
    device = open_device("cuda")
    parts = np.random.default_rng(0).standard_normal((2, 3, 200, 150))
    array = (parts[0] + 1j * parts[1] if dtype is np.complex128 else parts[0]).astype(dtype)
    before = device.stats().host_fallbacks

    def results(xp, x):
        gram = xp.conj(x).mT @ x
        (q, r), (u, s, vh) = xp.linalg.qr(x), xp.linalg.svd(x, full_matrices=False)
        rebuilt = q @ r, (u * s[..., None, :]) @ vh, xp.linalg.solve(gram, gram)
        factors = xp.linalg.cholesky(gram), xp.linalg.eigvalsh(gram), xp.linalg.slogdet(gram)[1]
        p, lower, upper = ingle.linalg.lu(x) if xp is ingle else (np.eye(200), x, np.eye(150))
        return (
            *rebuilt,
            p @ lower @ upper,
            *factors,
            xp.fft.fftn(x),
            xp.fft.irfft(xp.fft.rfft(xp.real(x))),
        )

    found = ingle.read(*results(ingle, ingle.asarray(array, device=device)))
    for result, expected in zip(found, results(np, array), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4 * abs(expected).max())
    assert device.stats().host_fallbacks == before


def test_a_solver_that_waits_for_the_device_runs_in_a_loop(open_device):
    x = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    on_device = ingle.asarray(x + x.T, device=open_device("cuda"))
    for _ in range(12):
        values = ingle.linalg.eigh(on_device * 2 + 0)[0].numpy()
        np.testing.assert_allclose(values, np.linalg.eigvalsh(2 * (x + x.T)), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("upper", "unit"), [(True, False), (False, False), (False, True)])
def test_large_triangular_systems_go_to_cublas(open_device, dtype, upper, unit):
    device, rng = open_device("cuda"), np.random.default_rng(0)
    a = (rng.standard_normal((201, 201)) / 50 + 2 * np.eye(201)).astype(dtype)
    b = rng.standard_normal((2, 201, 7)).astype(dtype)
    used = np.triu(a) if upper else np.tril(a, -1) + np.eye(201) if unit else np.tril(a)
    given = [ingle.asarray(each, dtype=each.dtype, device=device) for each in (a, b)]

    def solve(a, b):
        return ingle.linalg.solve_triangular(a, b + 0, upper=upper, unitriangular=unit) * 1

    assert "trsm" in [k.name for k in device.profile(lambda: solve(*given), flush=True)[1].kernels]
    jitted = ingle.jit(solve)
    for _ in range(6):
        np.testing.assert_allclose(jitted(*given).numpy(), np.linalg.solve(used, b), atol=1e-4)
