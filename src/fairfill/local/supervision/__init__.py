"""The processes that run tasks and outlive the server. They import only the standard library and each other.

`spawner` forks a `supervisor` for each task, which forks the `task` and keeps its `output`.
"""
