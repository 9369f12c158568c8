"""Small matrix products that stay in the processor's registers, which Numba's loops do not."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

# A contiguous float32 array, the flat index of the first value, and the step from row to row.
Matrix = tuple[np.ndarray, int, int]

_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
LANES = 16
# The registers hold 12 sums of `LANES` floats beside their factors with AVX-512, and 6 without.
# Six rows of two vectors take fewer loads than twelve rows of one.
WIDEST = 2 * LANES if "+avx512f" in _FEATURES else LANES


def product(rows: int, lanes: int = LANES) -> Any:
    """For Numba's code, `multiply(out, a, b, runs, length)`: `out = a @ b`, (`rows`, `lanes`).

    Each is a `Matrix`. A row of `a` comes in runs of `length` values, which start at the offsets
    in the int64 array `runs`. No bound is checked.
    """
    floats = ir.VectorType(ir.FloatType(), lanes)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: list[Any]) -> None:
        def data(kind: types.Array, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array)

        def matrix(number: int) -> Any:
            array, first, step = cgutils.unpack_tuple(builder, args[number])
            values = builder.gep(data(signature.args[number][0], array).data, [first])
            return lambda row: builder.gep(values, [builder.mul(row, step)])

        def vector(pointer: Any) -> Any:
            return builder.bitcast(pointer, floats.as_pointer())

        out, a, b = map(matrix, range(3))
        runs, length, zeros = data(signature.args[3], args[3]), args[4], floats(None)
        sums = {cgutils.intp_t(n): cgutils.alloca_once_value(builder, zeros) for n in range(rows)}
        first_lane = ir.VectorType(cgutils.int32_t, lanes)(None)
        with (
            cgutils.for_range(builder, runs.nitems) as run,
            cgutils.for_range(builder, length) as term,
        ):
            column = builder.add(builder.load(builder.gep(runs.data, [run.index])), term.index)
            row_of_b = b(builder.add(builder.mul(run.index, length), term.index))
            right = builder.load(vector(row_of_b), align=4)
            for row, total in sums.items():
                value = builder.load(builder.gep(a(row), [column]))
                left = builder.insert_element(zeros, value, cgutils.int32_t(0))
                left = builder.shuffle_vector(left, zeros, first_lane)
                more = builder.fmul(left, right, flags=["fast"])
                builder.store(builder.fadd(builder.load(total), more, flags=["fast"]), total)
        for row, total in sums.items():
            builder.store(builder.load(total), vector(out(row)), align=4)

    @intrinsic
    def multiply(_: Any, out: Any, a: Any, b: Any, runs: Any, length: Any) -> Any:
        return types.void(out, a, b, runs, types.intp), emit

    return multiply
