"""What people try because it works elsewhere either works, or says what to write."""

import numpy as np
import pytest

import ingle
from ingle.core import spellings


@pytest.fixture
def x():
    return ingle.arange(6.0, device="flex").reshape(2, 3)


def test_a_copy_misses_later_updates(device):
    x = ingle.asarray([1.0, 2.0], device=device)
    kept = x.copy()
    x += 1
    kept[0] = 7
    assert (x.tolist(), kept.tolist()) == ([2, 3], [7, 2])


def test_pythons_own_functions(x):
    assert (2.0 in x, 9 in x, None in x) == (True, False, False)
    assert (round(x[0, 1] / 3, 2), round(x[1, 2] / 3)) == (0.33, 2)
    assert [each.tolist() for each in divmod(x[1], 2)] == [[1, 2, 2], [1, 0, 1]]
    assert [each.tolist() for each in divmod(7, x[1])] == [[2, 1, 1], [1, 3, 2]]


@pytest.mark.parametrize(
    "call",
    [
        np.mean,
        np.sum,
        np.max,
        np.std,
        np.any,
        np.squeeze,
        np.shape,
        np.result_type,
        lambda a: np.concatenate([a, a]),
        lambda a: np.average(a, weights=a + 1),
    ],
)
def test_numpys_functions_give_numpys_results(x, call):
    found, wanted = call(x), call(x.numpy())
    assert type(found) is type(wanted)
    assert np.array_equal(found, wanted)


def test_numpy_reads_no_values_for_a_shape(x):
    assert ingle.jit(lambda a: a * np.ndim(a))(x).tolist() == (x * 2).tolist()


def test_numpy_cannot_write_to_a_tensor(x):
    with pytest.raises(ValueError, match="read-only"):
        np.fill_diagonal(x, 1)
    assert np.reshape(x, 6).flags.writeable


OWNERS = {
    "ingle": ingle,
    "ingle.linalg": ingle.linalg,
    "ingle.random": ingle.random,
    "ingle.nn": ingle.nn,
    "Tensor": ingle.Tensor,
    "Module": ingle.nn.ReLU(),
    "Optimizer": ingle.optim.SGD,
}


@pytest.mark.parametrize("owner", OWNERS)
def test_other_libraries_names_say_what_to_write(owner):
    found = OWNERS[owner]
    for name in spellings.foreign_names(owner):
        assert not hasattr(found, name)
        with pytest.raises(ingle.IngleError, match=f"'{name}'; use "):
            getattr(found, name)


@pytest.mark.parametrize("draw", [ingle.random.normal, ingle.random.uniform, ingle.random.randint])
def test_a_shape_given_last(draw):
    with pytest.raises(ingle.ArgumentTypeError, match="the shape comes first"):
        draw(0, 1, (2, 3))


def test_calling_the_tensor_package_says_what_to_write():
    with pytest.raises(ingle.ArgumentTypeError, match="asarray"):
        ingle.tensor([1.0])


def test_calling_either_package_needs_no_earlier_use(run_python):
    program = """
        import ingle
        for package in (ingle.tensor, ingle.device):
            try:
                package("cpu")
            except ingle.ArgumentTypeError as error:
                print(str(error).split()[4])
    """
    assert run_python(program).split() == ["ingle.asarray(data),", "ingle.Device(name),"]


def test_a_lone_number_formats_as_one():
    x = ingle.asarray([0.1, 2.0], device="flex")
    assert (f"{x[0]}", f"{x[1]:.2f}", f"{x}") == ("0.1", "2.00", repr(x))


def test_named_choices_take_any_letter_case():
    x = ingle.arange(2, device="flex")
    assert ingle.pad(x, 1, " Edge").tolist() == [0, 0, 1, 1]
    assert ingle.searchsorted(x, 0, side="Right").item() == 1
    assert ingle.scatter(x, x, x, mode="ADD").tolist() == [0, 2]
    assert ingle.meshgrid(x, x[:1], indexing="IJ")[0].shape == (2, 1)
