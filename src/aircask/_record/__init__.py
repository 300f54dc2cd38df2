"""What a run leaves behind."""

from typing import Final

FORMAT: Final = 1
DEFAULT_NAME = "aircask-run.json"
MAX_BYTES = 64 << 20
