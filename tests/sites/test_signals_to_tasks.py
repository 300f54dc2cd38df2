"""Under proctrack/cgroup, Slurm signals a step's tasks and none of their children.

The guests have the real thing. Here a script stands in for it, so that both launchers are tried.
"""

import pytest

pytestmark = pytest.mark.slow

RANK = """
    trap "echo warned" USR1; trap "echo saved; exit" TERM
    echo ready; while :; do sleep 0.5; done 2>/dev/null
"""
TO_THE_TASKS = 'kill -"$0" $(pgrep --parent "$(pgrep -d, slurmstepd)")'


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_they_reach_the_program(lab, image, launcher):
    run = ["aircask", "run", lab.share(image), f"--launcher={launcher}", "--", "sh", "-c", RANK]
    job = lab.popen(["salloc", "--quiet", "--nodes=2", *run], cwd=lab.workdir())
    assert [job.stdout.readline() for _ in lab.nodes] == ["ready\n"] * 2
    for name, answer in (("USR1", "warned\n"), ("TERM", "saved\n")):
        for node in lab.nodes:
            lab.run(["sh", "-c", TO_THE_TASKS, name], host=node, check=True)
        assert [job.stdout.readline() for _ in lab.nodes] == [answer] * 2
    assert job.communicate(timeout=120)[0] == ""
    lab.wait_idle()
    assert lab.leftovers(grace=30) == []
