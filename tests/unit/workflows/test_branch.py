import json
import os
import re
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from aircask.base.errors import InputError
from aircask.base.toml import read_toml
from aircask.job.reading import read_job
from aircask.models.cmaq.script import Script
from aircask.models.gchp import script as gchp_script
from aircask.models.gchp.rundir import RunDir
from aircask.models.shared.branching import Wishes
from aircask.workflows.branch import Case, make_branches, read_cases, read_date, read_parent
from hypothesis import given
from hypothesis import strategies as st

from tests.standins import cmaq, gchp
from tests.standins.cmaq.inputs import write_header
from tests.support.cmaq_scripts import SCRIPTS, install
from tests.support.cmaq_trials import TRAITS, Trial, needs_tools, swap
from tests.support.histories import DESID, cmaq_jobs, command_jobs, gchp_jobs
from tests.support.jobs import toml
from tests.support.records import valid


def branch(parent, folder, **wishes):
    (made,) = make_branches(read_parent(parent), [Case(folder, Wishes(**wishes))])
    return made


def snapshot(top):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in top.rglob("*")
    }


def day(number):
    return gchp.START + number * gchp.DAY


@pytest.fixture
def spun_up(tmp_path):
    case = gchp.Case(tmp_path / "run", days=4, gchp={"segment": "2 days"})
    assert gchp_jobs(case).submit(case.job).status == "completed"
    return case


def run_gchp(made):
    case = gchp.Case.__new__(gchp.Case)
    case.folder = made.job.rundir
    return case, gchp_jobs(case).submit(made.job)


def test_an_unchanged_branch_of_gchp_repeats_its_parent_and_leaves_it_alone(spun_up, tmp_path):
    before = snapshot(spun_up.folder)
    case, record = run_gchp(branch(spun_up.folder, tmp_path / "deep/er/new", at=day(2)))
    assert (record.status, record.simulated_days) == ("completed", 2)
    assert gchp.state_in(case.restart(4)) == gchp.state_in(spun_up.restart(4))
    assert not case.output(1).exists()
    assert (case.folder / "MetDir").samefile(spun_up.folder / "MetDir")
    assert snapshot(spun_up.folder) == before
    assert valid(case.folder / "aircask-run.json")["parent"] == {
        "path": str(spun_up.folder),
        "at": "2019-01-03T00:00:00",
        "record_sha256": gchp_jobs(spun_up).submit(spun_up.job).sha256,
        "changes": [],
    }


def test_gchp_is_linked_only_to_what_its_settings_name(tmp_path):
    case = gchp.Case(tmp_path / "run", inputs=["listed"])
    for name in ("mine", "whole", "listed", "given", "plots"):
        (case.folder / name).mkdir()
    for name in ("big.nc", "mean.nc"):
        (case.folder / name).write_bytes(bytes(9 << 20))
    with (case.folder / "species_database.yml").open("a") as file:
        file.write(f"a: ./mine/a.nc big.nc # plots\nplots: {case.folder}/whole/b.nc\nc: d\n")
    branch(case.folder, tmp_path / "new", settings={"species_database.yml:c": "given/c.nc"})
    links = {path.name for path in (tmp_path / "new").iterdir() if path.is_symlink()}
    assert links >= {"mine", "whole", "listed", "given", "big.nc", "MetDir", "HcoDir", "ChemDir"}
    assert not links & {"plots", "mean.nc"}


def test_an_installation_that_setup_names_is_shared(tmp_path):
    parent = gchp.Case(tmp_path / "run", setup=["source venv/bin/activate"]).folder
    (parent / "venv/bin").mkdir(parents=True)
    (parent / "venv/bin/activate").write_text(f"PATH={parent}/venv/bin")
    before = snapshot(parent)
    branch(parent, tmp_path / "new")
    assert (tmp_path / "new/venv").readlink() == parent / "venv"
    assert snapshot(parent) == before


def test_a_branch_from_the_end_runs_for_as_long_again_with_the_keys_as_written(spun_up, tmp_path):
    made = branch(spun_up.folder, tmp_path / "new", settings={"nodes": "1", "env.A": "true"})
    assert made.span == (day(4), day(8))
    assert read_toml(tmp_path / "new/job.toml") == {
        "model": "gchp",
        "image": str(spun_up.folder / "gchp.sif"),
        "env": {"A": "true"},
        "nodes": 1,
        "ranks_per_node": 3,
        "gchp": {"segment": "2 days", "end": "2019-01-09T00:00:00"},
    }


@pytest.mark.parametrize(
    ("setting", "value", "file", "line"),
    [
        ("OLD_INVENTORY", "TRUE", "HEMCO_Config.rc", "--> OLD_INVENTORY : true  # true until 2010"),
        ("Volcano", "on", "HEMCO_Config.rc", "117 Volcano  : on Two"),
        ("rrtmg_rad_transfer_model.activate", "true", "geoschem_config.yml", "activate: true"),
        ("Diag_Frequency", "120000", gchp.SCRIPT, "Diag_Frequency=120000"),
    ],
)
def test_a_setting_of_gchp_changes_its_one_line(tmp_path, setting, value, file, line):
    parent = gchp.Case(tmp_path / "run").folder
    branch(parent, tmp_path / "new", settings={setting: value})
    old, new = ((top / file).read_text().split("\n") for top in (parent, tmp_path / "new"))
    assert [b.strip() for a, b in zip(old, new, strict=True) if a != b] == [line]


@pytest.mark.corpus
def test_settings_are_found_in_a_users_real_files(corpus, tmp_path):
    parent = gchp.Case(tmp_path / "run").folder
    shutil.copy(corpus / "gchp-rundirs/fullchem/HEMCO_Config.rc", parent)
    shutil.copy(corpus / "gchp-rundirs/carbon/geoschem_config.yml", parent)
    settings = {"CEDSv2": "false", "SeaFlux": "off", "convection.activate": "false"}
    branch(parent, tmp_path / "new", settings=settings)
    new = RunDir(tmp_path / "new")
    assert re.search(r"--> CEDSv2 +: +false +# 1750-2019\n", new.text("HEMCO_Config.rc"))
    assert re.search(r"SeaFlux +: off +DMS/", new.text("HEMCO_Config.rc"))
    assert (new.is_on("convection.activate"), new.is_on("pbl_mixing.activate")) == (False, True)
    with pytest.raises(InputError, match=r"activate could be .*\.yml:operations\.chemistry"):
        branch(parent, tmp_path / "other", settings={"activate": "false"})


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"at": day(1)}, "Change --at. The nearest: 20190101_0000z"),
        ({"until": day(0)}, "Give --until a later date"),
        ({"settings": {"NO_SUCH": "1"}}, "no file of the run has the key NO_SUCH"),
        ({"settings": {"Run_Duration": "1"}}, "Use --until"),
        ({"settings": {"CS_RES": "48"}}, "another grid"),
        ({"settings": {"Diag_Monthly": "$(date)"}}, "would run part of"),
        ({"settings": {"EXPID": "/elsewhere/GEOSChem"}}, "would write in /elsewhere"),
        ({"settings": {"SpeciesConc.duration": "480000"}}, "back to 240000"),
        ({"settings": {"nodes": "many"}}, "not a whole number"),
        ({"settings": {"rundir": "."}}, "cannot have another rundir"),
        ({"scalings": ["NY:ALL:2"]}, "not for gchp"),
    ],
)
def test_a_refused_branch_leaves_nothing_and_takes_the_others_with_it(
    tmp_path, monkeypatch, wishes, words
):
    monkeypatch.setattr(gchp_script, "open_image", lambda name: SimpleNamespace(path=name))
    parent = read_parent(gchp.Case(tmp_path / "run").folder)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=words):
        make_branches(
            parent, [Case(tmp_path / "n/good"), Case(tmp_path / "n/bad", Wishes(**wishes))]
        )
    assert snapshot(tmp_path) == before


def test_a_folder_that_holds_anything_is_refused(tmp_path):
    parent = gchp.Case(tmp_path / "run").folder
    with pytest.raises(InputError, match="not an empty folder"):
        branch(parent, parent)


def run_cmaq(trial, made):
    trial.launched = []
    record = cmaq_jobs(trial).submit(made.job)
    assert record.status == "completed", record.error
    return record


def home_by_its_path(case):
    configuration = case.home / "config_cmaq.csh"
    configuration.write_text(configuration.read_text().replace("$cwd", str(case.home)))
    case.edit("cd ../..", f"cd {case.home}")


def outputs_elsewhere(case):
    case.edit("${CMAQ_DATA}/output_CCTM_${RUNID}", f"{case.home.parent}/scratch/out")


def job_file_beside_the_script(case):
    case.keys["rundir"] = "CCTM/scripts"


EDITS = {
    "none": lambda case: None,
    **{
        edit.__name__: edit
        for edit in (home_by_its_path, outputs_elsewhere, job_file_beside_the_script)
    },
    **{name: TRAITS[name] for name in ("a counter kept with bc", "outputs combined and moved")},
}


@needs_tools
@pytest.mark.parametrize("edit", EDITS)
def test_an_unchanged_branch_of_cmaq_repeats_its_parent_and_leaves_it_alone(tmp_path, edit):
    trial = Trial(tmp_path, EDITS[edit]).complete()
    launched, before = trial.launched, (snapshot(trial.case.home), snapshot(tmp_path / "scratch"))
    made = branch(trial.case.home, tmp_path / "new", at=datetime(2019, 1, 1))
    record = run_cmaq(trial, made)
    assert trial.labels == [label for label, _ in launched[1:]]
    assert [one.get("CTM_LATE") for _, one in trial.launched] == [
        one.get("CTM_LATE") for _, one in launched[1:]
    ]
    _, first, last = Script(made.job).forecast().days
    assert gchp.state_in(last.cgrid) == gchp.state_in(
        Script(trial.case.job).forecast().days[2].cgrid
    )
    assert Path(first.file("INIT_CONC_1")).samefile(Script(trial.case.job).first_day.cgrid)
    assert (record.simulated_days, record.period.start) == (2, "2019-01-01T00:00:00")
    assert (snapshot(trial.case.home), snapshot(tmp_path / "scratch")) == before


@needs_tools
def test_cmaq_goes_on_from_a_spin_up_with_scaled_emissions_and_other_settings(tmp_path):
    trial = Trial(tmp_path, swap('END_DATE   = "2019-01-02"', 'END_DATE = "2018-12-31"')).complete()
    home = trial.case.home
    write_header(home / "data/inputs/GRIDMASK_STATES.nc", variables="NY")
    before = snapshot(home)
    scalings = ["ny:pt_egu:0.75", "NY:ALL:2", "everywhere:pt_egu:0"]
    settings = {"CTM_OCEAN_CHEM": "N", "AVG_CONC_SPCS": "O3 NO"}
    made = branch(home, tmp_path / "new", scalings=scalings, settings=settings)
    record = run_cmaq(trial, made)
    ((label, variables),) = trial.launched
    assert (label, variables["CTM_OCEAN_CHEM"]) == ("2019-01-01", "N")
    (_, new) = Script(made.job).forecast().days
    assert (new.value("AVG_CONC_SPCS"), new.regions) == ("O3 NO", {"CMAQ_MASKS": ["NY"]})
    assert re.findall(
        r"'(\w+)', '(\w+)', .* ([\d.]+), 'UNIT', 'm'", (tmp_path / "new" / DESID).read_text()
    ) == [
        ("NY", "PT_EGU", "0.750000"),
        ("NY", "ALL", "2.000000"),
        ("EVERYWHERE", "PT_EGU", "0.000000"),
    ]
    assert record.parent.changes[-1] == "scale=everywhere:pt_egu:0"
    assert snapshot(home) == before
    again = branch(tmp_path / "new", tmp_path / "grandchild")
    run_cmaq(trial, again)
    assert trial.labels == ["2019-01-02"]


def test_namelists_outside_the_home_are_copied_before_they_are_scaled(tmp_path):
    case = cmaq.Case(tmp_path / "home")
    shutil.move(case.home / cmaq.BLD, tmp_path / "BLD")
    case.edit(
        "${CMAQ_HOME}/CCTM/scripts/BLD_CCTM_${VRSN}_${compilerString}_${MECH}_m3dry",
        f"{tmp_path}/BLD",
    )
    write_header(masks := tmp_path / "masks.nc", variables="CT")
    before = snapshot(tmp_path / "BLD")
    made = branch(case.home, tmp_path / "new", scalings=["CT:PT_EGU:2"], masks=masks)
    first = Script(made.job).first_day
    assert (first.regions, first.file("STATE_MASKS")) == ({"STATE_MASKS": ["CT"]}, str(masks))
    assert "'CT', 'PT_EGU'" in Path(first.file("DESID_CHEM_CTRL_NML")).read_text()
    assert snapshot(tmp_path / "BLD") == before


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"at": datetime(2019, 1, 1)}, "no restart for 2019-01-01"),
        ({"at": datetime(2018, 12, 31, 6)}, "none of the script's days starts"),
        ({"until": datetime(2019, 1, 1, 6)}, "cannot be made to end"),
        ({"scalings": ["NY:PT_EGU:2"]}, "no region NY"),
        ({"scalings": ["EVERYWHERE:CARS:2"]}, "no emission stream CARS"),
        ({"settings": {"CTM_NO_SUCH": "Y"}}, "does not set CTM_NO_SUCH"),
        ({"settings": {"APPL": "`date`"}}, "would not take"),
        ({"settings": {"END_DATE": "2019-01-05"}}, "change the script's days"),
        ({"settings": {"CTM_CONC_1": "/elsewhere/conc.nc"}}, "would write in /elsewhere"),
    ],
)
def test_what_a_branch_of_cmaq_refuses(tmp_path, wishes, words):
    with pytest.raises(InputError, match=words):
        branch(cmaq.Case(tmp_path / "home").home, tmp_path / "new", **wishes)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SCRIPTS if name != "arguments"])
def test_a_real_script_is_branched_with_all_its_inputs_and_none_of_its_outputs(name, tmp_path):
    """With the folders of its author's machine moved into one of the test's.

    The script with arguments cannot be moved, since it takes its year from its folder's name.
    """
    real, sources = SCRIPTS[name], Path(os.environ.get("AIRCASK_CMAQ_SCRIPTS", "/none"))
    if not (sources / real.file).exists():
        pytest.skip(f"AIRCASK_CMAQ_SCRIPTS does not name a folder with {real.file}")

    def moved(text):
        for top in real.elsewhere:
            text = text.replace(top, f"{tmp_path}/machine{top}")
        return text

    (own := tmp_path / "sources" / real.file).parent.mkdir(parents=True)
    for file in (sources / real.file).parent.glob("*.csh"):
        own.with_name(file.name).write_text(moved(file.read_text(errors="replace")))
    places = {"folder": moved(real.folder), "home": moved(real.home), "elsewhere": ()}
    files = {moved(path): text for path, text in real.files.items()}
    real = replace(real, files=files, **places)
    (folder := tmp_path / "run").mkdir()

    def write(**keys):
        (folder / "job.toml").write_text(toml({"image": "cmaq.sif", **keys}))

    install(real, tmp_path / "sources", SimpleNamespace(folder=folder, write=write))
    # Afresh, since the inputs that now exist decide which others are read.
    days = Script(read_job(folder / "job.toml")).forecast().days
    for file in map(Path, days[0].restarts.values()):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_header(file, days[0].span[1], records=1)
    before = snapshot(folder), snapshot(tmp_path / "machine")
    made = branch(folder, tmp_path / "new")
    second = Script(made.job).forecast().days[1]
    assert made.span[0] == days[1].span[0]
    assert second.inputs.keys() == days[1].inputs.keys()
    for variable, file in days[1].inputs.items():
        assert (
            not Path(file).exists()
            or Path(second.inputs[variable]).read_bytes() == Path(file).read_bytes()
        )
    assert all(Path(file).resolve().is_relative_to(tmp_path / "new") for file in second.outputs)
    assert (snapshot(folder), snapshot(tmp_path / "machine")) == before


def test_a_command_goes_on_from_a_copy_of_its_checkpoint(tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "step.txt").write_text("1\n")
    line = f"cat {run}/step.txt >>{run}/saved; cp saved result"
    resume = {"checkpoint": "saved", "result": "result"}
    keys = {"model": "command", "image": "a", "nodes": 1, "ranks_per_node": 1, "resume": resume}
    (run / "job.toml").write_text(toml({"command": ["sh", "-c", line], **keys}))
    command_jobs().submit(read_job(run / "job.toml"))
    before = snapshot(run)
    made = branch(run, tmp_path / "new")
    (tmp_path / "new/step.txt").write_text("2\n")
    assert command_jobs().submit(made.job).parent.path == str(run)
    assert (tmp_path / "new/result").read_text() == "1\n2\n"
    assert snapshot(run) == before


@pytest.mark.parametrize("named_in", ["run.sh", "inner.sh", "env"])
@pytest.mark.parametrize("how", ["link", "copy", "move and link"])
def test_a_command_never_writes_in_its_parent_by_another_name(tmp_path, how, named_in):
    (run := tmp_path / "real/run").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    name = tmp_path / "link/run" if how == "link" else run
    texts = {"run.sh": ". ./inner.sh; echo step >>${HERE:?}/saved; echo 1 >>sum", "inner.sh": ""}
    if named_in != "env":
        texts[named_in] = f"HERE={name}\n{texts[named_in]}"
    for file, text in texts.items():
        (run / file).write_text(text)
    keys = {"model": "command", "image": "a", "nodes": 1, "ranks_per_node": 1}
    keys |= {"env": {"HERE": str(name)} if named_in == "env" else {}}
    keys |= {"command": ["sh", "run.sh"], "resume": {"checkpoint": "saved"}}
    (run / "job.toml").write_text(toml(keys))

    def submit(job):
        with mock.patch.dict(os.environ, job.env):  # as its batch script would
            return command_jobs().submit(job)

    submit(read_job(run / "job.toml"))
    parent = run if how == "link" else tmp_path / "real/other"
    if how == "copy":
        shutil.copytree(run, parent, symlinks=True)
    elif how == "move and link":
        run.rename(parent)
        run.symlink_to(parent)

    before = snapshot(tmp_path / "real")
    made = branch(parent, tmp_path / "new")
    assert made.notes == ["it has the checkpoint, but not these other outputs: sum"]
    assert submit(made.job).status == "completed"
    assert (tmp_path / "new/saved").read_text() == "step\nstep\n"
    assert snapshot(tmp_path / "real") == before


def finished_command(run, **scripts):
    for name, text in scripts.items():
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text(text)
    keys = {"model": "command", "image": "a", "nodes": 1, "ranks_per_node": 1}
    (run / "job.toml").write_text(toml(keys | {"command": ["sh", "run.sh"]}))
    assert command_jobs().submit(read_job(run / "job.toml")).status == "completed"
    return run


@pytest.mark.parametrize(
    ("own", "sites", "culprit"),
    [
        ("date >{top}/scratch/diag", "", "run/run.sh"),
        ('cd "{top}/scratch"; date >diag', "", "run/run.sh"),
        (". {top}/site.sh; date >diag", "cd {top}/run", "site.sh"),
        (". ../site.sh; date >$DIAG", "DIAG={top}/run/diag", "site.sh"),
    ],
)
def test_a_name_for_the_parents_results_that_cannot_be_changed_is_refused(
    tmp_path, own, sites, culprit
):
    for name in ("run", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "run/out").symlink_to(tmp_path / "scratch")
    (tmp_path / "site.sh").write_text(sites.format(top=tmp_path))
    run = finished_command(tmp_path / "run", **{"run.sh": own.format(top=tmp_path)})
    with pytest.raises(InputError, match=f"{tmp_path}/{culprit} names .* overwrite its parent"):
        branch(run, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_input_beside_the_parents_results_is_no_reason_to_refuse(tmp_path):
    for name in ("run", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "run/out").symlink_to(tmp_path / "scratch")
    (tmp_path / "scratch/in").write_text("1")
    run = finished_command(tmp_path / "run", **{"run.sh": f"cp {tmp_path}/scratch/in out/copy"})
    before = snapshot(tmp_path / "scratch")
    command_jobs().submit(branch(run, tmp_path / "new").job)
    assert (tmp_path / "new/out/copy").read_text() == "1"
    assert snapshot(tmp_path / "scratch") == before


def test_a_branch_may_only_read_its_ancestors_and_their_linked_folders(tmp_path):
    for name in ("run", "scratch", "data"):
        (tmp_path / name).mkdir()
    for name in ("scratch", "data"):
        (tmp_path / "run" / name).symlink_to(tmp_path / name)
    run = finished_command(tmp_path / "run", **{"run.sh": "date >scratch/diag"})
    (run / "temporary").symlink_to("/tmp")
    (tmp_path / "latest").symlink_to(run)
    child = branch(tmp_path / "latest", tmp_path / "child").job
    assert child.read_only == (Path("/"), run, tmp_path / "data", tmp_path / "scratch")
    grandchild = branch(child.rundir, tmp_path / "grandchild").job
    assert grandchild.read_only == (*child.read_only, child.rundir)


def test_a_branch_is_not_let_in_where_its_parent_was_and_keeps_its_own_files_closed(tmp_path):
    run = finished_command(tmp_path / "run", **{"run.sh": "true"})
    with (run / "job.toml").open("a") as file:
        file.write('writable = ["../results"]\nread_only = ["run.sh"]\n')
    made = branch(run, tmp_path / "new")
    assert (made.job.writable, "writable" in made.notes[0]) == ((), True)
    assert read_toml(tmp_path / "new/job.toml")["read_only"][0] == "run.sh"
    asked = branch(run, tmp_path / "other", settings={"writable": '["/scratch/other"]'})
    assert asked.job.writable == (Path("/scratch/other"),)


def test_a_branch_has_the_files_that_its_scripts_name_in_subfolders(tmp_path):
    scripts = {
        "run.sh": f"k=1; . {tmp_path}/run/bin/common.sh; echo $k >result",
        "bin/common.sh": "if [ -f conf/local.sh ]; then . conf/local.sh; fi",
        "conf/local.sh": "k=7",
    }
    made = branch(finished_command(tmp_path / "run", **scripts), tmp_path / "new")
    command_jobs().submit(made.job)
    assert (tmp_path / "new/result").read_text() == "7\n"


def test_a_step_beside_the_programs_scripts_is_copied_and_an_installation_is_linked(tmp_path):
    scripts = {"run.sh": ". lib/a.sh; . venv/bin/activate", "venv/bin/activate": "v=1"}
    run = finished_command(tmp_path / "run", **scripts, **{"lib/a.sh": "a=1", "lib/step.sh": "b=1"})
    branch(run, tmp_path / "new")
    assert (tmp_path / "new/venv").readlink() == run / "venv"
    (run / "job.toml").write_text(f'after = ["sh lib/step.sh"]\n{(run / "job.toml").read_text()}')
    branch(run, tmp_path / "with steps", with_after=True)
    assert (tmp_path / "with steps/lib/step.sh").read_text() == "b=1"


def test_a_name_with_a_space_is_not_put_into_a_script(tmp_path):
    run = finished_command(tmp_path / "run", **{"run.sh": f"date >{tmp_path}/run/diag"})
    with pytest.raises(InputError, match="holds ' '"):
        branch(run, tmp_path / "notes 2")
    (run / "run.sh").write_text("date >diag")
    assert branch(run, tmp_path / "notes 2").job.rundir == tmp_path / "notes 2"


def test_only_a_large_file_that_is_known_to_be_read_is_linked(tmp_path):
    (run := tmp_path / "run").mkdir()
    for name in ("input", "output"):
        (run / name).write_bytes(bytes(9 << 20))
    keys = {"model": "command", "image": "a", "inputs": ["input"]}
    (run / "job.toml").write_text(toml({"command": ["a", "input", "--to=output", "."], **keys}))
    branch(run, tmp_path / "new")
    files = {path.name: path.is_symlink() for path in (tmp_path / "new").glob("*put")}
    assert files == {"input": True, "output": False}


def test_a_command_that_has_written_elsewhere_is_refused(tmp_path):
    (run := tmp_path / "run").mkdir()
    (tmp_path / "out").mkdir()
    keys = {"model": "command", "image": "a", "nodes": 1, "ranks_per_node": 1}
    (run / "job.toml").write_text(toml({"command": ["touch", f"{tmp_path}/out/a.nc"], **keys}))
    command_jobs().submit(read_job(run / "job.toml"))
    with pytest.raises(InputError, match=r"has written .*/out/a\.nc"):
        branch(run, tmp_path / "new")
    branch(run, tmp_path / "new", settings={"command": '["touch", "a.nc"]'})


PLAIN = "name,scale,at,nodes\nbase,,2019-07-01,\nhalf,NY:PT_EGU:0.5 NJ:ALL:2,2019-07-01,4\n"


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
        ("My cases,,,\n,,,\n" + PLAIN.replace("\n", ",,\n") + ",,,\n").encode(),
        re.sub(r"[^,\n]+", r' "\g<0> "', PLAIN).encode(),
        PLAIN.replace("name,scale,at,nodes", "Name,Scale,At,Nodes").encode(),
        PLAIN.replace("2019-07-01", "2019/7/1 0:00").encode(),
    ],
)
def test_cases_are_read_as_spreadsheets_save_them(tmp_path, saved):
    (tmp_path / "cases.csv").write_bytes(saved)
    july = datetime(2019, 7, 1)
    assert read_cases(tmp_path / "cases.csv", Path("top"), Wishes()) == [
        Case(Path("top/base"), Wishes(july)),
        Case(Path("top/half"), Wishes(july, None, {"nodes": "4"}, ("NY:PT_EGU:0.5", "NJ:ALL:2"))),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("scale\nNY:ALL:2\n", "no heading with a column `name`"),
        ("name\n", "no case"),
        ("name\na\nA\n", "line 3: the name A is used twice"),
        ("name,nodes\na,2\nb,4\nTotal,6\n", "line 4: Total looks like a spreadsheet's row of sums"),
        ("name\n../up\n", "cannot name a folder"),
        ("name,scale\na,NY:ALL:0,5\n", "more cells than the heading"),
        ("name;X\na;0,5\n", "decimal comma"),
        ("name,at\na,01/02/2019\n", "Write the year first"),
        ("name,X\na,#DIV/0!\n", "spreadsheet's error"),
        ("name\na\n#N/A\n", "line 3: #N/A is a spreadsheet's error"),
        ('name,X\na,"1,234.5"\n', "between thousands"),
        ("name,X,X\na,1,2\n", "repeated heading"),
        ("name\n" + "".join(f"a{n}\n" for n in range(1001)), "limit of 1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_doubtful_table_is_refused(tmp_path, text, words):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_cases(tmp_path / "cases.csv", tmp_path, Wishes())


def test_a_table_of_the_job_may_be_headed_in_capitals(tmp_path):
    (tmp_path / "cases.csv").write_text("NAME,ENV.Factor,GCHP.IM\na,2,3\n")
    (case,) = read_cases(tmp_path / "cases.csv", tmp_path, Wishes())
    assert case.wishes.settings == {"env.Factor": "2", "GCHP.IM": "3"}


@given(st.text('name,;\t"\n\r /.at1-', max_size=40), st.datetimes(datetime(1000, 1, 1)))
def test_any_table_gives_cases_under_the_folder_or_a_message(tmp_path_factory, text, moment):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(f"name,at\n{text}")
    try:
        cases = read_cases(path, Path("/top"), Wishes())
    except InputError:
        cases = []
    assert all(case.folder.resolve().parent == Path("/top") for case in cases)
    assert read_date(f"{moment:%Y%m%d_%H%M}z") == moment.replace(second=0, microsecond=0)


def test_the_command_makes_a_branch_for_each_row(tmp_path, aircask):
    cmaq.Case(tmp_path / "home")
    (tmp_path / "cases.csv").write_text("name,scale\nbase,\nnone,EVERYWHERE:PT_EGU:0\n")
    ran = aircask(
        "branch", "home", "c", "--cases=cases.csv", "--set=time=30", "--json", cwd=tmp_path
    )
    jobs = [read_job(Path(one["job"])) for one in json.loads(ran.stdout)["branches"]]
    assert [(job.rundir.name, job.time) for job in jobs] == [("base", "30"), ("none", "30")]


def test_submit_takes_several_jobs_or_none_of_them(tmp_path, aircask):
    for name, fabric in (("a", "auto"), ("b", "auto"), ("bad", "shm")):
        keys = {"model": "command", "image": "a", "command": [name], "nodes": 2, "fabric": fabric}
        (tmp_path / f"{name}.toml").write_text(toml(keys | {"rundir": name}))

    def submit(*names):
        return aircask("submit", "--dry-run", "--json", *(f"{n}.toml" for n in names), cwd=tmp_path)

    jobs = json.loads(submit("a", "b").stdout)["jobs"]
    assert [(one["file"], one["script_text"][-5:]) for one in jobs] == [
        ("a.toml", "-- a\n"),
        ("b.toml", "-- b\n"),
    ]
    refused = submit("a", "bad")
    assert (refused.returncode, "script_text" in refused.stdout) == (1, False)
    assert "bad.toml: the job was not submitted, nor any other" in refused.stderr
    assert "the same run directory" in submit("a", "a").stderr
