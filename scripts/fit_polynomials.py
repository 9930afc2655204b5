"""Prints the coefficients of src/ir/math, lowest power first.

Each is a weighted minimax fit by Remez's exchange. Coefficients are rounded one at a time, and the
rest fitted again, so that the later ones make up for the rounding.

Usage: fit_polynomials.py [NAME...]
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import mpmath as mp
from mpmath import asin, atan, atanh, cos, erf, erfc, exp, expm1, log, sin, sinh, sqrt, tanh

mp.mp.dps = 60
POINTS = 400

Real: TypeAlias = Any  # An mpmath number; mpmath has no annotations.
Function: TypeAlias = Callable[[Real], Real]
Interval: TypeAlias = tuple[float, float]


def odd(function: Function, end: float) -> tuple[Function, Function, Interval]:
    """P, where function(x) = x + x^3 P(x^2), by relative error."""
    return (
        lambda s: (function(sqrt(s)) / sqrt(s) - 1) / s,
        lambda s: s * sqrt(s) / function(sqrt(s)),
        (0, end**2),
    )


def scaled_erfc(t: Real) -> Real:
    x = 3 * (1 + t) / (1 - t)
    return erfc(x) * exp(x * x) * (1 + 2 * x)


# name: (terms in f32, terms in f64, function, weight of its error, interval)
FITS: dict[str, tuple[int, int, Function, Function, Interval]] = {
    "exp": (5, 10, lambda r: (expm1(r) - r) / r**2, lambda r: r**2 / exp(r), (-0.3467, 0.3467)),
    "exp2": (6, 11, lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, (-0.5, 0.5)),
    "log": (
        8,
        0,
        lambda f: (log(1 + f) - f + f * f / 2) / f**3,
        lambda f: abs(f**3 / log(1 + f)),
        (-0.2929, 0.4143),
    ),
    "atanh": (0, 7, *odd(atanh, 0.1716)),
    "pow": (
        3,
        7,
        lambda z: ((atanh(sqrt(z)) / sqrt(z) - 1) / z - mp.mpf(1) / 3) / z,
        lambda z: z * z,
        (0, 0.02944),
    ),
    "sin": (4, 6, *odd(sin, 0.85)),
    "cos": (4, 7, lambda s: (cos(sqrt(s)) - 1) / s, lambda s: s / cos(sqrt(s)), (0, 0.85**2)),
    "tanh": (5, 11, *odd(tanh, 0.625)),
    "erf": (7, 12, lambda s: erf(sqrt(s)) / sqrt(s) - 1, lambda s: sqrt(s) / erf(sqrt(s)), (0, 1)),
    "erf_far32": (7, 0, lambda t: log(erfc(t + 1)), lambda t: erfc(t + 1) + 1e-6, (0, 3)),
    "erf_far64": (0, 18, lambda t: log(erfc(t + 1)), lambda t: erfc(t + 1) + 1e-14, (0, 5)),
    "expm1": (6, 11, lambda r: (expm1(r) - r) / r**2, lambda r: abs(r), (-0.3467, 0.3467)),
    "sinh": (4, 7, *odd(sinh, 1)),
    "asin": (5, 12, *odd(asin, 0.5)),
    "atan": (9, 20, *odd(atan, 1)),
    "erfc32": (10, 0, scaled_erfc, lambda t: 1, (-1, 0.5455)),
    "erfc64": (0, 23, scaled_erfc, lambda t: 1, (-1, 0.8065)),
}


def remez(
    xs: list[Real], ys: list[Real], weights: list[Real], powers: range
) -> Iterator[tuple[Real, list[Real]]]:
    """The coefficients of those powers that make the largest weighted error smallest."""
    count = len(powers)
    chosen = [(2 * i + 1) * len(xs) // (2 * count + 3) for i in range(count + 1)]
    for _ in range(8):
        rows = [
            [xs[j] ** p for p in powers] + [(-1) ** i / weights[j]] for i, j in enumerate(chosen)
        ]
        *found, _ = mp.lu_solve(rows, [ys[j] for j in chosen])
        errors = [
            w * (mp.polyval(found[::-1], x) * x ** powers[0] - y)
            for x, y, w in zip(xs, ys, weights, strict=True)
        ]
        yield max(map(abs, errors)), found
        runs = itertools.groupby(enumerate(errors), lambda point: point[1] > 0)
        chosen = [max(run, key=lambda point: abs(point[1]))[0] for _, run in runs]
        while len(chosen) > count + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
        if len(chosen) <= count:
            return


def fit(
    terms: int, bits: int, function: Function, weight: Function, interval: Interval
) -> tuple[list[Real], Real]:
    low, high = map(mp.mpf, interval)
    xs = [low + (high - low) * (1 - cos(mp.pi * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]
    ys, weights = [function(x) for x in xs], [mp.mpf(weight(x)) for x in xs]
    coefficients: list[Real] = []
    rest: list[Real] = []
    for power in range(terms):
        candidates = list(remez(xs, ys, weights, range(power, terms)))
        if rest:
            kept = [mp.polyval(rest[::-1], x) * x**power - y for x, y in zip(xs, ys, strict=True)]
            candidates.append((max(abs(e * w) for e, w in zip(kept, weights, strict=True)), rest))
        error, (first, *rest) = min(candidates)
        with mp.workprec(bits):
            coefficients.append(+first)
        ys = [y - coefficients[-1] * x**power for x, y in zip(xs, ys, strict=True)]
    return coefficients, error


for name in sys.argv[1:] or FITS:
    for terms, bits, digits in zip(FITS[name][:2], (24, 53), (9, 17), strict=True):
        if terms:
            coefficients, error = fit(terms, bits, *FITS[name][2:])
            text = ", ".join(f"{float(c):.{digits}g}" for c in coefficients)
            print(f"{name}, {bits} bits, error {float(error * 2**bits):.2g} units: {{{text}}}")
