from tests.browser.conftest import accessibility_faults, context, node_modules  # noqa: F401
from tests.cli.conftest import cli, shell  # noqa: F401
