"""One `Task` for each kind of job: its examples, split, presets, network, loss, metrics and output columns.

`base` defines the interface, and `registry` lists the implementations.
"""
