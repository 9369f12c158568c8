"""How kernels are compiled, which every worker does for itself.

Numba's cache is not used: it needs a writable folder, and when unlike nodes fill it at once, one
can be left with the other's code.
"""

from typing import Any

import numba

# A kernel allocates nothing. Without Numba's counting of references it compiles in half the time.
_BARE: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = _BARE | {"no_cpython_wrapper": True}

kernel = numba.njit(nogil=True, **_BARE)
inner = numba.njit(**_INNER)  # for kernels to call, and not Python
