"""A typed client for the REST API, and the types that cross the wire."""
