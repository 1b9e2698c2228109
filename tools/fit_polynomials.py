"""Writes the polynomials of the special functions, by Chebyshev interpolation in high precision.

python tools/fit_polynomials.py > src/ingle/functions/elementwise/fits.py
"""

import itertools
import textwrap

import mpmath
from mpmath import mpf

HEADER = '''\
"""Polynomials for the special functions, written by `tools/fit_polynomials.py`.

Each has a fit for float32 and one for float64, with the highest order first.
"""
'''
TOLERANCES = (2.0**-25, 2.0**-54)


def erfc(u):
    x = 5 / (u + 1) - 2
    return (x + 2) * mpmath.exp(x * x) * mpmath.erfc(x)


def lgamma(t):
    return mpmath.loggamma(2 + t) / t if abs(t) > 1e-30 else mpmath.digamma(2)


def digamma(t):
    x = t + 1.5
    return x * mpmath.digamma(x) / (x - mpmath.findroot(mpmath.digamma, 1.5))


def bessel(order):
    def scaled(u):
        x = 16 / (u + 1)
        return mpmath.sqrt(x) * mpmath.exp(-x) * mpmath.besseli(order, x)

    return scaled


FITS = {
    "ERFC": (erfc, -0.84, 1, "(x + 2) * exp(x**2) * erfc(x) in 5 / (x + 2) - 1, from 0.5 to 29."),
    "LGAMMA": (lgamma, -0.5, 0.5, "lgamma(x) / (x - 2) in x - 2, from 1.5 to 2.5."),
    "DIGAMMA": (digamma, -0.5, 0.5, "x * digamma(x) / (x - its zero) in x - 1.5, from 1 to 2."),
    "I0": (bessel(0), -0.999, 1, "sqrt(x) * exp(-x) * i0(x) in 16 / x - 1, from 8 on."),
    "I1": (bessel(1), -0.999, 1, "The same for i1."),
}


def shortest_fit(function, low, high, tolerance):
    least = min(abs(function(mpf(end))) for end in (low, high))
    fits = (mpmath.chebyfit(function, [low, high], n, error=True) for n in itertools.count(3))
    return next(coefficients for coefficients, error in fits if error < tolerance * least)


def main():
    mpmath.mp.dps = 50
    print(HEADER)
    for name, (function, low, high, meaning) in FITS.items():
        print(f"{name} = (")
        for tolerance, digits in zip(TOLERANCES, (9, 17), strict=True):
            fit = shortest_fit(function, low, high, tolerance)
            numbers = ", ".join(f"{float(each):.{digits}g}" for each in fit)
            print(
                textwrap.fill(
                    f"({numbers}),", 100, initial_indent=" " * 4, subsequent_indent=" " * 5
                )
            )
        print(f')  # fmt: skip\n"""{meaning}"""')


if __name__ == "__main__":
    main()
