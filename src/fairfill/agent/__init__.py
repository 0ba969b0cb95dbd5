"""The colocation agent: the loops that measure a node and hold its controls."""
