"""Files: atomic writes, format versions, and arrays that spill to disk."""
