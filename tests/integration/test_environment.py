"""Whatever a user's shell holds or lacks, aircask works, and so do the ranks."""

from tests.integration.conftest import pythons_module
from tests.integration.jobs import LabJob


def test_a_pythons_module_in_the_shell_and_in_setup_reaches_only_the_users_programs(lab, image):
    job = LabJob(lab, image)
    in_shell = pythons_module(job.folder)
    module = {"BASH_FUNC_module%%": '() { export PYTHONHOME="$PYTHONHOME/$2"; }'}
    show = 'echo "$PYTHONHOME $PYTHONPATH"'
    setup = ["module load other", show]
    job.write(model="command", command=["sh", "-c", show], nodes=2, ranks_per_node=1, setup=setup)
    assert job.submit(env=in_shell | module).wait() == "COMPLETED", job.log
    assert job.log.splitlines().count(f"{job.folder}/other {job.folder}") == 3
