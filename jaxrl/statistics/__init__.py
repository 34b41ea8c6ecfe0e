"""Statistics on plain arrays: over runs, and over the samples of problems."""
