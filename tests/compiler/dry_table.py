"""Runs the op table on a device that only collects its kernels' sources."""

import contextlib
import itertools

import ingle
from ingle import testing
from ingle.testing.cases import is_exhaustive


def run_the_table(device):
    """Each essential row's first and last case, or with `INGLE_TEST_EXHAUSTIVE=1`, everything."""
    if is_exhaustive(None):
        chosen = [testing.cases(row) for row in testing.rows()]
    else:
        chosen = [(x[0], x[-1]) for x in map(testing.cases, testing.essential_rows())]
    for case in itertools.chain.from_iterable(chosen):
        # With every read giving 0, a function that looks at values may refuse them.
        with contextlib.suppress(ValueError, IndexError, ingle.DTypeError):
            if case.runs_on(device):
                results = case.run([ingle.asarray(x, device=device) for x in case.arrays], device)
                device.sync()
                assert results
