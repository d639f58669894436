"""The name of a run that the user has not named."""

import re
import uuid
from hashlib import sha256


def run_name(label: str, *identity: str, digits: int = 8) -> str:
    """`label` made safe to type, with a digest of `identity`. With no identity, each call gives a new name.

    Start the identity with the workspace, as thread "1" exists in every project.
    """
    readable = re.sub(r"[^\w.]+", "-", label).strip("-")[: 40 if identity else 100] or "thread"
    digest = sha256(ascii(list(identity)).encode()).hexdigest() if identity else uuid.uuid4().hex
    return f"{readable}-{digest[:digits]}"
