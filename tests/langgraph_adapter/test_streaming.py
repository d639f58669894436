import asyncio
import os

import pytest
from langchain_core.tools import tool

from tests.langgraph_adapter.agents import loop, own_graph, task, thread
from tests.script import Call, rewind, sh

SCRIPT = [sh("touch x"), rewind(0, "Not x."), "Done."]


async def collect(events):
    return [event async for event in events]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_rewind_is_a_custom_event_among_the_tokens(graph, model, asynchronous):
    model.script += SCRIPT
    arguments = {"input": task(), "config": thread(), "stream_mode": ["messages", "custom"]}
    chunks = asyncio.run(collect(graph.astream(**arguments))) if asynchronous else list(graph.stream(**arguments))
    event, end = [payload for mode, payload in chunks if mode == "custom"]
    assert (event["type"], event["checkpoint"], event["lesson"]) == ("agentrewind.rewind", 0, "Not x.")
    assert (end["type"], end["status"], end["run"]) == ("agentrewind.end", "finished", event["run"])
    texts = [payload[0].text if mode == "messages" else payload["type"] for mode, payload in chunks]
    assert texts.index("agentrewind.rewind") < texts.index("Done.")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_invoke_returns_the_rewound_state(graph, model, version):
    model.script += SCRIPT
    result = graph.invoke(task(), thread(), version=version)
    messages = (result.value if version == "v2" else result)["messages"]
    assert [message.type for message in messages] == ["human", "human", "ai"]
    assert messages == graph.get_state(thread()).values["messages"]


def test_astream_events_goes_on_across_a_rewind(graph, model, workspace):
    model.script += SCRIPT
    events = asyncio.run(collect(graph.astream_events(task(), thread(), version="v2")))
    assert [event["event"] for event in events].count("on_chat_model_end") == 3
    assert events[-1]["data"]["output"]["messages"][-1].text == "Done."
    assert not os.listdir(workspace)


def shape(chunk):
    if isinstance(chunk, dict):
        return {key: value if key == "type" else type(value) for key, value in chunk.items()}
    return [part if isinstance(part, str) else shape(part) for part in chunk] if type(chunk) is tuple else type(chunk)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", [None, "values", ["updates"], ("values", "updates"), ["checkpoints", "tasks"]])
def test_a_rewindable_graph_streams_what_the_plain_one_does(model, workspace, saver, mode, subgraphs, version):
    shapes = []
    for graph in (loop(model.url, workspace).compile(checkpointer=saver), own_graph(model.url, workspace, saver)):
        model.script += [sh("ls"), "Done."]
        chunks = graph.stream(task(), thread(str(len(shapes))), stream_mode=mode, subgraphs=subgraphs, version=version)
        shapes.append([shape(chunk) for chunk in chunks])
    assert shapes[0] == shapes[1]


def test_leaving_a_stream_early_releases_the_workspace(graph, model):
    async def leave_and_return():
        async for _ in graph.astream(task(), thread("a"), stream_mode="values"):
            if model.requests:
                break
        model.script[:] = ["Done."]
        return await graph.ainvoke(task(), thread("b"))

    model.script += [sh("ls"), "Unreached."]
    assert asyncio.run(leave_and_return())["messages"][-1].text == "Done."


def test_a_cancelled_tool_is_undone_before_it_runs_again(build, model, workspace, saver):
    started = asyncio.Event()

    @tool
    async def work() -> str:
        """Work."""
        with (workspace / "log").open("a") as log:
            log.write("ran\n")
        if not started.is_set():
            started.set()
            await asyncio.Future()
        return "worked"

    async def cancel_and_resume():
        running = asyncio.create_task(graph.ainvoke(task(), thread()))
        await started.wait()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        await graph.ainvoke(None, thread())

    graph = build(model.url, workspace, saver, tools=[work])
    model.script += [Call("work", {}), "Done."]
    asyncio.run(cancel_and_resume())
    assert (workspace / "log").read_text() == "ran\n"
