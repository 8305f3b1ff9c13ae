"""What a runtime must offer for a file to load, and to run at the measured speed."""

from __future__ import annotations

from typing import Any

import onnx

from graphpress.network.network import walk

# ONNX Runtime folds constants at "basic", fuses int8 operators at "extended", and changes layouts at "all".
LEVELS = {"DequantizeLinear": "all", "MatMulInteger": "extended"}


def needs_of(content: bytes) -> dict[str, Any]:
    model = onnx.load_model_from_string(content)
    ops = {node.op_type for node in walk(model.graph.node)}
    return {
        "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.opset_import},
        "optimisation": next((level for op, level in LEVELS.items() if op in ops), "basic"),
    }
