from tests.browser.conftest import accessibility_faults, bare_site, context, node_modules, site  # noqa: F401
from tests.cli.conftest import cli, shell  # noqa: F401
