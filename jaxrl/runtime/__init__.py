"""Devices, checkpoints, the run folder and logging."""
