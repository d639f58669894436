import random
from collections import Counter

import pytest

from agentrewind import Run
from agentrewind._store import blobs, contexts
from agentrewind._store.objects import Objects
from agentrewind._view import conversations, messages
from tests.core.view.runs import agent, damage, data, rendered


def save(workspace, *contexts):
    with Run.open("job", workspace) as run:
        for context in contexts:
            run.checkpoint(context)


def noise(count, size=600):
    choose = random.Random(count)
    return [choose.randbytes(size // 2).hex() for _ in range(count)]


@pytest.mark.parametrize("put", [contexts.put, blobs.put_json], ids=["format 2", "format 1"])
def test_long_lists_are_shown_in_their_place(workspace, monkeypatch, put):
    monkeypatch.setattr(contexts, "put", put)
    long = [*noise(40), "large" * 20_000, 'a\\"],{']
    save(workspace, {"before": "a", 'k":,': long, "inner": {"short": ["b"], "long": long[:20]}, "after": "c"})
    roles = ["before", *['k":,'] * 42, "inner.short", *["inner.long"] * 20, "after"]
    shown = [(role, text[:600]) for role, text in data().new(0)]
    assert shown == [*zip(roles, (text[:600] for text in ["a", *long, "b", *long[:20], "c"]), strict=True)]


def test_a_context_is_any_json_value(workspace):
    chat = {"messages": [{"role": "user", "content": "hi"}], "step": 1}
    save(workspace, "text", 0, {}, chat, None, ["same"], ["same", "same"], {"transcript": [[1, 2]]})
    page = data()
    assert [page.new(number) for number in (0, 1, 2)] == [[("value", "text")], [("value", "0")], []]
    assert page.new(3) == [("user", "hi"), ("step", "1")]
    assert "No context" in page.checkpoints[4]["context"]["note"]
    assert page.new(6) == [("value", "same")] and page.conversation(6) == ["same", "same"]
    assert page.new(7) == [("transcript", "[\n  1,\n  2\n]")]


def test_a_conversation_that_is_summarized_or_reordered_comes_back_whole(workspace):
    choose, texts, versions = random.Random(0), noise(60), [[]]
    for text in texts:
        context, at = [*versions[-1], text], choose.randrange(len(versions[-1]) + 1)
        context[at : at + choose.randrange(3)] = choose.sample(texts, choose.randrange(3))
        versions.append(context)
    save(workspace, *versions)
    page = data()
    assert [page.conversation(number) for number in range(len(versions))] == versions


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
    assert "left out" in page.checkpoints[1]["context"]["note"] and page.conversation(2) == ["last"]


def test_a_damaged_context_spoils_no_other(workspace, store):
    save(workspace, ["a"], ["a", "b"], ["a", "b", "c"])
    damage(store, lambda history: blobs.put_json(history.store.objects, ["a", "b"]))
    page = data()
    assert "damaged" in page.checkpoints[1]["context"]["damage"]
    assert page.conversation(2) == ["a", "b", "c"]
