"""Every call from a layer to a function that is built on top of it. `upcalls.py` reads this."""

import ingle
from ingle.autodiff import gradients, hooks
from ingle.functions import creation, performance
from ingle.functions.elementwise import arithmetic, complex_numbers, transcendental
from ingle.functions.linalg import products
from ingle.functions.quantized import tensor as quantized
from ingle.functions.reduce import sorting, statistics
from ingle.functions.shape import manipulation
from ingle.runtimes.wgpu import selection
from ingle.tensor import host, indexing, interop, operators, placement, printing, updates

class TensorMethods:
    __add__, __radd__, __iadd__ = operators.add
    __sub__, __rsub__, __isub__ = operators.subtract
    __mul__, __rmul__, __imul__ = operators.multiply
    __truediv__, __rtruediv__, __itruediv__ = operators.divide
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators.floor_divide
    __mod__, __rmod__, __imod__ = operators.remainder
    __and__, __rand__, __iand__ = operators.bitwise_and
    __or__, __ror__, __ior__ = operators.bitwise_or
    __xor__, __rxor__, __ixor__ = operators.bitwise_xor
    __lshift__, __rlshift__, __ilshift__ = operators.left_shift
    __rshift__, __rrshift__, __irshift__ = operators.right_shift
    __pow__ = arithmetic.pow
    __rpow__, __ipow__ = operators.pow_
    __matmul__ = products.matmul
    __rmatmul__, __imatmul__ = operators.matmul
    __divmod__ = operators.divmod_
    __rdivmod__ = operators.reflected_divmod
    __eq__ = operators.equal  # type: ignore[assignment]
    __ne__ = operators.not_equal  # type: ignore[assignment]
    __lt__ = operators.less
    __le__ = operators.less_equal
    __gt__ = operators.greater
    __ge__ = operators.greater_equal
    __neg__ = operators.negative
    __abs__ = operators.absolute
    __invert__ = operators.invert
    __pos__ = arithmetic.positive
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item
    assign = updates.assign

    numpy = host.download
    __array_function__ = interop.array_function
    __dlpack__ = interop.export
    __repr__ = printing.describe
    __format__ = printing.formatted

    to_device = placement.to_device
    with_sharding = placement.with_sharding
    copy = placement.alias
    __copy__ = placement.alias
    __deepcopy__ = placement.deep_copy
    __iter__ = placement.rows
    detach = placement.detach
    inner = placement.inner
    _in_context = placement.in_context_of

    require_grad = gradients.require_grad
    backward = gradients.backward
    grad = gradients.grad
    grad_remove = gradients.grad_remove
    grad_replace = gradients.grad_replace
    register_hook = hooks.register_hook

    _astype = creation.astype
    _reshape = manipulation.reshape
    _permute_dims = manipulation.permute_dims
    _swapaxes = manipulation.swapaxes
    broadcast_to = manipulation.broadcast_to
    expand_dims = manipulation.expand_dims
    squeeze = manipulation.squeeze
    flatten = manipulation.flatten
    clip = arithmetic.clip
    abs = arithmetic.abs
    round = arithmetic.round
    exp = transcendental.exp
    log = transcendental.log
    sqrt = transcendental.sqrt
    tanh = transcendental.tanh
    conj = complex_numbers.conj
    sum = statistics.sum
    prod = statistics.prod
    mean = statistics.mean
    max = statistics.max
    min = statistics.min
    any = statistics.any
    all = statistics.all
    cumulative_sum = statistics.cumulative_sum
    var = statistics.var
    std = statistics.std
    argmax = sorting.argmax
    argmin = sorting.argmin
    sort = sorting.sort
    argsort = sorting.argsort
    quantize = quantized.quantize
    dequantize = quantized.dequantize

class DeviceMethods:
    performance_stats = performance.measure
    wgpu = classmethod(selection.wgpu)
    vulkan = classmethod(selection.vulkan)
    metal = classmethod(selection.metal)
    webgpu = classmethod(selection.webgpu)

class Upcalls:
    namespace = ingle
    asarray = creation.asarray
    uploaded = host.uploaded
    stack = manipulation.stack
    transposed = manipulation.transposed
    matrix_transpose = manipulation.matrix_transpose
    real = complex_numbers.real
    imag = complex_numbers.imag
    parse_wgpu = selection.parse
    wgpu_to_numbers = selection.to_numbers
    wgpu_from_numbers = selection.from_numbers
    primitive_rules = (arithmetic, complex_numbers, products, statistics, transcendental)
    """The modules that give the primitives their gradient rules, as they are imported."""
