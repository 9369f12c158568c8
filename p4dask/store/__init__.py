"""The Zarr store: its layout, its commits, and reading it back."""
