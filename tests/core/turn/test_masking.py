import pytest

from agentrewind._turn.masking import masked


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("===== 1 failed in 9.98s =====", "==== 1 failed in 10.02s ===="),
        ("1 failed in 61.02s (0:01:01)", "1 failed in 63.50s (0:01:03)"),
        ("real\t0m0.412s", "real\t1m3.007s"),
        ("  duration_ms: 1.25\n# duration_ms 55.1", "  duration_ms: 11.5\n# duration_ms 60"),
        ("  ✕ adds (3 ms)", "  ✕ adds (12 ms)"),
        ("2026-03-01T10:00:01.123Z refused", "2026-03-01T10:02:44.900Z refused"),
        ("_logs/2026-03-01T10_00_01_123Z-debug-0.log", "_logs/2026-03-01T10_00_09_456Z-debug-0.log"),
        ("E   assert <Box object at 0x7f3a2c1d0e50> == 1", "E   assert <Box object at 0x7fb1a0c4d6d0> == 1"),
        ("worker (pid: 41) died", "worker (pid: 1207) died"),
        ("thread 'adds' (812) panicked at src/lib.rs:2:9:", "thread 'adds' (9033) panicked at src/lib.rs:2:9:"),
        ("bash: line 1:   812 Segmentation fault ./a", "bash: line 1: 19033 Segmentation fault ./a"),
        ("(node:812) Warning", "(node:9033) Warning"),
        ("/tmp/pytest-of-me/pytest-9/test_a0/x", "/tmp/pytest-of-me/pytest-10/test_a0/x"),
        ("/tmp/tmpk_qwzrab/x /tmp/tmp.Ab3dEf9hIj", "/tmp/tmp0p1n2m3l/x /tmp/tmp.zzYx81Kqpo"),
        ("ld: /tmp/ccAb12Cd.o: in /tmp/build-Xy12Zq/a", "ld: /tmp/ccZZqq90.o: in /tmp/build-9aaBcd/a"),
        ("Using --randomly-seed=123", "Using --randomly-seed=98765"),
        ("refused by 127.0.0.1:41234", "refused by 127.0.0.1:50001"),
        ("test a ... ok\ntest b ... FAILED", "test b ... FAILED\ntest a ... ok"),
        ("t.py .F.     [100%]", "t.py F..     [100%]"),
        ("[gw0] [ 50%] FAILED t.py::a", "[gw1] [100%] FAILED t.py::a"),
        ("10%\r55%\rdone\r\n", "30%\rdone\r\n"),
        ("\x1b[32min \x1b[1m0.5s\x1b[0m", "\x1b[32min \x1b[1m0.7s\x1b[0m"),
        ("Compiling a v0.1.0\n    Finished `dev` target(s) in 2.1s", "Finished `dev` target(s) in 0.01s"),
        ('{"output": "no\\n1s", "duration_seconds": 0.4}', '{"output": "no\\n2s", "duration_seconds": 1.1}'),
        ("Chunk ID: a1b2c3\nWall time: 0.1 seconds", "Chunk ID: ffe012\nWall time: 2.5 seconds"),
        ("ok\n" * 5_000 + "in 9.9s", "ok\n" * 5_000 + "in 10.1s"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_what_varies_by_itself_is_masked(one, other):
    assert masked(one) == masked(other)


@pytest.mark.parametrize(
    "template",
    [
        "{} failed, 4 passed in 0.5s",
        "app.py:1{}:20: error",
        "E   assert 0.{} == 0.9",
        "E   assert '1{}s' == '20s'",
        "  left: 0x1{}",
        "Expected: 10:00:0{}",
        "Exit code {}.",
        "Downloaded {}0%",
        "{}0 seconds remaining",
        "processed {} files",
        "wrote /tmp/page{}.txt",
        "wrote /tmp/tmpk_qwzrab/page{}",
        "2026-03-0{} 10:00:00",
        "commit 3fa9c1{}",
        "listening on localhost:800{}",
        "   Compiling crate{} v0.1.0\nStopped after 120 s.",
        "ok\n" * 5_000 + "{} failed\n" + "ok\n" * 5_000,
        "x" * 5_000 + " {} " + "x" * 5_000,
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_what_shows_progress_is_not(template):
    assert masked(template.format(1)) != masked(template.format(2))


@pytest.mark.parametrize(
    "piece", ["1", "1.", "1 ", ".", "/tmp/a-", "\x1b[1", "pid ", "0:", "\r", "\\n", "\ud800"], ids=ascii
)
def test_huge_and_repetitive_output_keeps_its_verdict(piece):
    text = f"{piece * (990 // len(piece))}1\n" * 100 + piece * 1_000_000
    assert masked(f"{text}\n1 failed in 1s") == masked(f"{text}\n1 failed in 2s") != masked(f"{text}\n2 failed in 2s")
