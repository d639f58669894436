"""Every way to run an agent with AgentRewind. A new adapter adds a line to HARNESSES, and passes this folder.

A harness is a function that runs one turn and returns the status. It builds its agent afresh, gives it a `shell`
tool, and keeps whatever it needs to resume in `state`. With no text it resumes the turn that was cut short.
"""

import asyncio
import json
import sys
from functools import partial

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.langgraph_adapter import agents


def _status(events):
    return next(event["status"] for event in events if event["type"] == "agentrewind.end")


def langgraph_sync(build, url, workspace, state, config, text):
    with SqliteSaver.from_conn_string(f"{state}/checkpoints.db") as saver:
        graph = build(url, workspace, saver, config)
        return _status(list(graph.stream(text and agents.task(text), agents.thread(), stream_mode="custom")))


def langgraph_async(build, url, workspace, state, config, text):
    async def turn():
        async with AsyncSqliteSaver.from_conn_string(f"{state}/checkpoints.db") as saver:
            graph = build(url, workspace, saver, config)
            events = graph.astream(text and agents.task(text), agents.thread(), stream_mode="custom")
            return _status([event async for event in events])

    return asyncio.run(turn())


HARNESSES = {
    "middleware": partial(langgraph_sync, agents.with_middleware),
    "middleware-async": partial(langgraph_async, agents.with_middleware),
    "deepagents": partial(langgraph_sync, agents.deep_agent),
    "rewindable": partial(langgraph_sync, agents.own_graph),
    "rewindable-async": partial(langgraph_async, agents.own_graph),
}

if __name__ == "__main__":
    HARNESSES[sys.argv[1]](*json.loads(sys.argv[2]))
