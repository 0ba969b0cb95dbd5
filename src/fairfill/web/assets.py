"""The files that the browser gets."""

from importlib.resources import files

STATIC = files("fairfill.web") / "static"
# Nothing is allowed unless it is added to this, and no script may turn a string into markup.
BASE_POLICY = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
