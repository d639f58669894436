"""The URL of a mirror. Reading one contacts nothing."""

import posixpath
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

_FORMS = "s3://bucket/prefix or file:///directory"


@dataclass(frozen=True)
class Address:
    url: str
    bucket: str | None
    """None for a directory."""
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, which never repeats the URL, as that may hold a password."""
        if not (url.isprintable() and (match := re.fullmatch(r"(s3|file)://([^/]*)(.*)", url))):
            raise ValueError(f"must look like {_FORMS}")
        scheme, host, path = match.groups()
        if "@" in host or ":" in host or "?" in url or "#" in url:
            raise ValueError(
                "must hold no credentials, port or options: set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY "
                "and AWS_ENDPOINT_URL"
            )
        if scheme == "file":
            directory = unquote(path, errors="replace")
            if host or not directory.strip("/") or not directory.isprintable() or "\ufffd" in directory:
                raise ValueError("must name a directory by its absolute path, with three slashes: file:///directory")
            return cls(url.rstrip("/"), None, "/" + posixpath.normpath(directory).lstrip("/"))
        prefix = path.strip("/")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", host, re.ASCII):
            raise ValueError("must name a bucket, as in s3://bucket/prefix")
        if prefix and {"", ".", ".."} & set(prefix.split("/")):
            raise ValueError("must have no empty, . or .. part in its prefix")
        return cls(url.rstrip("/"), host, prefix)

    def is_same(self, other: "Address") -> bool:
        return (self.bucket, self.path) == (other.bucket, other.path)
