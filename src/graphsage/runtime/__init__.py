"""Where and how a job runs: its device, process group, memory budget and logging."""
