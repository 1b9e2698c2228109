"""Complex special cases, where the parts are computed from real ops."""

import numpy as np
import pytest

import ingle
from ingle import testing
from ingle.backends.cube.complex import ComplexPairs
from ingle.backends.ndarray import NdarrayBackend
from ingle.device.selector import Selector
from ingle.testing.inputs import edge_values

FUNCTIONS = "abs sqrt exp expm1 log log1p sin cos sinh cosh asin acos asinh acosh atanh atan"


class RealOnly(NdarrayBackend):
    def prepare(self, call):
        assert all(spec.dtype.kind != "complex" for spec in (*call.inputs, *call.outputs))
        return super().prepare(call)


class Paired(ComplexPairs, RealOnly):
    pass


PAIRED = ingle.Device._of(Paired(Selector("paired")))


@pytest.mark.parametrize("name", FUNCTIONS.split())
@pytest.mark.parametrize("dtype", [ingle.complex64, ingle.complex128], ids=str)
def test_infinities_and_nan_agree_with_the_c_library(name, dtype):
    z = edge_values(dtype)
    got, wanted = (
        getattr(ingle, name)(ingle.asarray(z, device=device)).numpy()
        for device in (PAIRED, "ndarray")
    )
    # Beside a NaN, the standard leaves an infinity's sign open.
    got, wanted = (np.where(np.isnan(x), unsigned(x), x) for x in (got, wanted))
    # It allows an angle for acosh(0 + NaN j), which C leaves out.
    settled = (z.real != 0) | ~np.isnan(z.imag) | (name != "acosh")
    testing.assert_close(got[settled], wanted[settled], elementwise=True)


def unsigned(x):
    return np.abs(x.view(x.real.dtype)).view(x.dtype)


@pytest.mark.parametrize("row", testing.rows("complex_numbers", "reductions"), ids=str)
def test_the_table_in_every_complex_dtype(row):
    for case in testing.cases(row, exhaustive=True):
        if case.dtype.kind == "complex":
            testing.check_value(case, PAIRED)
