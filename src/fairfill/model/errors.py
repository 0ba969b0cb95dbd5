class UserError(Exception):
    """A mistake or condition that the user can mend. Commands print it without a traceback."""
