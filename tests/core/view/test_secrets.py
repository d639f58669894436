import pytest

from agentrewind import Run
from agentrewind._view.secrets import MASK, Secrets
from tests.core.view.runs import agent, data, rendered

VALUE = "Zq7" + "made0up1for2tests3" * 5 + "Xw9"
KEY_LINE = "bWFkZSB1cCBmb3IgdGVzdHMgYW5kIG5vIHJlYWwga2V5"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{KEY_LINE}\n-----END OPENSSH PRIVATE KEY-----\n"


def test_secret_files_are_left_out_by_name_and_by_content_unless_asked_for(workspace):
    contents = {".env.local": "A=env", "tls.key": "tls", "notes.txt": KEY, ".env.example": "A=example"}
    with Run.open("job", workspace) as run:
        run.checkpoint()
        for name, content in contents.items():
            (workspace / name).write_text(content)
        run.checkpoint([f"part of it: {KEY_LINE}"])
    assert [name for name, file in data().files(1).items() if "patch" in file] == [".env.example"]
    assert KEY_LINE not in rendered()
    assert all("patch" in file for file in data(secrets=True).files(1).values())
    assert rendered(secrets=True).count(KEY_LINE) == 2


def test_no_part_of_a_value_shows_wherever_the_agent_has_put_it(workspace):
    (workspace / "deep").mkdir()
    (workspace / "deep/.env").write_text(f"STRIPE={VALUE}\nMODE=production\n")
    with agent(workspace, f"Use {VALUE}", checks=[f"echo {'x' * 100} {VALUE} {'y' * 200}; false"]) as toy:
        toy.call("cat deep/.env", f"STRIPE={VALUE}\nMODE=production")
        toy.call("copy", change=lambda: (workspace / "copy").write_text(f"token = '{VALUE}'\n"))
        # Records keep only the start and the end of a long command.
        toy.call(f"git push {'x' * 70} {VALUE} {'y' * 20} {VALUE} {'z' * 70}", "x" * 15_990 + VALUE + "y" * 40_000)
        toy.submit(f"It is {VALUE}")
        toy.rewind(0, f"{VALUE} is wrong")
    html = rendered()
    assert not [part for part in (VALUE[:6], VALUE[-6:], "made0up") if part in html]
    assert data().new(1)[-1] == ("tool", f"STRIPE={MASK}\nMODE=production")
    assert VALUE in rendered(secrets=True)


@pytest.mark.parametrize(
    "content",
    [
        "export DB_PASS=hunter2 # the old one",
        "# PASSWORD='hunter2'",
        '{"port":80,"nested":{"token":"hunter2"}}',
        "users:\n  - password: hunter2\r\n",
        "[default]\naws_secret_access_key = hunter2",
        "URL=postgres://me:hunter2@db/main",
        "machine example.test login me password hunter2",
    ],
)
def test_a_value_is_found_in_the_usual_formats(content):
    secrets = Secrets(shown=False)
    secrets.learn(b".env", content)
    assert secrets.mask("I will try hunter2 now") == f"I will try {MASK} now"


def test_values_are_found_among_thousands_and_ordinary_text_is_left_alone():
    secrets = Secrets(shown=False)
    secrets.learn(b".env", "PASSWORD=test\n" + "".join(f"A{number}={number}-made-up\n" for number in range(2_000)))
    secrets.learn(b"cacert.pem", f"# Label: Some-Authority\n{KEY.replace('OPENSSH PRIVATE KEY', 'CERTIFICATE')}")
    assert secrets.mask("x1999-made-up test") == f"x{MASK} {MASK}"
    assert secrets.mask(public := f"pytest Some-Authority {KEY_LINE}") == public


def test_keys_and_variables_from_files_that_were_never_saved_are_masked_by_their_form():
    mask = Secrets(shown=False).mask
    assert KEY_LINE not in mask(KEY) + mask(KEY.partition("-----END")[0])
    assert mask(f"HOME=/home/me\nAPI_KEY={VALUE}\n") == f"HOME=/home/me\nAPI_KEY={MASK}\n"
