"""A config file as people really save and type it."""

import pytest

from agentrewind import RewindConfig, RewindError

TEXT = """\
# caf\u00e9
exclude:
  - "*.log"
  - donn\u00e9es/
max_rewinds: 3
max_bytes: 2GB
on_stall: off
checks:
  - true
  - id: tests
    run: |
      cd app
      pytest -q
    timeout: 60
"""
EXPECTED = RewindConfig(
    exclude=["*.log", "donn\u00e9es/"],
    max_rewinds=3,
    max_bytes=2 * 10**9,
    on_stall="off",
    checks=["true", {"id": "tests", "run": "cd app\npytest -q\n", "timeout": 60}],
)


@pytest.fixture
def load(tmp_path):
    def read(data):
        (tmp_path / "rewind.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return RewindConfig.from_yaml(tmp_path / "rewind.yaml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_windows_files_load_the_same(load, encoding, newline):
    assert load(TEXT.replace("\n", newline).encode(encoding)) == EXPECTED


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "checks:\nexclude:\n"])
def test_empty_means_the_defaults(load, text):
    assert load(text) == RewindConfig()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_rewind: 3", "`max_rewind`: unknown key, did you mean `max_rewinds`"),
        ("max_rewinds: many", "`max_rewinds`: should be a valid integer"),
        ("max_rewinds: -1", "`max_rewinds`: should be greater"),
        ("max_rewinds:3", "a space after each colon"),
        ("max_rewinds: 3\nmax_rewinds: 4", "`max_rewinds` appears twice"),
        ("on_stall: maybe", "`on_stall`: should be 'notice', 'off' or 'rewind'"),
        ("checks:\n  - id: a", "`checks[0].run`: is missing"),
        ("checks:\n  - run: a\n    timout: 5", "did you mean `timeout`"),
        ("checks: [a, a]", "two checks are called 'a'"),
        ("checks: pytest", "`checks`: should be a valid list"),
        ("checks:\n  - pytest\xa0-q", "it has a no-break space"),
        ("journal: true\nmax_rewinds:\xa03\nchecks:", "has a no-break space"),
        ("```yaml\nmax_rewinds: 3\n```", "Remove the Markdown fence"),
        ("checks:\n\t- pytest", "Indent with spaces"),
        ("exclude:\n  - *.log", "Put quotes around"),
        ("exclude:\n  - !keep", "Put quotes around"),
        ("exclude:\n  - build\\out", "separated by /"),
        ("effects:\n  - command: '('", "`effects[0].command`: '(' is not a regular expression"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        ("#" * 300_000, "the limit for a config"),
        (
            "a: &a [x, x, x, x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "values",
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_is_named_with_its_key_and_cause(load, text, said):
    with pytest.raises(RewindError, match=r"rewind\.yaml") as refusal:
        load(text)
    assert said in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(RewindError, match=r"nope\.yaml: No such file"):
        RewindConfig.from_yaml(tmp_path / "nope.yaml")


@pytest.mark.parametrize("size", ["1,5GB", "20.GB", "0"])
def test_a_size_is_read_whole_or_refused(size):
    with pytest.raises(RewindError, match="max_bytes"):
        RewindConfig(max_bytes=size)
