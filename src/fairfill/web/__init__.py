"""The web pages, which read the REST API, and the replay report, which shares their charts."""
