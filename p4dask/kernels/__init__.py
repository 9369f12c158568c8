"""NumPy and Numba on one block at a time: no Dask, no files."""
