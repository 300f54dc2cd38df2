"""The guides' `console` blocks run on the lab as they are written, and print what they show.

Their `sh` blocks need a model's sources, a cloud or the internet. Stand-ins take the place of the
models' images and of their inputs.
"""

import pytest
from aircask.analysis.compare.effects import effects_of
from aircask.formats.record.reader import read_record
from aircask.job.reading import read_job
from aircask.models.cmaq.script import Script

from tests.docs.reader import Reader
from tests.standins import cmaq, gchp
from tests.standins.cmaq.inputs import write_inputs


@pytest.fixture
def reader(lab, image, tmp_path):
    (tmp_path / "mpi.sif").symlink_to(image)
    return Reader(lab, tmp_path / "mpi.sif")


@pytest.mark.parametrize("guide", ["first-run.md", "cloud.md", "paper.md", "failures.md"])
def test_a_guide_runs_as_written(reader, guide):
    reader.follow(guide)


def test_gchps_guide_runs_as_written_around_the_stand_in(lab, image, tmp_path):
    reader = Reader(lab, gchp.make_image(image, tmp_path))

    def fetch():
        gchp.write_inputs(reader.folder / "ExtData", days=2)
        job = reader.folder / "c24/job.toml"
        job.write_text("oversubscribe = true\n" + job.read_text())  # the lab has too few cores

    reader.follow("gchp.md", fetch)


def test_cmaqs_guide_runs_as_written_around_the_stand_in(lab, image, tmp_path):
    reader = Reader(lab, cmaq.make_image(image, tmp_path))

    def fetch():
        dates = reader.folder / "inputs/emis/smk_dates/smk_merge_dates_201808.txt"
        dates.parent.mkdir(parents=True)
        dates.write_text("20180805, 20180807, 20180807, 20180811, 20180812\n")
        write_inputs([Script(read_job(reader.folder / "listos/job.toml")).first_day])

    reader.follow("cmaq.md", fetch)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_campaign_runs_as_written_and_outlives_a_lost_node(lab, image, tmp_path, monkeypatch):
    reader = Reader(lab, cmaq.make_image(image, tmp_path))
    less = reader.folder / "cases/less"
    fault, wait_idle = less / "CCTM/scripts/fault.2018219", lab.wait_idle

    def fetch():
        if not less.exists():
            dates = reader.folder / "inputs/emis/smk_dates/smk_merge_dates_201808.txt"
            dates.parent.mkdir(parents=True)
            dates.write_text(
                "".join(f"2018080{n}, {', '.join(['20180807'] * 4)}\n" for n in (5, 6, 7))
            )
            script = reader.folder / "spin-up/CCTM/scripts/run_cctm_12LISTOS.csh"
            means = 'setenv STANDIN_OZONE Y; setenv A_CONC_1 "$OUTDIR/CCTM_ACONC_${CTM_APPL}.nc -v"'
            script.write_text(
                script.read_text().replace("  set files =", f"  {means}\n  set files =")
            )
        else:
            fault.write_text("wait")
        job = read_job((less if less.exists() else reader.folder / "spin-up") / "job.toml")
        write_inputs(Script(job).forecast().days)

    def lose_a_node(timeout):
        if fault.exists():
            lab.wait_for(fault.with_name("waiting").exists, "the day to lose", timeout=timeout)
            lab.wait_for(lambda: "finished" in next(less.glob("slurm-*")).read_text(), "day one")
            lab.stop_node("node2")
            fault.unlink()
            lab.start_node("node2")
        wait_idle(timeout)

    monkeypatch.setattr(lab, "wait_idle", lambda timeout=400: lose_a_node(timeout))
    reader.follow("campaign.md", fetch)
    record = read_record(less)
    assert (len(record.attempts), record.parent.changes) == (2, ["scale=NY:PT_EGU_NOPFAS:0.75"])
    assert [step.status for step in record.after] == ["completed"] * 2
    assert (less / "post/ozone_2018-08-06.nc").read_bytes().startswith(b"combine in cmaq.sif")
    for name, change in (("less", -1.2), ("none", -4.8)):
        (effect,) = effects_of(less.with_name("base"), [less.with_name(name)], None, {})
        assert effect.document()["percent"] == pytest.approx(change, rel=1e-3)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_guide_to_editing_runs_as_written(lab, sdk, tmp_path):
    (tmp_path / "mpi-sdk.sif").symlink_to(sdk)
    Reader(lab, tmp_path / "mpi-sdk.sif").follow("editing.md")


def test_output_that_a_guide_only_claims_is_noticed(reader):
    reader.type("echo took 12.5 s", ["took 3 s"])
    with pytest.raises(AssertionError, match="the guide shows"):
        reader.type("echo took 12.5 s", ["took 3 minutes"])
    with pytest.raises(AssertionError):
        reader.type("false", [])
