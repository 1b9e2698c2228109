"""The names that are NumPy's own, since no array is involved: dtypes, constants and settings."""

# ruff: noqa: I001
from numpy import (
    False_, True_, base_repr, binary_repr, bool, bool_, byte, cdouble, character, complex64,
    complex128, complexfloating, csingle, double, dtype, dtypes, e, errstate, euler_gamma,
    exceptions, flexible, float16, float32, float64, floating, format_float_positional,
    format_float_scientific, generic, get_printoptions, geterr, half, index_exp, inexact, inf, int8,
    int16, int32, int64, int_, intc, integer, intp, little_endian, long, longlong, nan, ndindex,
    newaxis, number, object_, pi, printoptions, s_, set_printoptions, seterr, short, signedinteger,
    single, str_, typecodes, ubyte, uint, uint8, uint16, uint32, uint64, uintc, uintp, ulong,
    ulonglong, unsignedinteger, ushort,
)  # fmt: skip
from numpy.exceptions import ComplexWarning

__all__ = [
    "ComplexWarning", "False_", "True_", "base_repr", "binary_repr", "bool", "bool_", "byte",
    "cdouble", "character", "complex64", "complex128", "complexfloating", "csingle", "double",
    "dtype", "dtypes", "e", "errstate", "euler_gamma", "exceptions", "flexible", "float16",
    "float32", "float64", "floating", "format_float_positional", "format_float_scientific",
    "generic", "get_printoptions", "geterr", "half", "index_exp", "inexact", "inf", "int8", "int16",
    "int32", "int64", "int_", "intc", "integer", "intp", "little_endian", "long", "longlong", "nan",
    "ndindex", "newaxis", "number", "object_", "pi", "printoptions", "s_", "set_printoptions",
    "seterr", "short", "signedinteger", "single", "str_", "typecodes", "ubyte", "uint", "uint8",
    "uint16", "uint32", "uint64", "uintc", "uintp", "ulong", "ulonglong", "unsignedinteger",
    "ushort",
]  # fmt: skip
