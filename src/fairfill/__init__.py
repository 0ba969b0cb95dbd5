"""Fairfill: a batch scheduler and colocation agent."""
