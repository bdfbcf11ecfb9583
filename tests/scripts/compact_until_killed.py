"""Compact the state in argv[1], and kill this process in the middle of the transaction that replaces the snapshot."""

import os
import signal
import sys
from pathlib import Path

from graphsage.io import update_log
from graphsage.io.update_log import UpdateLog, read_stored_state

write_snapshot = update_log.write_snapshot


def write_snapshot_and_kill(database, manifest, parts):
    database.execute("pragma cache_size = 1")  # The uncommitted pages must reach the disk.
    write_snapshot(database, manifest, parts[:-1])
    os.kill(os.getpid(), signal.SIGKILL)


directory = Path(sys.argv[1])
log = UpdateLog(directory)
update_log.write_snapshot = write_snapshot_and_kill
log.replace_snapshot(read_stored_state(directory).snapshot, last_update_number=log.find_last_update_number())
