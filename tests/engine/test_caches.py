"""What is compiled when, and the cache on disk."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingle
from ingle import nn, optim
from ingle.core.cache import Cache
from ingle.engine import disk_cache
from ingle.engine.disk_cache import DiskCache
from ingle.engine.kernel_cache import KernelCache

posix_only = pytest.mark.skipif(os.name == "nt", reason="it checks POSIX permissions")


@pytest.fixture
def calls(monkeypatch):
    """A function from a class and a method's name to a list that grows with each call of it."""

    def watch(owner, name):
        seen, method = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (seen.append(name), method(*given))[1])
        return seen

    return watch


@pytest.fixture
def loaded(calls):
    """Unlike `kernels_compiled`, this counts the kernels that come from disk too."""
    return calls(KernelCache, "_load")


def ones(device, *shape):
    return ingle.asarray(np.ones(shape, np.float32), device=device)


def test_a_new_size_or_scalar_compiles_nothing(cube, loaded):
    def run(rows, columns, scale):
        x, w = ones(cube, rows, columns), ones(cube, columns)
        y = x * w * scale + rows
        total = (y - y.max(axis=-1, keepdims=True) + scale).sum(axis=-1)
        assert total.tolist() == [scale * columns] * rows

    for columns in (64, 65):  # A GPU has one kernel for aligned rows, and one for the rest.
        run(9, columns, 0.5)
    loaded.clear()
    for rows, columns, scale in [(10, 72, 2.0), (33, 101, -3), (500, 256, 0.25), (12, 999, 1.0)]:
        run(rows, columns, scale)
    assert not loaded


def test_a_repeated_program_is_planned_once(cube, calls):
    x, planned = ones(cube, 13), calls(KernelCache, "warm")
    for step in range(10):
        assert (x * step + 0.5).sum().item() == 13 * (step + 0.5)
    assert len(planned) == 1


def test_two_hundred_batch_sizes_take_a_few_kernels(cube, loaded):
    layer = nn.Linear(16, 8, device=cube)

    def run(batch):
        rows = ingle.softmax(ingle.gelu(layer(ones(cube, batch, 16))), axis=-1)
        assert rows.sum().item() == pytest.approx(batch, rel=1e-4)

    for batch in range(1, 41):
        run(batch)
    assert len(loaded) <= 16
    loaded.clear()
    for batch in range(41, 201):
        run(batch)
    assert not loaded


def test_a_thousand_training_steps_settle_after_the_first_few(cube, loaded, calls):
    device = cube.autodiff()
    device.seed(0)
    layer, x = nn.Linear(4, 3, device=device), ingle.random.normal((8, 4), device=device)
    optimizer, losses = optim.AdamW(layer.parameters(), lr=0.01), []

    def train(steps):
        for _ in range(steps):
            loss = ((layer(x) - x[:, :3]) ** 2).mean()
            optimizer.step(loss.backward())
            losses.append(loss.item())
        return cube.memory_usage()

    early = train(10)
    loaded.clear()
    planned = calls(KernelCache, "warm")
    late = train(990)
    assert not loaded and not planned
    assert late.bytes_in_use <= early.bytes_in_use
    assert late.bytes_reserved <= early.bytes_reserved
    assert losses[-1] < losses[0] / 100


def test_a_cache_in_memory_forgets_what_was_used_longest_ago():
    cache = Cache("test", 3)
    cache.put("a", 1)
    cache.put("b", 2, cost=2)
    cache.get("a")
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("INGLE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels-1"


def test_processes_share_the_disk_cache_whatever_state_it_is_in(cube, folder, run_python):
    def compiled(_=None):
        program = f"""
            import ingle
            device = ingle.Device({str(cube)!r})
            assert (ingle.arange(100_000.0, device=device) * 3).numpy()[50] == 150
            print(device.stats().kernels_compiled)
        """
        return int(run_python(program))

    with ThreadPoolExecutor(2) as threads:
        assert max(threads.map(compiled, range(2))) == 1
    assert compiled() == 0
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    folder.chmod(0o500)
    assert compiled() == 1
    folder.chmod(0o700)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_a_miss_and_is_replaced(folder, damage):
    cache = DiskCache()
    cache.put("key", b"code")
    (folder / "key").write_bytes(damage((folder / "key").read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert cache.get("key") == b"code"


def test_a_file_under_another_key_is_a_miss(folder):
    cache = DiskCache()
    cache.put("key", b"code")
    (folder / "key").rename(folder / "other")
    assert cache.get("other") is None


def test_a_cache_that_cannot_be_written_is_only_a_miss(folder):
    folder.write_text("a file where the folder should be")
    cache = DiskCache()
    cache.put("key", b"code")
    assert cache.get("key") is None


def test_a_failed_write_leaves_no_file(folder):
    cache = DiskCache()
    cache.put("first", b"code")
    (folder / "key").mkdir()
    cache.put("key", b"code")
    assert sorted(path.name for path in folder.iterdir()) == ["first", "key"]


def test_the_disk_cache_is_bounded_and_drops_the_oldest(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(disk_cache, "_WRITES_PER_SWEEP", 1)
    cache = DiskCache()
    for number in range(10):
        cache.put(str(number), bytes(1000))
        os.utime(folder / str(number), (number, number))
    assert sorted(path.name for path in folder.iterdir()) == ["7", "8", "9"]


@posix_only
def test_the_disk_cache_is_private(folder):
    cache = DiskCache()
    cache.put("key", b"code")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, folder / "key")] == [
        0o700,
        0o600,
    ]
    folder.chmod(0o777)
    cache.put("other", b"code")
    assert cache.get("key") is None
    assert not (folder / "other").exists()
