"""Scheduling policy. Events go in, decisions come out, and time is an argument."""
