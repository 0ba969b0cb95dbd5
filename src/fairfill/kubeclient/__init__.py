"""A small Kubernetes client: requests, watches, and the parts of objects that Fairfill reads."""
