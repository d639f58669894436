"""Users' programs, written from the release's docs. The same ones run before and after the upgrade.

Usage: agents.py HARNESS TURN, where TURN is JSON. They share nothing with the adapters' tests, which follow the present
code.
"""

import json
import runpy
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

TASK = "Do the task."
THREAD = {"configurable": {"thread_id": "1"}}


@dataclass
class Turn:
    url: str
    workspace: str
    state: str
    """A directory for the harness's own files."""
    config: dict
    say: str | None
    resume: str | None
    """The run's name, for a harness that needs it. The others derive it."""
    back_to: int | None = None
    """For LangGraph's time travel: how many messages the thread had when the model was next."""


def chat(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="scripted", base_url=url, api_key="none", max_retries=0)


def llm(url):
    from openhands.sdk import LLM

    return LLM(model="openai/scripted", base_url=url, api_key="none", num_retries=0)


def loop(url):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from agentrewind_langgraph import rewind_tools

    tools = rewind_tools(shell=True)
    model = chat(url).bind_tools(tools)
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return builder


def _invoke(turn, build):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(f"{turn.state}/checkpoints.db") as saver:
        graph, thread = build(saver), THREAD
        if turn.back_to:
            before_model = [state for state in graph.get_state_history(THREAD) if state.next == ("model",)]
            thread = [state.config for state in before_model if len(state.values["messages"]) == turn.back_to][-1]
        graph.invoke(turn.say and {"messages": [("user", turn.say)]}, thread, durability="sync")


def middleware(turn):
    from langchain.agents import create_agent

    from agentrewind_langgraph import RewindMiddleware

    ours = RewindMiddleware(turn.workspace, config=turn.config, shell=True)
    _invoke(turn, lambda saver: create_agent(chat(turn.url), middleware=[ours], checkpointer=saver))


def rewindable(turn):
    from agentrewind_langgraph import rewindable

    options = {"workspace": turn.workspace, "at": ["model"], "config": turn.config}
    _invoke(turn, lambda saver: rewindable(loop(turn.url).compile(checkpointer=saver), **options))


def openhands(turn):
    from openhands.sdk import Conversation, Tool
    from openhands.tools.terminal import TerminalTool

    from agentrewind_openhands import RewindAgent

    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
    agent = RewindAgent(llm=llm(turn.url), tools=[terminal], config=turn.config)
    options = {"persistence_dir": turn.state, "conversation_id": uuid.UUID(int=1), "visualizer": None}
    conversation = Conversation(agent=agent, workspace=turn.workspace, **options)
    if turn.say:
        conversation.send_message(turn.say)
    conversation.run()
    conversation.close()


def mini(turn):
    from minisweagent.run.mini import app

    agent = {"agent_class": "agentrewind_sweagent.mini.RewindAgent", "rewind": turn.config}
    kwargs = {"api_base": turn.url, "api_key": "none", "max_retries": 0}
    config = {
        "agent": agent | ({"resume": turn.resume} if turn.resume else {}),
        "environment": {"cwd": turn.workspace},
        "model": {"model_name": "openai/scripted", "cost_tracking": "ignore_errors", "model_kwargs": kwargs},
    }
    (path := Path(turn.state, "own.yaml")).write_text(json.dumps(config))
    arguments = ["-c", "mini.yaml", "-c", str(path), "-t", turn.say or TASK, "-o", f"{turn.state}/traj.json"]
    app(arguments, standalone_mode=False)


def command(turn):
    """A resume names neither the workspace, the model nor the config, so the saved ones must serve."""
    (config := Path(turn.state, "rewind.yaml")).write_text(json.dumps(turn.config))
    start = ["--workspace", turn.workspace, "--model", "scripted", "--config", str(config)]
    options = ["--resume", turn.resume] if turn.resume else start
    agentrewind("run", *filter(None, [turn.say]), "--base-url", turn.url, *options)


def agentrewind(*arguments):
    sys.argv[:] = [str(Path(sys.executable).with_name("agentrewind")), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


def main(harness, turn):
    globals()[harness](Turn(**json.loads(turn)))


if __name__ == "__main__":
    main(*sys.argv[1:])
