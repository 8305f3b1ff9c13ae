"""The measurements behind every table and plot of the manual."""

import os

# The peers' processes inherit these. Olive sends one event before it reads its own switch, unless CI is set.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OLIVE_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "CI": "1"}
