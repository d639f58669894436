"""LangChain's `create_agent` with the middleware."""

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import SecretStr

from agentrewind.docker import Container, move
from agentrewind_bench._turn import MODEL, MODEL_SECONDS, Turn
from agentrewind_langgraph import RewindMiddleware

_PROMPT = (
    "You are a software engineer. Use the shell, which starts in the workspace. "
    "When the task is done, reply with a short summary and no tool call."
)


def work(turn: Turn) -> None:
    if turn.resume and turn.container:
        move(turn.resume, turn.container)
    model = ChatOpenAI(
        model=MODEL,
        base_url=turn.model_url,
        api_key=SecretStr(turn.key),
        timeout=MODEL_SECONDS,
        max_retries=0,
        use_responses_api=False,
    )
    workspace = Container(turn.container) if turn.container else turn.directory
    middleware = RewindMiddleware(workspace, turn.config, shell=True)
    options: RunnableConfig = {"configurable": {"thread_id": "bench"}, "max_concurrency": 1, "recursion_limit": 10**9}
    with SqliteSaver.from_conn_string(str(turn.state / "thread.db")) as saver:
        agent = create_agent(model, [], system_prompt=_PROMPT, middleware=[middleware], checkpointer=saver)
        agent.invoke({"messages": [{"role": "user", "content": turn.prompt}]}, options)
