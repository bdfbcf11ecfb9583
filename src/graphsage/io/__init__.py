"""Readers and writers: table files, data frames, stores, benchmark directories and the update log."""
