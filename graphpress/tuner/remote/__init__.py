"""The tools over OpenEnv: a client here, and a server that `graphpress tune serve` starts."""

try:
    from graphpress.tuner.remote.client import ToolClient
    from graphpress.tuner.remote.messages import ToolAction, ToolObservation
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. The server and client need: pip install 'graphpress[openenv]'") from error

__all__ = ["ToolAction", "ToolClient", "ToolObservation"]
