"""Makes `run` and `run-batch` accept the `rewind` section. Without one, they do as they did."""

import operator
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import run_to_resume
from agentrewind_sweagent._private_api import Wrapper, require_sweagent, wrap_building, wrap_command
from agentrewind_sweagent._settings import explained, read_section

_HELP = (
    "\n\n[green][bold]rewind[/bold][/green]: AgentRewind's config, as in --rewind.max_rewinds=3"
    "\n\n[green][bold]resume[/bold][/green]: for `run`, the name of an AgentRewind run to go on with"
)


@cache
def accept_section(module: Any) -> None:
    wrap_command(module, main=explained()(operator.call), parser=_parser, run=partial(_run, module))


def _parser(stock: Wrapper, config_type: Any, *, help_text: str = "", **options: Any) -> Any:
    # Excluded from dumps, which stock commands such as `run-replay` read back.
    section = Annotated[RewindConfig | None, BeforeValidator(read_section)]
    fields: dict[str, Any] = {"rewind": (section, Field(None, exclude=True))}
    if "problem_statement" in config_type.model_fields:
        fields["resume"] = (str | None, Field(None, exclude=True))
    extended = create_model(config_type.__name__, __base__=config_type, **fields)
    return stock(extended, help_text=help_text + _HELP, **options)


def _run(module: Any, stock: Wrapper, config: Any) -> None:
    section, resume = config.rewind, getattr(config, "resume", None)
    if not (resume or "rewind" in config.model_fields_set):
        stock(config)
        return
    require_sweagent()
    from agentrewind_sweagent._sweagent.conversation import History
    from agentrewind_sweagent._sweagent.hook import equip
    from agentrewind_sweagent._sweagent.tools import add_tools

    if resume and config.agent.type == "retry":
        raise RewindError("`resume` goes on with one attempt, so it needs `agent.type: default`.")
    # It may name the store.
    module.load_environment_variables(config.env_var_path)
    saved_config = run_to_resume(resume, History.name).config if resume else RewindConfig()
    add_tools(config.agent, section or saved_config)
    with wrap_building(module, lambda build, each: equip(build(each), section, resume)):
        stock(config)
