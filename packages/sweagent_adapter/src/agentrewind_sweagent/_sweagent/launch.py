"""Makes `run` and `run-batch` accept the `rewind` section. Without one, they do as they did."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from unittest.mock import patch

from pydantic import BeforeValidator, Field, create_model

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import saved_run
from agentrewind_sweagent._exit import explained
from agentrewind_sweagent._settings import read_section
from agentrewind_sweagent._versions import require_sweagent

_HELP = (
    "\n\n[green][bold]rewind[/bold][/green]: AgentRewind's config, as in --rewind.max_rewinds=3"
    "\n\n[green][bold]resume[/bold][/green]: for `run`, the name of an AgentRewind run to go on with"
)


def accept_section(module: Any) -> None:
    """Only this module's names are rebound, so other commands go on refusing the section instead of ignoring it."""
    if not isinstance(module.BasicCLI, partial):
        module.BasicCLI = partial(_parser, module.BasicCLI)
        module.run_from_config = partial(_run, module, module.run_from_config)


def _parser(stock: Callable[..., Any], config_type: Any, *, help_text: str = "", **options: Any) -> Any:
    # Excluded from dumps, which stock commands such as `run-replay` read back.
    section = Annotated[RewindConfig, BeforeValidator(read_section)]
    fields: dict[str, Any] = {"rewind": (section, Field(default_factory=RewindConfig, exclude=True))}
    if "problem_statement" in config_type.model_fields:
        fields["resume"] = (str | None, Field(None, exclude=True))
    extended = create_model(config_type.__name__, __base__=config_type, **fields)
    parser = stock(extended, help_text=help_text + _HELP, **options)
    parser.get_config = explained()(parser.get_config)
    return parser


def _run(module: Any, stock: Callable[[Any], None], config: Any) -> None:
    has_section, resume = "rewind" in config.model_fields_set, getattr(config, "resume", None)
    if not (has_section or resume):
        stock(config)
        return
    with explained():
        require_sweagent()
        from agentrewind_sweagent._sweagent.attempts import equip
        from agentrewind_sweagent._sweagent.tools import add_tools

        settings = config.rewind if has_section else None
        if resume and config.agent.type == "retry":
            raise RewindError("`resume` goes on with one attempt, so it needs `agent.type: default`.")
        # It may name the store.
        module.load_environment_variables(config.env_var_path)
        saved = saved_run(resume) if resume else None
        if resume and not saved:
            raise RewindError(f"There is no run called {resume}. `agentrewind runs` lists them.")
        add_tools(config.agent, settings or (saved.config if saved else RewindConfig()))
        build = module.get_agent_from_config
        with patch.object(module, "get_agent_from_config", lambda each: equip(build(each), settings, resume)):
            stock(config)
