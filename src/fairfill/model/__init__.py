"""The words that every other package shares: resources, specs, events, decisions and records."""
