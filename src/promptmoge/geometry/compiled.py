"""How the scan pipeline's Numba kernels are compiled."""

import numba

# Without the GIL, so that a thread pool runs frames side by side. Not all of fastmath: NaN and infinity mark unknowns.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"})
