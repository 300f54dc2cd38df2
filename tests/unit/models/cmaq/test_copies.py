"""The copy of a script does what the script does, and in a replay it changes no file."""

import os
import random
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from aircask.models.cmaq import host
from aircask.models.cmaq.copies import write_copy
from aircask.models.cmaq.csh.instrument import instrumented
from aircask.models.cmaq.csh.syntax import Unreadable
from aircask.models.cmaq.script import Script
from aircask.models.shared.run import Run

from tests.standins.cmaq import Case

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("tcsh", "/usr/bin/time"))), reason="needs tcsh and time"
)

PIECES = [
    "sh -c 'echo x >>a; exit 3'\necho $status >> a",
    "sh -c 'exit 4'; if ( $status == 4 ) set n = four; echo $n >> a  # a comment; rm a",
    'set RM = /bin/rm\n$RM -f kept\nset NOTHING = ""\n$NOTHING',
    "if ( -e absent ) then\n  exit 1\nelse touch b\nendif",
    "if ( ! -e absent ) echo one \\\n  two >! c",
    "if ! ( -e absent ) touch d",
    "if ( -e absent ) exit(2)",
    "cat << EOF > e; touch f\nrm $n\nEOF",
    "true && set list = ( $n $cwd:t )\necho $list >> a",
    "( cd sub; set inner = ( $n ); ./../helper.csh $inner 'two words' ) >& g",
    "csh -f helper.csh $n | tee -a a > /dev/null",
    "/usr/bin/time -o /dev/null cp helper.csh h",
    "env X=1 nice ./helper.csh >> a",
    'set part = part.csh\nsource "$part" 7\necho $given >> a',
    "switch ( $n )\n  case one:\n    touch i\n    breaksw\n  default:\n    touch j\nendsw",
    "foreach k ( 1 2 3 )\n  if ( -e k2 ) break\n  touch k$k\nend",
    "@ big = ( 3 > 2 ) + ( 4 / 2 )\necho $big >> a",
    "alias note 'echo \\!* >> a'\nnote noted",
    "repeat 2 echo again >> a",
    "goto on_$day\ntouch never\non_1:\non_2:",
]


def tree(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_against_tcsh(tmp_path, seed):
    pieces = random.Random(seed).sample(PIECES, len(PIECES))
    head = ["set n = one", "foreach day ( 1 2 )", "setenv CTM_STDATE $day"]
    text = "\n".join([*head, *pieces, "end", "echo the end", ""])
    case = Case(tmp_path / "home", days=1)
    case.script.write_text(text)
    segment, state = host.set_up(Run(case.job), Script(case.job)), Script(case.job).folder

    def after(name, script):
        (folder := tmp_path / name / "run").joinpath("sub").mkdir(parents=True)
        (folder / "kept").touch()
        (folder / "part.csh").write_text("set given = $1\ntouch sourced\n")
        (folder / "helper.csh").write_text('#!/bin/csh -f\necho $#argv "$*" $?X\ntouch called\n')
        (folder / "helper.csh").chmod(0o755)
        before, env = tree(folder), os.environ | dict(segment.env)
        done = subprocess.run(["tcsh", "-f", script], cwd=folder, env=env, capture_output=True)
        return done.returncode, done.stderr, tree(folder) if tree(folder) != before else None

    (tmp_path / "plain.csh").write_text(text)
    plain = after("plain", tmp_path / "plain.csh")
    assert plain[:2] == (0, b"")
    for replays in (False, True):
        write_copy(text, Path(__file__), tmp_path / "copy.csh", state, replays=replays)
        assert after(f"live {replays}", tmp_path / "copy.csh") == plain
    (state / "replay").mkdir()
    (state / "replay/on").touch()
    assert after("replay", tmp_path / "copy.csh") == (0, b"", None)


def test_any_text_gets_a_copy_or_a_reason():
    chance = random.Random(1)
    words = [*" ".join(PIECES).replace("\n", " \n ").split(" "), "mpirun", "{", "}", "`", "<<"]
    for _ in range(1500):
        text = " ".join(chance.choices(words, k=chance.randrange(14)))
        assert len(instrumented(text, replays=False)) >= len(text)
        with suppress(Unreadable):
            instrumented(text, replays=True)
