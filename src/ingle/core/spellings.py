"""What Ingle calls the things that NumPy and PyTorch call otherwise, for error messages."""

from __future__ import annotations

from types import ModuleType
from typing import NoReturn, TypeVar

from ingle.core.errors import ArgumentTypeError, UnknownNameError

C = TypeVar("C", bound=type)

_INSTEAD = {
    "ingle": {
        "array as_tensor from_numpy": "ingle.asarray(data)",
        "cat concatenate hstack vstack": "ingle.concat(tensors, axis=...)",
        "transpose permute": "ingle.permute_dims(x, axes) or ingle.swapaxes(x, a, b)",
        "dot mm bmm": "a @ b",
        "cumsum": "ingle.cumulative_sum",
        "cumprod": "ingle.cumulative_prod",
        "power": "ingle.pow",
        "clamp": "ingle.clip",
        "unsqueeze": "ingle.expand_dims",
        "gather": "ingle.take_along_axis",
        "unique": "ingle.unique_values or ingle.unique_counts",
        "arctan2": "ingle.atan2",
        "norm": "ingle.linalg.vector_norm or ingle.linalg.matrix_norm",
        "outer": "ingle.linalg.outer",
        "trace": "ingle.linalg.trace",
        "diagonal": "ingle.linalg.diagonal or ingle.diag",
        "matrix_exp": "ingle.linalg.matrix_exp",
        "multinomial": "ingle.random.multinomial",
        "scatter_add scatter_reduce": "ingle.scatter(x, indices, values, mode=...)",
        "percentile": "ingle.quantile(x, percent / 100)",
        "gammaln": "ingle.lgamma",
        "rand randn": "ingle.random.uniform(shape) or ingle.random.normal(shape)",
        "rand_like randn_like": "ingle.random.uniform(x.shape) or ingle.random.normal(x.shape)",
        "identity": "ingle.eye(n)",
        "fold": "ingle.col2im, the transpose of ingle.im2col",
        "seed manual_seed": "device.seed(n)",
        "detect_anomaly set_detect_anomaly": "ingle.debug_nans()",
        "inference_mode set_grad_enabled": "ingle.no_grad() or ingle.enable_grad()",
        "save load": "ingle.store.save and ingle.store.load",
    },
    "ingle.linalg": {
        "norm": "vector_norm or matrix_norm",
        "expm": "matrix_exp",
        "cho_solve": "cholesky_solve(b, factor)",
        "kron diag cdist cov": "the function of that name in ingle",
    },
    "ingle.random": {
        "seed default_rng": "device.seed(n)",
        "rand random": "uniform(shape)",
        "randn standard_normal": "normal(shape)",
        "integers": "randint(shape, low, high)",
        "choice shuffle": "x[permutation(len(x))], or multinomial(weights, n) for weighted draws",
    },
    "ingle.nn": {
        "Parameter": "nn.parameter(tensor)",
        "ParameterList ParameterDict": "a plain list or dict of nn.parameter(tensor)",
        "functional": "the functions in ingle itself, such as ingle.relu",
        "CrossEntropyLoss": "the function ingle.cross_entropy",
        "MSELoss": "the function ingle.mse_loss",
        "L1Loss": "the function ingle.l1_loss",
        "NLLLoss": "the function ingle.nll_loss",
        "BCELoss": "the function ingle.binary_cross_entropy",
        "BCEWithLogitsLoss": "the function ingle.binary_cross_entropy_with_logits",
    },
    "Module": {
        "to cpu cuda": "model.to_device(device) or model.astype(dtype)",
        "requires_grad_": "model.freeze() or model.unfreeze()",
        "zero_grad": "optimizer.step(loss.backward()) alone: there is nothing to zero",
    },
    "Optimizer": {"zero_grad": "optimizer.step(loss.backward()) alone: there is nothing to zero"},
    "LossScaler": {"unscale_": "scaler.unscale(grads)"},
    "Tensor": {
        "clone": "x.copy()",
        "to cpu cuda": "x.to_device(device) or x.astype(dtype)",
        "view": "x.reshape(shape)",
        "ravel": "x.flatten()",
        "transpose permute": "x.permute_dims(axes), x.swapaxes(a, b) or x.T",
        "unsqueeze": "x.expand_dims(axis) or x[None]",
        "cumsum": "x.cumulative_sum(axis)",
        "clamp": "x.clip(min, max)",
        "dot": "x @ y",
        "data": "x.detach() to read it, or x.assign(value) to replace it",
        "pow square": "x ** exponent",
        "sigmoid relu softmax sin cos topk split": "the function of that name in ingle",
        "numel": "x.size",
        "dim": "x.ndim",
        "float double half long": "x.astype(dtype)",
        "contiguous": "x itself: no op needs a layout",
        "masked_fill": "ingle.where(mask, value, x)",
        "requires_grad_": "x = x.require_grad()",
    },
}


def foreign_names(owner: str) -> dict[str, str]:
    """For a module or a class, each name that it lacks and what to write."""
    return {name: ours for names, ours in _INSTEAD[owner].items() for name in names.split()}


def refuse(owner: str, name: str) -> NoReturn:
    ours = foreign_names(owner).get(name)
    raise UnknownNameError(f"{owner} has no attribute {name!r}" + (f"; use {ours}" if ours else ""))


class _Foreign:
    """A descriptor that raises. A `__getattr__` would slow every attribute of the class."""

    def __init__(self, owner: str, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, cls: type) -> NoReturn:
        refuse(self._owner, self._name)


def explaining(cls: C) -> C:
    """The class, saying what to write when it is asked for another library's name."""
    for name in foreign_names(cls.__name__):
        setattr(cls, name, _Foreign(cls.__name__, name))
    return cls


def explain_calls(package: ModuleType, message: str) -> None:
    """For a package that has the name of a PyTorch function, so that people call it."""

    class Package(ModuleType):
        def __call__(self, *args: object, **kwargs: object) -> NoReturn:
            raise ArgumentTypeError(message)

    package.__class__ = Package
