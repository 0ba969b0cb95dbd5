"""The REST API: YuniKorn's routes, and those that Fairfill adds."""
