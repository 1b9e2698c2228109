import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ingle import Device

EXAMPLES = Path(__file__).parents[3] / "examples"
sys.path[:0] = str(EXAMPLES), str(Path(__file__).parent)

WANTED = os.environ.get("INGLE_TEST_DEVICES", "flex,cpu,cuda")
COLLECTIVES = ("all_reduces", "all_gathers", "reduce_scatters", "all_to_alls")


@pytest.fixture
def pair():
    """A group of two that compiles nothing, for what doesn't depend on the members."""
    return Device.group([Device.flex()] * 2)


@pytest.fixture
def trio():
    return Device.group([Device.flex()] * 3)


@pytest.fixture(params=[name for name in ("flex", "cpu", "cuda") if name in WANTED.split(",")])
def member(request, open_device):
    """The main kinds of member, for tests that are too slow to run on every device."""
    return open_device(request.param)


@pytest.fixture(params=["repeated", "distinct"])
def two_members(request, member):
    """A group of one device twice, or of it and another of its kind."""
    if request.param == "repeated":
        return Device.group([member, member])
    backend = member._backend
    runtime = [type(backend.runtime)()] if member == Device("cpu") else []
    if member != Device.flex() and not runtime:
        pytest.skip("needs a second device")
    other = type(backend)(backend.selector._replace(ordinal=900), *runtime)
    return Device.group([member, Device._of(other)])


@pytest.fixture
def traffic():
    """A function that gives a group's collectives since it was last asked, by kind."""
    seen = {}

    def since_last_time(group):
        before, now = seen.get(group, {}), dataclasses.asdict(group.stats())
        seen[group] = now
        counts = {kind: now[kind] - before.get(kind, 0) for kind in COLLECTIVES}
        assert sum(counts.values()) == now["collectives"] - before.get("collectives", 0)
        return {kind: count for kind, count in counts.items() if count}

    return since_last_time


@pytest.fixture(scope="session")
def mpiexec():
    """A function that runs Python on some ranks of this machine. A hang is a failure."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=folders)
    if launcher is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mpiexec isn't installed")
    # Open MPI would otherwise refuse to run in a container, or with more ranks than cores.
    settings = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        # Waiting ranks would otherwise spin, on cores that the others need.
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "OPENBLAS_NUM_THREADS": "1",
    }

    def run(ranks, *arguments):
        command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as job:
            try:
                output, errors = job.communicate(timeout=500)
            except subprocess.TimeoutExpired:
                job.terminate()  # Unlike a kill, this lets the launcher end its ranks.
                raise
        return subprocess.CompletedProcess(command, job.returncode, output, errors)

    return run
