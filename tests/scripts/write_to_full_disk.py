"""Save a store and spill two arrays under a file size limit, and print each error.

Usage: write_to_full_disk.py NODE_FILE EDGE_FILE STORE_DIRECTORY
"""

import resource
import signal
import sys

import numpy as np

import graphsage as gs
from graphsage.storage.spill import allocate_array, concatenate_chunks

MAX_FILE_BYTES = 2000

node_path, edge_path, store_directory = sys.argv[1:]
graph = gs.Graph.from_tables(node_path, edge_path)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
for job in (
    lambda: graph.save(store_directory),
    lambda: allocate_array((10**7,), np.float32),
    lambda: concatenate_chunks([np.ones(10**7)]),
):
    try:
        with gs.using(memory="10MB"):
            job()
    except gs.InputError as error:
        print(error)
