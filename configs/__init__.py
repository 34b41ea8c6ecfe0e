"""Experiments: a model, a task and sizes. Each file has a `get_config()`."""
