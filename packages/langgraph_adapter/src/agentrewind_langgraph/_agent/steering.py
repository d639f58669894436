"""Keeps the agent going when its model gives nothing to act on."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.runtime import Runtime
from langgraph.types import Overwrite

from agentrewind import RewindError
from agentrewind.endpoints import UNUSABLE_IN_A_ROW, Failure
from agentrewind_langgraph import note
from agentrewind_langgraph._agent import replies, shaping, summary
from agentrewind_langgraph._agent.calls import Caller, ContextFull, Unusable
from agentrewind_langgraph._agent.display import say

type _Request = ModelRequest[Any]
type _Handler = Callable[[_Request], ModelResponse[Any]]
type _Update = dict[str, Any]

_GO_ON = "The run was resumed. Go on with the task."


class ModelFailed(RewindError):
    """The run cannot go on for now, and can be resumed."""


class Steering(AgentMiddleware[AgentState[Any], Any]):
    """For one agent, one invocation at a time. List it after RewindMiddleware.

    What it tells the model goes into the state, and so into the next checkpoint: providers bind a reply's reasoning
    to all that came before it.
    """

    def __init__(self, client: BaseChatModel, caller: Caller) -> None:
        self._client, self._caller = client, caller
        self._remedies: list[shaping.Remedy] = []
        """What the endpoint has turned out to need."""
        self._setbacks = Counter[type]()
        self._next: Callable[[list[AnyMessage]], _Update] | None = None
        """How the last call changes the conversation, besides adding its reply."""

    def before_model(self, state: AgentState[Any], runtime: Runtime[Any]) -> _Update | None:
        # A run that failed its checks ends in a reply, and many models refuse to resume from one.
        if isinstance(state["messages"][-1], AIMessage):
            return {"messages": [note(_GO_ON)]}
        return None

    def wrap_model_call(self, request: _Request, handler: _Handler) -> ModelResponse[Any]:
        self._next = None
        try:
            reply = self._fitted_call(request, handler)
        except Failure as failure:
            raise ModelFailed(self._caller.explain(failure)) from failure
        except (ContextFull, Unusable) as setback:
            self._setbacks[type(setback)] += 1
            if self._setbacks[type(setback)] == UNUSABLE_IN_A_ROW:
                raise self._given_up(setback) from setback
            self._next = partial(self._summarized if isinstance(setback, ContextFull) else _told, setback)
            return ModelResponse([])
        self._setbacks.clear()
        shaping.note_provider(reply, self._caller.model.provider)
        return ModelResponse([reply])

    @hook_config(can_jump_to=["model"])
    def after_model(self, state: AgentState[Any], runtime: Runtime[Any]) -> _Update | None:
        return self._next(state["messages"]) if self._next else None

    def _fitted_call(self, request: _Request, handler: _Handler) -> AIMessage:
        def send(messages: list[AnyMessage]) -> AIMessage:
            for remedy in self._remedies:
                messages = remedy(messages)
            (reply,) = handler(request.override(messages=messages)).result
            assert isinstance(reply, AIMessage)
            return reply

        messages = shaping.readable_by(self._caller.model.provider, request.messages)
        while True:
            try:
                return self._caller.ask(partial(send, messages), replies.fault_of_step)
            except Failure as failure:
                has_replies = any(isinstance(each, AIMessage) for each in messages)
                if (remedy := shaping.remedy_for(failure)) and remedy not in self._remedies:
                    self._remedies.append(remedy)
                elif shaping.refuses_reasoning(failure) and has_replies and not self._next:
                    say(f"{self._caller.explain(failure)} Trying again without the earlier reasoning.")
                    # The note starts a new turn, and providers insist on reasoning only within the present one.
                    messages = [*map(shaping.without_reasoning, request.messages), note(_GO_ON)]
                    self._next = partial(_reply_after, messages)
                else:
                    raise

    def _summarized(self, overflow: Exception, messages: list[AnyMessage]) -> _Update:
        say("The context is full, so the conversation is being summarized.")
        try:
            shorter = summary.shorten(messages, self._without_tools)
        except Failure as failure:
            raise ModelFailed(self._caller.explain(failure)) from failure
        except ContextFull as setback:
            raise self._given_up(overflow) from setback
        except Unusable as setback:
            raise self._given_up(setback) from setback
        return {"messages": Overwrite(shorter), "jump_to": "model"}

    def _without_tools(self, messages: list[AnyMessage]) -> str:
        return replies.text_of(self._caller.ask(partial(self._client.invoke, messages), replies.fault_of))

    def _given_up(self, setback: Exception) -> ModelFailed:
        model = self._caller.model
        if isinstance(setback, ContextFull):
            return ModelFailed(
                f"The context of {model} is too small for the task and a summary of the work. "
                f"Give it a larger one, or choose another model. {setback}"
            )
        return ModelFailed(
            f"The model {model} gave no usable reply in {UNUSABLE_IN_A_ROW} tries. The last failed because {setback}."
        )


def _told(fault: Exception, _: list[AnyMessage]) -> _Update:
    text = f"Your last reply was dropped and none of it was run, because {fault}. Reply again."
    return {"messages": [note(text)], "jump_to": "model"}


def _reply_after(sent: list[AnyMessage], messages: list[AnyMessage]) -> _Update:
    return {"messages": Overwrite([*sent, messages[-1]])}
