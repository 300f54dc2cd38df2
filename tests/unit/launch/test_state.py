"""A run's folder on a node, when the agent that holds it is killed outright."""

import subprocess
import sys

from aircask.launch import state

HOLDER = """
import pathlib, sys
from aircask.launch.state import State
held = State(pathlib.Path(sys.argv[1]))
print(held.folder_on_disk(pathlib.Path(sys.argv[2])), flush=True)
sys.stdin.read()
"""


def test_the_next_run_removes_a_folder_once_its_agent_is_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "PARENT", tmp_path)
    held, disk = state.new_state_path(), tmp_path / "disk"
    disk.mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, held, disk], **pipes) as agent:
        assert agent.stdout.readline()
        state.State(state.new_state_path()).remove()
        agent.kill()
    assert (held.exists(), len(list(disk.iterdir()))) == (True, 1)

    state.State(state.new_state_path()).remove()
    assert list(tmp_path.rglob("*")) == [disk]
