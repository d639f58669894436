import subprocess

from tests.script import LIST, last, rewind, sh


def test_a_push_is_listed_and_still_stands(agent, workspace, tmp_path):
    setup = "git init -q --bare ../remote; git init -q; git -c user.name=t -c user.email=t@t commit -qm x --allow-empty"
    subprocess.run(setup, shell=True, cwd=workspace, check=True)
    requests = agent.play(sh("ls"), sh("git push -q ../remote HEAD:refs/heads/new"), LIST, rewind(0), "Done.")
    assert f"Rewinding to 1 or earlier crosses `{agent.dialect.shell}(git push" in last(requests[3])
    assert f"This outside effect still stands: {agent.dialect.shell}(git push" in last(requests[4])
    assert (tmp_path / "remote/refs/heads/new").exists()
