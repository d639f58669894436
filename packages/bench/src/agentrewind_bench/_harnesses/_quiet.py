"""Import this before a harness, which reads these variables as it loads."""

import os

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENHANDS_SUPPRESS_BANNER="1", MSWEA_SILENT_STARTUP="1")
