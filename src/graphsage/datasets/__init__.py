"""Generated datasets for the demo and the documentation."""
