"""Runs a log of past work through the real core, on a simulated clock."""
