# For `p4dask run --cluster slurm` or `--cluster pbs`. Copy it to ~/.config/dask/p4dask.yaml, and
# fill in what your site asks for. Every key of dask-jobqueue's configuration is honoured.
jobqueue:
  slurm: &job
    cores: 8                # per job; each core gets one worker
    memory: 24GiB           # per job; 3 GiB a core holds the largest HiRISE strips
    walltime: "02:00:00"    # keep the quotes: YAML reads 2:00:00 as a number
    queue: null
    account: null
    interface: null         # such as ib0, if the nodes cannot reach the login node's default address
    local-directory: null   # a node's own scratch disk, such as $TMPDIR
    shared-temp-directory: null  # for TLS keys and logs, if the nodes do not see your home
  pbs: *job
