"""Whatever a client does to its history, the model gets nothing abandoned, and only a rewind moves files.

Each command makes one file and carries one word. The strict server judges whether a conversation is valid.
"""

import copy
import os
import random
import re
from contextlib import ExitStack, suppress
from itertools import count, dropwhile

import anthropic
import httpx
import httpx2
import openai
import pytest

from tests.command import in_process
from tests.gateway.support import for_good, log, names, wrapped
from tests.script import LIST, WIRES, Dropped, Hangup, rewind, sh

SEEDS = range(int(os.environ.get("AGENTREWIND_TEST_SEEDS", 8)))
MOVES = 45


def unsigned(history):
    """Anthropic's thinking is bound to all that came before it, so a client that changes any of that drops it."""
    return [
        each | {"content": [block for block in each["content"] if block["type"] != "thinking"]}
        if each.get("role") == "assistant" and isinstance(each["content"], list)
        else each
        for each in history
    ]


class Play:
    def __init__(self, seed, wire, model, workspace):
        self.random, self.numbers = random.Random(seed), count()
        self.wire, self.model, self.workspace = wire, model, workspace
        self.stack, self.talker = ExitStack(), None
        self.files, self.words = set(), set()
        """What the workspace must have, and what the model may hear."""
        self.at = {}
        """Those two at each checkpoint."""
        self.owed = set()
        """What the model must hear next."""
        self.waiting = None
        """The rewind that the last reply asked for."""
        self.typed = set()
        """What the user has said that the model's rewinds must carry along."""
        self.after = {}
        """The words that were last allowed after each of the client's steps."""
        self.turn_ends, self.faults = [], []
        self.restart()
        self.say()

    def restart(self):
        self.stack.close()
        config = {"max_rewinds": 1000, "on_stall": "off"}
        self.gateway = self.stack.enter_context(wrapped(self.wire, self.model.url, self.workspace, config))
        self.talker = self.gateway.talker(self.random.random() < 0.7, self.talker.history if self.talker else ())

    def say(self):
        self.owed.add(text := self.random.choice(["Go on.", f"TYPED{next(self.numbers)}."]))
        self.typed |= {text} - {"Go on."}
        self.talker.say(text)

    @property
    def stem(self):
        return repr(
            [
                *dropwhile(
                    lambda each: isinstance(each.get("content"), str) and each["role"] == "user",
                    self.talker.history[::-1],
                )
            ]
        )

    def heard(self, request):
        # The list of checkpoints is meant to tell of other attempts.
        conversation = (each for each in WIRES[self.wire]().conversation(request) if "Rewinding to it" not in each.text)
        said = repr([(each.text, each.calls) for each in conversation])
        return said, set(re.findall(r"WORD\d+", said))

    def reply(self, request):
        if self.waiting is not None:
            self.go_back(self.waiting)
        said, words = self.heard(request)
        self.faults += [f"abandoned: {words - self.words}"] * bool(words - self.words)
        self.faults += [f"lost: {each}" for each in self.owed | self.typed if each not in said]
        self.faults += [f"moved: {self.files ^ set(names(self.workspace))}"] * (
            self.files != set(names(self.workspace))
        )
        self.at[log()["head"]] = (set(self.files), set(self.words))
        self.after[self.stem] = set(self.words)
        self.model.script[:] = [self.reply]

        def command():
            number = next(self.numbers)
            return sh(f"touch file{number}; echo WORD{number}")

        target = self.random.choice(sorted(self.at))
        back = rewind(target, f"Lesson {next(self.numbers)}.")
        ordinary = [command(), command(), [command(), command()], [LIST, command()], LIST, "Done.", "Done."]
        faults = [Hangup(), for_good(503, "Busy."), Dropped(back, self.random.random() * 0.6)]
        reply = self.random.choice([*ordinary, back, [command(), back], self.random.choice(faults)])
        if reply == back or (isinstance(reply, list) and back in reply):
            self.waiting = target
        return reply

    def go_back(self, checkpoint):
        (self.files, self.words), self.waiting = map(set, self.at[checkpoint]), None
        self.owed = {each for each in self.owed if each.startswith("TYPED")}

    def step(self, *, loses_reply=False):
        before, calls = len(self.talker.history), None
        self.model.script[:] = [self.reply]
        with suppress(anthropic.APIError, openai.APIError, httpx.TransportError, httpx2.TransportError):
            calls = self.talker.ask()
        if calls is None or loses_reply:
            del self.talker.history[before:]
            self.waiting = None
            return
        self.owed = set()
        for call in calls:
            number = re.search(r"\d+", call.arguments["command"])[0]
            self.files.add(f"file{number}")
            self.words.add(f"WORD{number}")
            self.owed.add(f"WORD{number}")
        if calls:
            self.talker.run(calls, self.workspace)
            return
        self.turn_ends.append((copy.deepcopy(self.talker.history), set(self.words)))
        self.random.choice([self.say, self.say, self.rewind_by_hand, self.edit_a_message])()

    def retry(self):
        self.step(loses_reply=True)

    def rewind_by_hand(self):
        in_process("rewind", "run", target := self.random.choice(sorted(self.at)))
        self.go_back(target)
        self.typed = set()
        self.say()
        # Until the next step, the conversation has yet to follow.
        self.step()

    def edit_a_message(self):
        history, words = self.random.choice(self.turn_ends)
        self.talker.history = copy.deepcopy(history)
        self.words, self.typed = set(self.after.get(self.stem, words)), set()
        self.talker.say(text := f"TYPED{next(self.numbers)}.")
        self.owed = {text}
        self.step()

    def retype(self):
        if str(self.talker.history[-1].get("content")) in self.typed:
            self.typed.remove(text := self.talker.history.pop()["content"])
            self.owed.discard(text)
            self.say()

    def interject(self):
        """As Claude Code does when it resumes a turn that was interrupted."""
        self.talker.history.append({"role": "assistant", "content": "No response requested."})
        self.waiting = None
        self.say()

    def ask_aside(self, history, text, reply):
        aside = self.gateway.talker(history=unsigned(history))
        aside.tools, self.model.script[:] = [], [reply]
        aside.work(text, self.workspace)
        return aside.text

    def title(self):
        self.ask_aside([], "Name this.", "A title")

    def compact(self):
        def summary(request):
            words = self.heard(request)[1]
            self.faults += [f"summed up: {words - self.words}"] * bool(words - self.words)
            return f"Summary {next(self.numbers)}, of all that has been done until now: {' '.join(sorted(words))}"

        if self.waiting is None and any(self.starts):
            text = self.ask_aside(self.talker.history, "Sum it up.", summary)
            tail = self.talker.history[self.random.choice([*self.starts[-2:], len(self.talker.history)]) :]
            self.talker.history = [
                *self.talker.history[: self.random.randrange(2)],
                {"role": "user", "content": text},
                *tail,
            ]
            self.talker.history, self.owed, self.turn_ends = unsigned(self.talker.history), {text[:12]}, []
            self.typed = set()
            self.step()

    def drop_old_steps(self):
        if len(self.starts) > 4:
            del self.talker.history[self.starts[0] : self.starts[1]]
            self.talker.history, self.turn_ends, self.typed = unsigned(self.talker.history), [], set()

    @property
    def starts(self):
        """Where the model's replies begin."""
        is_models = [
            it.get("role") == "assistant" or it.get("type") in ("reasoning", "function_call")
            for it in self.talker.history
        ]
        return [index for index in range(1, len(is_models)) if is_models[index] and not is_models[index - 1]]

    def resume(self):
        # A rewind beside the client's own call is lost with its process, and the model never hears of it.
        if self.waiting is None:
            self.restart()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_gets_the_real_conversation_and_only_rewinds_move_files(wire, model, workspace, seed):
    play = Play(seed, wire, model, workspace)
    with play.stack:
        play.step()
        moves = [*[play.step] * 8, play.retry, play.compact, play.drop_old_steps, play.title, play.resume]
        moves += [play.retype, play.interject]
        for _ in range(MOVES):
            (move := play.random.choice(moves))()
            assert play.faults == [], move
            # The gateway learns only from a refusal that its own signatures are spoilt too.
            assert [each for each in model.refusals if "Invalid `signature`" not in each] == []
    assert log()["rewinds"] and [each["parent"] for each in log()["checkpoints"]].count(None) == 1
