"""Reads and checks the files that people write: queue files and agent configs."""
