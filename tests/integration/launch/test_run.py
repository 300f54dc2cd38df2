"""`aircask run` as a stand-in for mpirun: every promise, on every way of starting ranks."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.launches import RANK, SITES, cases, make_site, site_of_case

QUICK = ["user", "root", "srun", "mpirun-in-slurm", "ssh"]


@pytest.fixture(params=cases(SITES, quick=QUICK))
def site(request):
    yield from site_of_case(request)


@pytest.fixture
def machine(request, image):
    yield from make_site("user", request, image)


def test_the_ranks_form_one_job_and_leave_a_record(site):
    ran = site.run("aircask-probe", "--proof", "--json")
    assert ran.returncode == 0, ran.stderr
    report, record = json.loads(ran.stdout), site.record()
    nodes = 2 if site.has_two_nodes else 1
    assert (report["ranks"], len(report["hosts"])) == (2, nodes)
    assert (record["format"], record["status"], record["exit_code"]) == (1, "completed", 0)
    assert (record["ranks"], record["nodes"]) == (2, nodes)
    assert (record["fabric"]["name"], record["fabric"]["proved"]) == (
        ("tcp", True) if site.has_two_nodes else ("shm", None)
    )
    assert record["fabric"]["libfabric_version"] == report["fabrics"][0]["libfabric_version"]
    (mpi,) = (one for one in record["program"]["libraries"] if one["kind"] == "mpi")
    soname = {"openmpi": "libmpi.so.40", "mpich": "libmpi.so.12"}[record["mpi"]["name"]]
    assert (Path(mpi["path"]).name[:12], mpi["origin"], mpi["ranks"]) == (soname, "image", 2)
    assert record["mpi"]["source"] == "image"
    assert record["mpi"]["version"] == record["image"]["build"]["mpi"]
    traffic = [node["counter_rose_by"] for node in record["program"]["traffic"]]
    sent = [transfer["bytes"] for transfer in report["transfers"]] if site.has_two_nodes else []
    assert all(rise >= size for rise, size in zip(traffic, sent, strict=True))
    planned = [cpus for node in record["placement"] for cpus in node["planned_cpus"]]
    assert [",".join(map(str, rank["cpus"])) for rank in report["placement"]] == planned


def test_environment_arguments_folder_and_input_arrive_unchanged(site):
    value = "a  'b' \"$HOME\" `id` é\nsecond line\\"
    words = [":", "--mca", "pml", "", "$(id)", "*", "-n", "a\nb"]
    real = site.folder / "a b, c:d $é"
    real.mkdir()
    os.chown(real, site.folder.stat().st_uid, -1)
    link = site.folder / "link"
    link.symlink_to(real)
    script = f'printf "%s|" "$lower_case" "$state" "${{EMPTY-unset}}" "$PWD" "$@" "$(cat)" >{RANK}'
    variables = {"lower_case": value, "state": "mine", "EMPTY": "", "PWD": link}
    ran = site.run("sh", "-c", script, "sh", *words, env=variables, cwd=link, input="for rank 0")
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr
    common = "|".join([value, "mine", "", str(link), *words])
    assert (real / "0").read_text() == f"{common}|for rank 0|"
    assert (real / "1").read_text() == f"{common}||"


def test_a_long_input_reaches_a_slow_rank_once(site):
    """More than a pipe holds, which mpirun's own forwarding then sends twice."""
    text = "".join(f"{number}\n" for number in range(100_000))
    ran = site.shell(f"sleep 0.3; dd bs=100 status=none of=read.{RANK}", input=text)
    assert ran.returncode == 0, ran.stderr
    assert [(site.folder / f"read.{rank}").read_text() == text for rank in "01"] == [True, False]


def test_a_run_ends_though_its_input_does_not(machine):
    process = machine.lab.popen(machine.argv(["true"]), cwd=machine.folder)
    assert process.wait(timeout=60) == 0
    assert machine.lab.leftovers() == []


def test_ctrl_c_at_a_terminal_gives_its_status(machine):
    """A terminal signals the whole process group, and mpirun answers that with status 1."""
    argv = ["setsid", "sh", "-c", 'echo $$; exec "$@"', "sh"]
    argv += machine.argv(["sh", "-c", "echo ready; sleep 600"])
    process = machine.lab.popen(argv, cwd=machine.folder)
    group, *ready = (process.stdout.readline().strip() for _ in range(3))
    assert ready == ["ready"] * 2
    machine.lab.run(["kill", "-INT", "--", f"-{group}"], check=True)
    process.communicate(timeout=60)
    assert (process.returncode, machine.record()["exit_code"]) == (130, 130)


def test_the_first_failing_rank_gives_the_status_and_ends_the_others(site):
    ran = site.shell(f"[ {RANK} = 1 ] && {{ echo wrong >&2; sleep 0.3; exit 7; }}; sleep 600")
    assert ran.returncode == 7, ran.stderr
    assert "wrong" in ran.stderr
    assert (site.record()["status"], site.record()["exit_code"]) == ("failed", 7)


def test_a_crash_gives_the_shells_status_for_its_signal(site):
    ran = site.shell(f"[ {RANK} = 0 ] && kill -SEGV $$; sleep 600")
    assert ran.returncode == 128 + signal.SIGSEGV, ran.stderr
    assert re.search(r"aircask: rank 0 on \w+ ended with status 139 \(SIGSEGV\)", ran.stderr)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("site", ["mpirun-in-slurm"], indirect=True)
def test_a_rank_that_dies_before_the_last_has_started_always_ends_the_run(site):
    """mpirun loses this race now and then."""
    tries = [site.shell(f"[ {RANK} = 0 ] && kill -SEGV $$; sleep 600") for _ in range(50)]
    assert [ran.returncode for ran in tries] == [139] * 50


@pytest.mark.parametrize(
    ("site", "launcher"),
    [
        ("mpirun-in-slurm", "^(prterun|mpirun) "),
        pytest.param("user", "^(prterun|mpirun) ", marks=pytest.mark.slow),
        pytest.param("srun", "^srun .*--input=0", marks=pytest.mark.slow),
    ],
    indirect=["site"],
)
def test_a_failing_rank_ends_the_run_though_the_launcher_does_nothing(site, launcher):
    process, _ = site.start(
        f"[ {RANK} = 0 ] && trap '' TERM; echo ready; until [ -e go ]; do sleep 0.1; done; "
        f"[ {RANK} = 1 ] && exit 7; sleep 600"
    )
    stop = ["pkill", "-STOP", "-f", launcher]
    assert 0 in [site.lab.run(stop, host=host).returncode for host in ("login", "node1")]
    (site.folder / "go").touch()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 7, errors
    assert (site.record()["status"], site.record()["exit_code"]) == ("failed", 7)


def test_signals_reach_every_rank(site):
    process, send = site.start(
        f'trap "echo noted" USR1; trap "sleep 0.3; touch saved.{RANK}; exit 0" TERM; '
        "echo ready; while :; do sleep 0.1; done 2>/dev/null"
    )
    send(signal.SIGUSR1)
    assert [process.stdout.readline() for _ in range(2)] == ["noted\n"] * 2
    send(signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(path.name for path in site.folder.glob("saved.*")) == ["saved.0", "saved.1"]
    assert site.record()["status"] == "incomplete"


def test_nothing_survives_when_aircask_is_killed(site):
    process, send = site.start("setsid sleep 600 & echo ready; sleep 600")
    send(signal.SIGKILL)
    process.communicate(timeout=60)
    (record,) = site.folder.glob("aircask-run.*.json")
    assert json.loads(record.read_text())["status"] == "incomplete"
    assert site.lab.leftovers(grace=10) == []


@pytest.mark.slow
@pytest.mark.parametrize("site", ["pbs", "lsf-stand-in"], indirect=True)
def test_the_next_run_clears_up_after_a_job_that_ended_under_a_run(site):
    site.allocate = [*site.allocate, "sh", "-c", '"$@"; exit', "sh"]
    process, send = site.start("setsid sleep 600 & echo ready; sleep 600")
    send(signal.SIGKILL)
    process.communicate(timeout=60)
    site.lab.wait_idle()
    assert site.run("true").returncode == 0
    assert site.lab.leftovers() == []


def test_a_second_interrupt_kills_ranks_that_ignore_the_first(machine):
    process, send = machine.start('trap "echo no" INT; echo ready; while :; do sleep 0.1; done')
    send(signal.SIGINT)
    assert process.stdout.readline() == "no\n"
    send(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGINT


def test_an_unfinished_line_stays_on_its_own_stream(machine):
    ran = machine.shell("printf part >&2; sleep 0.2; echo out")
    assert (ran.stdout, ran.stderr.count("part")) == ("out\n" * 2, 2)


def test_a_detached_process_ends_with_the_job(machine):
    assert machine.shell("setsid sleep 600 >/dev/null 2>&1 </dev/null &").returncode == 0
    assert machine.lab.leftovers(grace=0) == []


def test_without_fuse_the_image_is_unpacked_and_removed(machine):
    with machine.lab.altered(fuse=False):
        ran = machine.shell("aircask-probe --hello && grep -c squashfuse /proc/mounts || true")
        assert ran.returncode == 0, ran.stderr
        assert ran.stdout.count("0\n") == 2
        assert machine.lab.leftovers(grace=0) == []


def test_a_program_of_the_users_is_found_with_the_data_that_it_links_to(machine):
    data = machine.lab.home / "data"
    data.write_text("linked\n")
    (machine.folder / "input").symlink_to(data)
    (machine.folder / "mine").write_text("#!/bin/sh\ncat input\n")
    (machine.folder / "mine").chmod(0o755)
    # A module of this name in the run directory must not be imported by aircask's own Python.
    (machine.folder / "signal.py").write_text("raise SystemExit('imported')")
    ran = machine.run("mine")
    assert (ran.returncode, ran.stdout) == (0, "linked\n" * 2), ran.stderr


def test_the_hosts_libraries_do_not_leak_in(machine):
    host = {"LD_LIBRARY_PATH": "/opt/site/openmpi/lib", "LD_PRELOAD": "libm.so.6"}
    ran = machine.shell('echo "$LD_LIBRARY_PATH ${LD_PRELOAD-none}"', env=host)
    assert ran.stdout == "/.singularity.d/libs none\n" * 2, ran.stderr


def test_soft_limits_are_raised_to_the_hard_ones(machine):
    lower = ["prlimit", "--stack=1048576:67108864", "--memlock=4096:65536"]
    argv = machine.argv(["sh", "-c", 'echo "$(ulimit -s) $(ulimit -l)"'])
    assert machine.lab.run([*lower, *argv], cwd=machine.folder).stdout == "65536 64\n" * 2


def test_an_earlier_record_is_kept_even_when_runs_overlap(machine):
    runs = [machine.lab.popen(machine.argv(["echo", n]), cwd=machine.folder) for n in range(3)]
    assert [run.communicate()[0] for run in runs] == [f"{n}\n" * 2 for n in range(3)]
    records = [json.loads(path.read_text()) for path in machine.folder.iterdir()]
    assert sorted((r["command"][1], r["status"]) for r in records) == [
        (str(n), "completed") for n in range(3)
    ]
    assert machine.record()["status"] == "completed"


def test_a_dry_run_gives_reasons_and_starts_nothing(machine):
    ran = machine.run("touch", "started", options=["--dry-run", "--json"])
    plan = json.loads(ran.stdout)
    assert (plan["ranks"], plan["fabric"]["name"]) == (2, "shm")
    assert plan["environment"] and all(setting["reason"] for setting in plan["environment"])
    assert "OMPI_MCA_pml=ob1" in machine.run("true", options=["--dry-run"]).stdout
    assert list(machine.folder.iterdir()) == []


def assert_refused(ran, *words):
    assert (ran.returncode, ran.stdout) == (125, ""), ran.stderr
    (line,) = (line for line in ran.stderr.splitlines() if "the debug log is" not in line)
    assert all(word in line for word in words), line


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (None, "does not exist"),
        (lambda content: b"", "not a SIF image"),
        (lambda content: b"<html>404</html>" * 20, "not a SIF image"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (flip_a_bit, "corrupt"),
    ],
)
def test_a_bad_image_gets_one_line(machine, damage, words):
    bad = machine.folder / "bad.sif"
    if damage:
        bad.write_bytes(damage(machine.image.read_bytes()))
    machine.image = bad
    assert_refused(machine.run("true"), "bad.sif", words)
    assert machine.record()["status"] == "failed"
    bad.unlink(missing_ok=True)


def test_a_missing_program_gets_one_line(machine):
    assert_refused(machine.run("gchpp"), "no program gchpp")
    (machine.folder / "notes").write_text("text")
    assert_refused(machine.run("./notes"), "./notes is not an executable")


@pytest.mark.slow
def test_a_script_whose_interpreter_is_absent_gets_one_line(machine):
    def run(first_line):
        (machine.folder / "go").write_bytes(first_line + b"\necho ran\n")
        (machine.folder / "go").chmod(0o755)
        return machine.run("go")

    assert_refused(run(b"#!/bin/sh\r"), "go has Windows line ends")
    assert_refused(run(b"#! /usr/bin/pythonx -u"), "go needs /usr/bin/pythonx, which is not in")
    for good in (b"#!\t/bin/sh -e", b"#!/usr/bin/env sh", b"# none"):
        assert run(good).stdout == "ran\nran\n"


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize(
    "instead", ['exec apptainer --silent exec --pid "$@"', "exec sh -c 'echo $$; read -r _'"]
)
def test_a_sites_wrapper_cannot_make_the_host_pass_for_the_container(machine, instead, root):
    wrapper = machine.folder / "wrapper"
    wrapper.write_text(f'#!/bin/sh\n[ "$2" = exec ] || exec apptainer "$@"\nshift 2\n{instead}\n')
    wrapper.chmod(0o755)
    machine.folder.chmod(0o777)
    bystander = machine.lab.popen(["cat"])
    assert_refused(machine.run("true", env={"AIRCASK_APPTAINER": wrapper}, root=root), "wrapper")
    assert bystander.communicate("alive")[0] == "alive"


def test_an_old_cpu_gets_one_line(machine):
    target = json.loads(machine.lab.run(["aircask", "inspect", "--json", machine.image]).stdout)
    if target["target"] != "x86_64_v3":
        pytest.skip("written for x86_64_v3 images")
    older = machine.folder / "cpuinfo"
    with open("/proc/cpuinfo") as real:  # noqa: PTH123
        older.write_text(real.read().replace(" avx2", ""))
    script = f'mount --bind {older} /proc/cpuinfo && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", script, "sh", *machine.argv(["aircask-smoke"])]
    ran = machine.lab.run(argv, cwd=machine.folder, root=True)
    assert_refused(ran, "x86_64_v3", "lacks avx2", "--target x86_64_v2")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--fabric", "efa"], "no efa adapter"),
        (["--fabric", "myrinet"], "myrinet"),
        (["--bind", "/usr/lib"], "image's own software"),
        (["--bind", "/no/such"], "/no/such"),
        (["--stage", "/no/such"], "no folder /no/such to stage"),
        (["--record", "/no/such/record.json"], "cannot write the record"),
    ],
)
def test_a_bad_option_gets_one_line(machine, options, words):
    assert_refused(machine.run("true", options=options), words)


def test_usage_errors_cannot_be_taken_for_the_programs(machine):
    assert machine.run("true", options=["--threads", "0"]).returncode == 125
