"""Compiling with Numba, and the two steps that it does not vectorise by itself."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = 16  # LLVM splits such vectors for a processor that has narrower ones
_REGISTER_FLOATS = 320 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 96
_intrinsic: Any = intrinsic(prefer_literal=True)  # Numba passes the first argument itself


def compiled(source: Any) -> Callable[..., None]:
    """Kept on disk until the function's own file changes: touch that after editing this one.

    Each closure has files of its own, since Numba mixes up those that two processes save at once.
    """
    constants = [cell.cell_contents for cell in source.__closure__ or ()]
    source.__qualname__ += "-".join(map(str, ["", *constants, binding.get_host_cpu_name()]))
    function = numba.njit(source, error_model="numpy", nogil=True)
    with suppress(RuntimeError):  # no folder can be written to
        function.enable_caching()
    return function


@_intrinsic
def add_patches(_: Any, tall: Any, wide: Any, operands: Any) -> Any:
    """For compiled code, on patches of `tall` runs of `wide` floats that lie a pitch apart.

    With `(target, at, pitch, source, shift, pitch, places, factors, pitch, first, stop)`, it adds
    to the target's patch `factors[i]` times the source's at `shift + places[i]`, for each i in that
    range. At a pitch of 0, all runs share one source or one factor. The sizes must be constants.
    It reads arrays as flat, and checks no bounds.
    """
    rows, run = tall.literal_value, wide.literal_value
    lanes = min(run, _LANES)
    vector = ir.VectorType(ir.FloatType(), lanes)
    first_lane = ir.VectorType(ir.IntType(32), lanes)(None)

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        target, at, target_pitch, source, shift, pitch, places, factors, apart, first, stop = (
            context.make_array(kind)(context, code, value).data
            if isinstance(kind, types.Array)
            else context.cast(code, value, kind, types.intp)
            for kind, value in zip(operands, cgutils.unpack_tuple(code, arguments[2]), strict=True)
        )

        def lines(corner: Any, pitch: Any) -> list[Any]:
            return [code.gep(corner, [code.mul(pitch, pitch.type(row))]) for row in range(rows)]

        def vectors(line: Any) -> list[Any]:
            starts = [code.gep(line, [at.type(i)]) for i in range(0, run, lanes)]
            return [code.bitcast(start, vector.as_pointer()) for start in starts]

        def add(total: Any, term: Any) -> None:
            added = code.fadd(code.load(total, align=4), term, flags=["contract"])
            code.store(added, total, align=4)

        targets = list(map(vectors, lines(code.gep(target, [at]), target_pitch)))
        totals = [[cgutils.alloca_once_value(code, vector(None)) for _ in row] for row in targets]
        with cgutils.for_range(code, stop, first) as loop:
            place = code.load(code.gep(places, [loop.index]))
            corner = code.gep(code.gep(source, [shift]), [place])
            scalars = lines(code.gep(factors, [loop.index]), apart)
            for row, line, scalar in zip(totals, lines(corner, pitch), scalars, strict=True):
                factor = code.insert_element(vector(None), code.load(scalar), ir.IntType(32)(0))
                factor = code.shuffle_vector(factor, factor, first_lane)
                for total, values in zip(row, vectors(line), strict=True):
                    add(total, code.fmul(factor, code.load(values, align=4), flags=["contract"]))
        for total, values in zip(chain(*totals), chain(*targets), strict=True):
            add(values, code.load(total))

    return types.void(tall, wide, operands), emit


@_intrinsic
def copy_floats(_: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """Between flat arrays. A loop would go float by float, in case the two overlap."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        into, out_of = (
            code.gep(context.make_array(kind)(context, code, array).data, [offset])
            for kind, array, offset in ((target, *arguments[:2]), (source, *arguments[2:4]))
        )
        cgutils.raw_memcpy(code, into, out_of, arguments[4], itemsize=4, align=4)

    return types.void(target, at, source, start, count), emit


def whole_runs(tall: int, length: int) -> tuple[int, int]:
    """How much of a line fits the registers at a time, and the line's length in whole runs."""
    if length <= _LANES // 2:
        return _LANES // 2, _LANES // 2
    vectors = -(-length // _LANES)
    runs = -(-vectors // max(_REGISTER_FLOATS // (tall * _LANES), 1))
    run = -(-vectors // runs) * _LANES
    return run, run * runs


def aligned_zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape).numpy()  # NumPy's own do not start on a cache line
