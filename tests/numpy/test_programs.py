"""Small scientific programs in common idioms. Each must give what it gives with NumPy."""

import heapq
import math
from dataclasses import dataclass

import numpy
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse.linalg
import scipy.spatial
import scipy.stats

import ingle.numpy
from tests.numpy.differential import assert_close, assert_same


def data(np, *shape):
    return np.array(numpy.random.default_rng(0).random(shape))


def k_means(np):
    points = data(np, 40, 2)
    centres = points[:3].copy()
    for _ in range(4):
        labels = np.argmin(((points[:, None] - centres) ** 2).sum(-1), axis=1)
        for k in np.unique(labels):
            centres[k] = points[labels == k].mean(axis=0)
    return (
        centres,
        np.bincount(labels),
        dict(zip(*np.unique(labels, return_counts=True), strict=True))[0],
    )


def elimination(np):
    a = np.hstack([data(np, 5, 5), np.arange(5).reshape(-1, 1)])
    for k in range(len(a)):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k] /= a[k, k]
        others = np.arange(len(a)) != k
        a[others] -= np.outer(a[others, k], a[k])
    return a[:, -1]


def lattice_boltzmann(np):
    cx, cy = np.array([0, 1, 0, -1, 0]), np.array([0, 0, 1, 0, -1])
    f, (x, y) = 1 + data(np, 6, 8, 5), np.meshgrid(range(8), range(6))
    wall = (x - 3) ** 2 + (y - 3) ** 2 < 2
    for _ in range(3):
        for i, dx, dy in zip(np.arange(5), cx, cy, strict=True):
            f[:, :, i] = np.roll(np.roll(f[:, :, i], dx, axis=1), dy, axis=0)
        bounced = f[wall, :][:, [0, 3, 4, 1, 2]]
        density = np.sum(f, 2)
        f += (
            density[..., None] * (1 + cx * (np.sum(f * cx, 2) / density)[..., None]) / 5 - f
        ) / 1.5
        f[wall, :] = bounced
    return f


def split_step(np):
    x, dx = np.linspace(-4, 4, 32, endpoint=False, retstep=True)
    k, psi = 2 * np.pi * np.fft.fftfreq(x.size, d=dx), np.exp(-(x**2) + 1j * x)
    for _ in range(3):
        psi *= np.exp(-0.05j * x**2)
        psi = np.fft.ifft(np.exp(-0.05j * k**2) * np.fft.fft(psi))
        psi /= np.sqrt(np.trapezoid(np.abs(psi) ** 2, x))
    psi.imag[::2] = 0
    return psi, np.vdot(psi, x * psi).real


def finite_elements(np):
    nodes = np.sort(data(np, 7))
    elements = np.column_stack((np.arange(6), np.arange(1, 7)))
    stiffness, load = np.zeros((7, 7)), np.zeros(7)
    for element in elements:
        (h,) = np.diff(nodes[element])
        stiffness[np.ix_(element, element)] += np.array([[1, -1], [-1, 1]]) / h
        np.add.at(load, element, h / 2)
    free, u = np.setdiff1d(np.arange(7), [0, 6]), np.zeros_like(load)
    u[free] = np.linalg.solve(stiffness[free][:, free], load[free])
    return u


def molecular_dynamics(np):
    @dataclass
    class State:
        position: np.ndarray
        velocity: np.ndarray

    state, energies = State(data(np, 6, 3) * 3, np.zeros((6, 3))), []
    first, second = np.triu_indices(6, k=1)
    for _ in range(3):
        gaps = state.position[:, np.newaxis, :] - state.position[np.newaxis, :, :]
        gaps -= 3 * np.rint(gaps / 3)
        r2 = np.einsum("ijk,ijk->ij", gaps, gaps)
        np.fill_diagonal(r2, np.inf)
        with np.errstate(divide="ignore"):
            state.velocity += 0.01 * np.sum(gaps / r2[..., None] ** 2, axis=1)
        state.position = np.mod(state.position + state.velocity, 3)
        energies.append(sum(1 / r2[first, second][:4]) + math.sqrt(np.sum(state.velocity**2)))
    return np.asarray(energies), np.histogram(np.sqrt(r2[first, second]), bins=4)[0]


def runge_kutta_and_filter(np):
    def lorenz(state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    path, covariance, h = np.empty((5, 3)), np.eye(3), np.array([[1.0, 0, 0]])
    path[0] = 1, 1, 1
    for i, dt in enumerate(np.diff(np.arange(0, 0.05, 0.01))):
        path[i + 1] = path[i] + dt * lorenz(path[i] + dt / 2 * lorenz(path[i]))
        gain = covariance.dot(h.T).dot(np.linalg.inv(h @ covariance @ h.T + 0.1))
        covariance = (np.identity(3) - gain @ h) @ covariance
    return (*path.T, np.trace(covariance), max(path[:, 0]), sorted(path[:, 2])[1])


def cells_and_sieve(np):
    grid = (data(np, 6, 6) > 0.5).astype(np.uint8)
    near = sum(np.roll(grid, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - grid
    grid[...] = (near == 3) | (grid.astype(bool) & (near == 2))
    prime = np.ones(30, dtype=bool)
    prime[:2] = False
    for n in range(2, int(np.sqrt(30)) + 1):
        if prime[n]:
            prime[n * n :: n] = False
    return grid, np.nonzero(prime)[0], "".join(".#"[cell] for cell in grid[0])


def shortest_paths_and_viterbi(np):
    weights = data(np, 5, 5)
    distance, queue = np.full(5, np.inf), [(0.0, 0)]
    while queue:
        cost, node = heapq.heappop(queue)
        if cost < distance[node]:
            distance[node] = cost
            for other in np.where(weights[node] < 0.8)[0]:
                heapq.heappush(queue, (cost + weights[node, other], other))
    score, back = np.log(weights[0]), np.zeros((3, 5), dtype=int)
    for step in range(3):
        options = score[:, None] + np.log(weights)
        back[step], score = options.argmax(0), options.max(0)
    return distance, back[-1, score.argmax()], back


def network_by_hand(np):
    x, labels = data(np, 8, 4).astype(np.float32), np.arange(8) % 3
    weights = {"w": data(np, 4, 3).astype("f4") * np.float32(0.1), "b": np.zeros(3, x.dtype)}
    for _ in range(2):
        p = np.exp(np.maximum(0, x.dot(weights["w"]) + weights["b"]))
        p /= p.sum(axis=1, keepdims=True)
        loss = -np.log(p[range(len(x)), labels]).mean()
        p[np.arange(len(x)), labels] -= 1
        for parameter, slope in zip(weights.values(), (x.T @ p, p.sum(0)), strict=True):
            parameter -= 0.1 * slope / np.sqrt(len(x))
    return loss, weights["w"], np.mean(p.argmax(1) == labels), np.eye(3)[labels]


def with_scipy(np):
    x, image = np.linspace(0, 1, 8), data(np, 8, 8)
    found = [
        scipy.interpolate.CubicSpline(x, np.sin(x))(x[1:] - 0.05),
        scipy.linalg.lu_solve(scipy.linalg.lu_factor(image), x),
        scipy.ndimage.gaussian_filter(image, 1),
        scipy.signal.lfilter(*scipy.signal.butter(2, 0.3), x),
        scipy.sparse.linalg.spsolve(scipy.sparse.diags([x + 1], [0]).tocsr(), x),
        scipy.spatial.cKDTree(image).query(image[:2], 2)[0],
        scipy.stats.norm.cdf(x),
    ]
    return [np.asarray(each) * x[1] for each in found]


PROGRAMS = [
    *(k_means, elimination, lattice_boltzmann, split_step, finite_elements, molecular_dynamics),
    *(runge_kutta_and_filter, cells_and_sieve, shortest_paths_and_viterbi, network_by_hand),
    with_scipy,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_it_gives_with_numpy(program, default):
    if str(default).startswith("wgpu") and program not in (elimination, cells_and_sieve):
        pytest.skip("each of its many small kernels would be compiled")
    ours, theirs = program(ingle.numpy), program(numpy)
    assert_same(ours, theirs)
    assert_close(ours, theirs, 1e-13)
