"""Access to each kind of database: SQL servers and SQLite, DuckDB files, and directories of table files."""
