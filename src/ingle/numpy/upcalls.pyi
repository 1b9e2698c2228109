"""The methods of arrays, by the functions that serve as them. `upcalls.py` reads this."""

# It can't infer the type of a decorated function while it checks their import cycle.
# mypy: disable-error-code="has-type"

from ingle import numpy
from ingle.numpy import (
    conversion,
    diagonals,
    indexing,
    interop,
    memory,
    methods,
    operators,
    products,
    reductions,
    rounding,
    searching,
    selection,
    shapes,
    sorting,
    tiling,
)

class SharedMethods:
    __add__, __radd__ = operators.add
    __sub__, __rsub__ = operators.subtract
    __mul__, __rmul__ = operators.multiply
    __truediv__, __rtruediv__ = operators.divide
    __floordiv__, __rfloordiv__ = operators.floor_divide
    __mod__, __rmod__ = operators.remainder
    __divmod__, __rdivmod__ = operators.divmod_
    __pow__, __rpow__ = operators.power
    __and__, __rand__ = operators.bitwise_and
    __or__, __ror__ = operators.bitwise_or
    __xor__, __rxor__ = operators.bitwise_xor
    __lshift__, __rlshift__ = operators.left_shift
    __rshift__, __rrshift__ = operators.right_shift
    __eq__ = operators.equal
    __ne__ = operators.not_equal
    __lt__ = operators.less
    __le__ = operators.less_equal
    __gt__ = operators.greater
    __ge__ = operators.greater_equal
    __neg__ = operators.negative
    __pos__ = operators.positive
    __abs__ = operators.absolute
    __invert__ = operators.invert
    __getitem__ = indexing.get_item
    __array_ufunc__ = interop.array_ufunc

    all = reductions.all
    any = reductions.any
    argmax = searching.argmax
    argmin = searching.argmin
    argsort = sorting.argsort
    astype = methods.astype
    choose = selection.choose
    clip = methods.clip
    compress = methods.compress
    conj = methods.conjugate
    conjugate = methods.conjugate
    copy = methods.copy
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    diagonal = diagonals.diagonal
    flatten = methods.flatten
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    nonzero = searching.nonzero
    prod = reductions.prod
    ravel = shapes.ravel
    repeat = tiling.repeat
    reshape = methods.reshape
    round = rounding.round
    searchsorted = searching.searchsorted
    squeeze = methods.squeeze
    std = reductions.std
    sum = reductions.sum
    swapaxes = shapes.swapaxes
    take = selection.take
    trace = diagonals.trace
    transpose = methods.transpose
    var = reductions.var
    view = methods.view

class ArrayMethods:
    __iadd__ = operators.add_in_place
    __isub__ = operators.subtract_in_place
    __imul__ = operators.multiply_in_place
    __itruediv__ = operators.divide_in_place
    __ifloordiv__ = operators.floor_divide_in_place
    __imod__ = operators.remainder_in_place
    __ipow__ = operators.power_in_place
    __iand__ = operators.bitwise_and_in_place
    __ior__ = operators.bitwise_or_in_place
    __ixor__ = operators.bitwise_xor_in_place
    __ilshift__ = operators.left_shift_in_place
    __irshift__ = operators.right_shift_in_place
    __matmul__, __rmatmul__ = operators.matmul
    __imatmul__ = operators.matmul_in_place
    __setitem__ = indexing.set_item
    __iter__ = indexing.rows

    argpartition = sorting.argpartition
    dot = products.dot
    fill = methods.fill
    partition = methods.partition
    put = selection.put
    resize = methods.resize
    setflags = memory.set_flags
    sort = methods.sort

class Upcalls:
    namespace = numpy
    transposed = methods.transposed
    array = conversion.array
    base = memory.base
    flags = memory.Flags
    flatiter = indexing.flatiter
    real = shapes.real
    imag = shapes.imag
    set_parts = methods.set_parts
    set_shape = methods.set_shape
    uninitialized = methods.uninitialized
