from tests.scripts.conftest import script_worker  # noqa: F401
from tests.workers.conftest import make_rig  # noqa: F401
