"""How kernels are compiled, which every worker does for itself.

Numba's cache is not used: it needs a writable folder, and when unlike nodes fill it at once, one
can be left with the other's code.
"""

import numba

kernel = numba.njit(nogil=True, error_model="numpy")
