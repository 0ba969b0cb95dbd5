"""Every route of the API."""

from litestar.handlers import HTTPRouteHandler

from fairfill.api.routes import applications, cluster, config, debug, events, monitoring, usage

ROUTES = [
    handler
    for module in (applications, cluster, config, events, monitoring, usage, debug)
    for handler in vars(module).values()
    if isinstance(handler, HTTPRouteHandler)
]
