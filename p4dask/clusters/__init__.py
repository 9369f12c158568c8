"""Starting, joining and watching the Dask cluster that work runs on. It knows nothing of images."""
