from ..fuzz.generator import generate
from ..fuzz.reducer import report


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("programs")))


def test_a_random_program_agrees_with_ndarray(device, seed):
    found = report(generate(seed, device), str(device))
    assert found is None, found
