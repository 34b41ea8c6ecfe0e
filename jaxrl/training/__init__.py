"""The loop, its state, and building both from a config."""
