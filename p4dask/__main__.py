"""`python -m p4dask` is the `p4dask` command."""

from p4dask.cli import main

if __name__ == "__main__":
    main()
