import json
import random
from collections import Counter
from contextlib import closing

import pytest

from agentrewind import Run
from agentrewind._store import blobs
from agentrewind._store.objects import Objects
from agentrewind._store.store import Store
from agentrewind._view import conversations, messages
from agentrewind._view.splitting import Splitter
from tests.core.view.runs import agent, damage, data, rendered


def save(workspace, *contexts):
    with Run.open("job", workspace) as run:
        for context in contexts:
            run.checkpoint(context)


def noise(count, size=600):
    choose = random.Random(count)
    return [choose.randbytes(size // 2).hex() for _ in range(count)]


def test_a_context_may_be_cut_into_chunks_at_any_byte(store):
    awkward = ['a\\"],{', "\\", "", "é\udcff", {"x": [1, {"y": "]"}]}, [[], {}], -1.5e9, None]
    text = json.dumps({'k":,': awkward, "inner": {"flag": True, "list": [2]}}, separators=(",", ":")).encode()
    expected = [*((('k":,',), each) for each in awkward), (("inner", "flag"), True), (("inner", "list"), 2)]
    with closing(Store(store)) as opened, opened.using():
        for size in range(1, 12):
            chunks = [opened.objects.put(text[at : at + size]) for at in range(0, len(text), size)]
            splitter = Splitter(opened.objects, lambda keys, source: (keys, json.loads(source)), None)
            assert splitter.items(opened.objects.put_node(None, chunks)) == expected


def test_a_context_is_any_json_value(workspace):
    chat = {"messages": [{"role": "user", "content": "hi"}], "step": 1}
    save(workspace, "text", 0, {}, chat, None, ["same"], ["same", "same"], {"transcript": [[1, 2]]})
    page = data()
    assert [page.new(number) for number in (0, 1, 2)] == [[("value", "text")], [("value", "0")], []]
    assert page.new(3) == [("user", "hi"), ("step", "1")]
    assert "No context" in page.rows[4]["context"]["note"]
    assert page.new(6) == [("value", "same")] and page.conversation(6) == ["same", "same"]
    assert page.new(7) == [("transcript", "[\n  1,\n  2\n]")]


def test_a_conversation_that_is_summarized_or_reordered_comes_back_whole(workspace):
    choose, texts, contexts = random.Random(0), noise(60), [[]]
    for text in texts:
        context, at = [*contexts[-1], text], choose.randrange(len(contexts[-1]) + 1)
        context[at : at + choose.randrange(3)] = choose.sample(texts, choose.randrange(3))
        contexts.append(context)
    save(workspace, *contexts)
    page = data()
    assert [page.conversation(number) for number in range(len(contexts))] == contexts


@pytest.mark.parametrize("changing_start", [False, True])
def test_each_message_is_read_and_stored_about_once(workspace, monkeypatch, changing_start):
    texts = noise(100, 4_000)
    save(workspace, *([f"prompt {number * changing_start}", *texts[:number]] for number in range(101)))
    read, get = Counter(), Objects.get

    def counted(objects, ref):
        read["bytes"] += len(found := get(objects, ref))
        return found

    monkeypatch.setattr(Objects, "get", counted)
    html = rendered()
    assert {html.count(text) for text in texts} == {1}
    # Whole contexts come to 50 times the last one.
    assert read["bytes"] < 6 * len("".join(texts))


def test_the_last_reply_is_shown_though_no_checkpoint_follows_it(workspace):
    with agent(workspace) as toy:
        toy.submit("Nothing to do.")
    run = data().run
    assert run["messages"][run["sinceHead"]["pieces"][-1]][:2] == ["assistant", "Nothing to do."]


def test_over_the_budget_long_messages_lose_their_middle_and_short_ones_stay(workspace, monkeypatch):
    monkeypatch.setattr(messages, "BUDGET", 20_000)
    monkeypatch.setattr(conversations, "MOST_PIECES", 50)
    save(workspace, ["short", *(f"start{number}{'<' * 50_000}end" for number in range(10))], list(range(100)), ["last"])
    page = data()
    short, long, *_ = page.conversation(0)
    assert short == "short" and long.startswith("start0") and "characters left out" in long and long.endswith("end")
    assert len(rendered()) < len(rendered().split('<script id="run"')[0]) + 50_000
    assert "left out" in page.rows[1]["context"]["note"] and page.conversation(2) == ["last"]


def test_a_damaged_context_spoils_no_other(workspace, store):
    save(workspace, ["a"], ["a", "b"], ["a", "b", "c"])
    damage(store, lambda history: blobs.put_json(history.store.objects, ["a", "b"]))
    page = data()
    assert "damaged" in page.rows[1]["context"]["damage"]
    assert page.conversation(2) == ["a", "b", "c"]
