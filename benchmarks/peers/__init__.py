"""graphpress beside other compressors, on the same models, samples and machine."""

import os

# ONNX Runtime reads this as it starts (see its Privacy.md), and the tools' processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
