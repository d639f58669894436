"""What the audit refuses to go past. docs/audit.md states each."""

MAX_ATTEMPTS = 500_000
MAX_FILE_BYTES = 2 * 10**9
MAX_ROW_CHARACTERS = 50_000_000
MAX_TOKENS = 10**12
MAX_GRID_SIDE = 20
