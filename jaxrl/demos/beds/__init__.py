"""The test beds: tasks in which one problem is planted, and what their oracles are told."""
