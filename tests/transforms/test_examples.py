"""The examples of the transforms. Each asserts its known answer."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("clipped_gradients", "match the closed form"),
        ("pinn", "greatest error"),
        ("fit_oscillator", "stiffness 4.000"),
    ],
)
def test_an_example_finds_its_answer(name, printed, run_python):
    program = f"import runpy; runpy.run_path({str(EXAMPLES / f'{name}.py')!r})"
    assert printed in run_python(program, INGLE_DEVICE="flex")
