"""The one step that Numba cannot vectorise by itself: a weighted sum kept in registers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = 16  # LLVM splits such vectors for a processor that has narrower ones
_REGISTER_FLOATS = 320


def compiled(closure: Any) -> Callable[..., None]:
    """Kept on disk until the closure's own file changes, so touch that file after editing this one.

    Each variant has files of its own: Numba mixes up those that two processes save at once.
    """
    constants = [cell.cell_contents for cell in closure.__closure__]
    closure.__qualname__ += "-".join(map(str, [*constants, binding.get_host_cpu_name()]))
    function = numba.njit(closure, error_model="numpy", nogil=True)
    with suppress(RuntimeError):  # no folder can be written to
        function.enable_caching()
    return function


@intrinsic(prefer_literal=True)
def add_patches(_: Any, tall: Any, wide: Any, operands: Any) -> Any:
    """For compiled code, on patches of `tall` runs of `wide` floats that lie a pitch apart.

    With `(target, at, pitch, source, shift, pitch, places, factors, first, stop)`, it adds to the
    target's patch `factors[i]` times the source's at `shift + places[i]`, for each i in that range.
    The sizes must be constants. It reads arrays as flat, and checks no bounds.
    """
    rows, run = tall.literal_value, wide.literal_value
    lanes = min(run, _LANES)
    vector = ir.VectorType(ir.FloatType(), lanes)
    first_lane = ir.VectorType(ir.IntType(32), lanes)(None)

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        target, at, target_pitch, source, shift, source_pitch, places, factors, first, stop = (
            context.make_array(kind)(context, code, value).data
            if isinstance(kind, types.Array)
            else context.cast(code, value, kind, types.intp)
            for kind, value in zip(operands, cgutils.unpack_tuple(code, arguments[2]), strict=True)
        )

        def patch(corner: Any, pitch: Any) -> list[Any]:
            lines = [code.gep(corner, [code.mul(pitch, pitch.type(row))]) for row in range(rows)]
            starts = [code.gep(at, [pitch.type(i)]) for at in lines for i in range(0, run, lanes)]
            return [code.bitcast(start, vector.as_pointer()) for start in starts]

        def add(total: Any, term: Any) -> None:
            added = code.fadd(code.load(total, align=4), term, flags=["contract"])
            code.store(added, total, align=4)

        targets = patch(code.gep(target, [at]), target_pitch)
        totals = [cgutils.alloca_once_value(code, vector(None)) for _ in targets]
        with cgutils.for_range(code, stop, first) as loop:
            place, factor = (code.load(code.gep(a, [loop.index])) for a in (places, factors))
            factor = code.insert_element(vector(None), factor, ir.IntType(32)(0))
            factor = code.shuffle_vector(factor, factor, first_lane)
            sources = patch(code.gep(code.gep(source, [shift]), [place]), source_pitch)
            for total, values in zip(totals, sources, strict=True):
                add(total, code.fmul(factor, code.load(values, align=4), flags=["contract"]))
        for total, values in zip(totals, targets, strict=True):
            add(values, code.load(total))

    return types.void(tall, wide, operands), emit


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
