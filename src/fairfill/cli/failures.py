"""How a command ends when it cannot go on: with one line, and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fairfill.model.errors import UserError


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            print(end="", flush=True)  # A full disk may show only now.
    except KeyboardInterrupt:
        sys.exit(130)
    except UserError as error:
        sys.exit(f"fairfill: {error}")
    except MemoryError:
        sys.exit("fairfill: ran out of memory; give it more, or a smaller input")
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try to write it again, and complain.
        where = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or repr(error)
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"fairfill: {where}{cause}")
