# From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag p4dask .
#   docker run --user "$(id -u)" --volume "$PWD:/data" p4dask p4dask demo
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /opt/p4dask/
COPY p4dask /opt/p4dask/p4dask
RUN pip install --no-cache-dir /opt/p4dask && install --directory --owner 1000 /data

# Any user id works, and the caches of Keras and matplotlib need somewhere to go.
ENV HOME=/tmp
USER 1000
WORKDIR /data
CMD ["p4dask", "--help"]
