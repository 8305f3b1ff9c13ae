"""The tools over OpenEnv: a client here, and a server that `graphpress tune serve` starts."""

from graphpress.util.extras import import_extra

import_extra("openenv", "openenv", "Tuning through a server")

from graphpress.tuner.remote.client import ToolClient  # noqa: E402
from graphpress.tuner.remote.messages import ToolAction, ToolObservation  # noqa: E402

__all__ = ["ToolAction", "ToolClient", "ToolObservation"]
