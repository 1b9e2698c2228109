"""Where Ingle's results can't be PyTorch's."""

import re

_UNDEFINED = re.compile(
    r"(new_)?empty.*|rand.*|.*dropout.*|bernoulli|normal|uniform|exponential|multinomial"
    r"|cauchy|geometric|log_normal|.*rrelu|(svd|pca)_lowrank"
)

_DIFFERENT = {
    r".*norm.*: (eps|momentum) is from": "Ingle refuses a negative eps or momentum",
    r"_upsample.*_aa: .*(align_corners=False|don't give the size)": "Ingle refuses these settings",
    r"as_strided_scatter:": "PyTorch's gradient of the first operand isn't its derivative",
    r"nn.functional.max_unpool\dd:": "PyTorch gives a gradient to values that are overwritten",
    r"cholesky_(solve|inverse):": "PyTorch gives a gradient to the triangle that isn't read",
    r"(?s)grid_sampler_3d:.*elements: 1 /": "one point rounds to the other side of a cell's edge",
    r"(topk|mode|kthvalue|(nan)?median): \s*Arrays are not equal": "any equal element may be named",
    r".*: (avg_pool|uniform): needs float": "Ingle refuses integers here",
    r"linspace.*: \s*Arrays are not equal": "PyTorch's decomposition rounds unlike its kernel",
    r"linalg.pinv.hermitian:": "PyTorch's gradient reads both halves of these unsymmetric samples",
    r"masked_select: .*fails its own check": "PyTorch's bound on the count ignores broadcasting",
}
"""Patterns of an op's name and the error, and the reason for each."""


def has_undefined_values(op, sample):
    """Whether the result is random, or memory left as it was. Its shape and dtype still count."""
    if op.name.endswith("multi_head_attention_forward"):
        return bool(sample.args[9])
    return bool(_UNDEFINED.fullmatch(op.name) or sample.kwargs.get("dropout_p"))


def is_known(op, error):
    return any(re.match(pattern, f"{op.full_name}: {error}") for pattern in _DIFFERENT)
