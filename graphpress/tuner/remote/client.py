"""The OpenEnv client. Each holds a WebSocket, and with it a session of its own."""

from __future__ import annotations

from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient
from openenv.core.env_server import State
from websockets.exceptions import WebSocketException

from graphpress.tuner.remote.messages import ToolAction, ToolObservation

FAILURES = (OSError, RuntimeError, ValueError, WebSocketException)  # of a wrong address, or a server that is gone


class ToolClient(EnvClient[ToolAction, ToolObservation, State]):  # type: ignore[misc]
    def _step_payload(self, action: ToolAction) -> dict[str, Any]:
        return {"tool": action.tool, "arguments": action.arguments}

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[ToolObservation]:
        ending = {"reward": payload["reward"], "done": payload["done"]}
        # Fields that a later server adds are passed over.
        known = {key: x for key, x in payload["observation"].items() if key in ToolObservation.model_fields}
        return StepResult(observation=ToolObservation(**known, **ending), **ending)

    def _parse_state(self, payload: dict[str, Any]) -> State:
        return State(**payload)
