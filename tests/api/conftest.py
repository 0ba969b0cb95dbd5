from tests.support.api_site import site  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
