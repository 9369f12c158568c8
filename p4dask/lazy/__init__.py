"""Kernels and models over Dask blocks: xarray in, xarray out, and no pixel read early."""
