"""The providers that requests are passed on to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from agentrewind import RewindError
from agentrewind.endpoints import OPENAI, require_url
from agentrewind_gateway._clients.client import BASE_URLS, FLAGS, Provider

MOUNTS: dict[Provider, str] = {"openai": "/openai/v1", "anthropic": "/anthropic"}
ALIASES: dict[Provider, tuple[str, ...]] = {
    "openai": ("OPENAI_API_BASE",),
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
}
"""LiteLLM and LangChain read these too. To ignore one would send a private server's key to the provider."""
_DEFAULTS: dict[Provider, str] = {"openai": OPENAI, "anthropic": "https://api.anthropic.com"}


@dataclass
class Upstream:
    url: str
    counts_streams: bool = True
    """False once it has refused to be asked for a stream's usage."""

    @property
    def host(self) -> str:
        """All that a message may show, as the rest may hold a key."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @cached_property
    def proxy(self) -> str | None:
        proxies = {} if proxy_bypass(self.host) else getproxies()
        return proxies.get(urlsplit(self.url).scheme) or proxies.get("all")

    def at(self, path: str, query: str) -> str:
        base = urlsplit(self.url)
        return base._replace(
            path=base.path.rstrip("/") + path, query="&".join(filter(None, [base.query, query]))
        ).geturl()


def upstreams(flags: Mapping[Provider, str | None], variables: Mapping[str, str]) -> dict[Provider, Upstream]:
    """For the formats that are to be redirected."""
    found = {}
    for provider in [each for each in BASE_URLS if flags[each] is not None] or BASE_URLS:
        earlier = (
            (name, variables[name])
            for name in (BASE_URLS[provider], *ALIASES[provider])
            if variables.get(name, "").strip()
        )
        source, url = (
            (FLAGS[provider], flag)
            if (flag := flags[provider]) is not None
            else next(earlier, ("", _DEFAULTS[provider]))
        )
        url = url.strip()
        if re.match(r"[^/]*(//)?[^/]*@", url):
            raise RewindError(f"{source} has a user name in it. The client's own key is what gets passed on.")
        try:
            require_url(url)
        except RewindError as error:
            raise RewindError(f"{source}: {error}") from None
        # Anthropic's clients add this themselves.
        found[provider] = Upstream(re.sub(r"/v1(/messages)?/?$", "", url) if provider == "anthropic" else url)
    return found
