"""Installs the plugin through OpenHands' own API. The SDK is slow to import, so it waits for a command."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from agentrewind import RewindError
from agentrewind.adapter import printable

_NAME, _PIECE = "agentrewind", "agentrewind_openhands.activate"

commands = typer.Typer(help="Manage the OpenHands plugin.", no_args_is_help=True, rich_markup_mode=None)


@commands.command()
def install() -> None:
    """Install the plugin for every OpenHands conversation of this user, or update it."""
    plugins = _plugin_api()
    import_module("agentrewind_openhands._private")
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(Path(__file__).with_name("plugin"), Path(scratch, _NAME))
        servers = json.loads((source / ".mcp.json").read_bytes())
        # The Python on OpenHands' PATH need not be the one that has this package.
        servers["mcpServers"][_NAME]["command"] = sys.executable
        (source / ".mcp.json").write_text(json.dumps(servers, indent=2))
        try:
            where = plugins.install_plugin(str(source), force=True).install_path
        except ValueError as error:
            raise RewindError(f"OpenHands refused the plugin: {error}") from error
    print(
        printable(
            f"Installed the plugin in {where}.\n\n"
            "A plugin cannot run inside OpenHands, where checkpoints are taken, so one more step is needed.\n"
            "Start the agent server with:\n"
            f"    {shlex.quote(sys.executable)} -m openhands.agent_server --import-modules {_PIECE}\n"
            "Or, in an SDK program, add:\n"
            f"    import {_PIECE}\n"
            "Until then, the plugin's tools say that nothing can be rewound.\n\n"
            "For checks and other settings, set AGENTREWIND_CONFIG to a YAML file in that process."
        )
    )


@commands.command()
def uninstall() -> None:
    """Remove the plugin. Checkpoints stay in the store."""
    removed = _plugin_api().uninstall_plugin(_NAME)
    print("Removed the plugin. Checkpoints stay in the store." if removed else "The plugin is not installed.")


def _plugin_api() -> Any:
    # Otherwise the SDK prints a banner and its log, and fetches a price list.
    quiet = {"OPENHANDS_SUPPRESS_BANNER": "1", "LOG_LEVEL": "ERROR", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    os.environ.update(quiet | os.environ)
    return import_module("openhands.sdk.plugin")
