"""The three sides share the cores, and thread pools that fight over them are slower than none."""

import os

POOLS = "OMP_NUM_THREADS OPENBLAS_NUM_THREADS TF_NUM_INTRAOP_THREADS TF_NUM_INTEROP_THREADS"


def thread_settings() -> dict[str, str]:
    """The environment that gives each side its share, unless the user has set their own."""
    share = str(max(1, (os.cpu_count() or 1) // 3))
    return {name: os.environ.get(name, share) for name in POOLS.split()}
