"""Labels that are derived from the events which follow a cutoff."""
