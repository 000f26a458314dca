"""Sensor runs, from any file or array to what the network reads. Classify and regress share it."""

from gatewise.pipelines.sensors.columns import Columns
from gatewise.pipelines.sensors.recordings import Recordings
from gatewise.pipelines.sensors.signals import Encoded, Signals
from gatewise.pipelines.sensors.spans import Framing

__all__ = ["Columns", "Encoded", "Framing", "Recordings", "Signals"]
