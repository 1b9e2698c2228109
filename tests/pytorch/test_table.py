"""The ATen table: what it covers, and a seeded part of PyTorch's own samples."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ingle.pytorch.aten import TABLE
from ingle.pytorch.tracing.decompositions import OF_LAYOUT, decompositions, name_of


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def test_every_core_op_is_in_the_table_or_decomposes():
    names = [x[6:] for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::")]
    core = [op for op in map(overload, names) if torch.Tag.core in op.tags]
    known = {*TABLE, *OF_LAYOUT, *map(name_of, decompositions())}
    # Graphs are made functional first, which replaces the ops that write.
    missing = [op for op in core if name_of(op) not in known and not op._schema.is_mutable]
    assert len(core) > 150 and missing == []


def test_every_name_in_the_table_is_an_op():
    others = ("python.", "prims.", "ingle.", "higher_order.", "transformers.")
    names = [(name + ".default").split(".")[:2] for name in TABLE if not name.startswith(others)]
    assert [x for x in names if not hasattr(getattr(torch.ops.aten, x[0], None), x[1])] == []


@pytest.mark.slow
def test_a_sample_of_pytorchs_op_tests():
    pytest.importorskip("expecttest")
    command = [sys.executable, "-m", "tests.pytorch.opinfo", "--ops", "16", "--samples", "2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
