"""The memory limits that the operating system sets for this process."""

import os
import sys
from functools import cache
from pathlib import Path

import psutil

if sys.platform != "win32":
    import resource

# The file with a control group's limit, by controller name. Version 2 of cgroups has an empty name.
_CGROUP_LIMIT_FILES = {
    "": "/sys/fs/cgroup{}/memory.max",
    "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes",
}


@cache
def get_machine_memory() -> int:
    """Return the bytes that this process and its page cache can use, also in a container or a cluster job."""
    return min([int(psutil.virtual_memory().total), *_read_cgroup_limits()])


def get_data_segment_limit() -> int | None:
    """Return the limit of `ulimit -d` in bytes, or None if there is none."""
    if sys.platform == "win32":
        return None
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    return soft_limit if soft_limit > 0 else None


def _read_cgroup_limits() -> list[int]:
    """Read the memory limits of this process's control groups and of all their ancestors."""
    membership_file = Path("/proc/self/cgroup")
    if not membership_file.exists():
        return []
    limit_files = []
    for line in membership_file.read_text().splitlines():
        _, controller, group_name = line.split(":", 2)
        if controller in _CGROUP_LIMIT_FILES:
            for group in (Path(group_name), *Path(group_name).parents):
                limit_files.append(Path(_CGROUP_LIMIT_FILES[controller].format(group)))
    limits = [path.read_text().strip() for path in limit_files if os.access(path, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdigit()]  # An unlimited group has "max".
