"""What a CMAQ day reads and leaves, and whether it is there."""

import os
import re
from pathlib import Path

import netCDF4
import pytest
from aircask.models.cmaq.benchmarks import StockScript, load_benchmarks
from aircask.models.cmaq.evidence import labelled_files
from aircask.models.cmaq.layout import Layout
from aircask.models.cmaq.model import MODEL as CMAQ
from aircask.models.cmaq.scaling import apply_scaling, read_scaling
from aircask.models.cmaq.script import Script, forecast_script

from tests.standins.cmaq import BLD, Case
from tests.standins.cmaq.inputs import write_header, write_inputs
from tests.support.cmaq_checks import input_findings as findings

LAUNCH = '  echo "CMAQ Processing of Day'
TYPICAL_DAYS = """
  set row = `grep "^$YYYYMMDD" $INPDIR/dates.txt`
  set typical = `echo $row[2] | cut -d, -f1`
  setenv STK_EMIS_001 $INPDIR/ptegu_$typical.nc
"""


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)


def before_launch(case, *lines):
    return case.edit(LAUNCH, "\n".join([*lines, LAUNCH]))


def with_settings(case, settings, files=""):
    lines = [f"setenv {setting.replace('=', ' ')}" for setting in settings.split()]
    return before_launch(case, *lines, *(f"setenv {n} $INPDIR/{n}.in" for n in files.split()))


def days_of(case):
    return Script(case.job).forecast().days


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("CTM_ABFLUX N", "CTM_ABFLUX Y", "E2C_SOIL for 2018-12-31: there is no .*not_needed.nc"),
        ("CTM_ABFLUX N", "CTM_ABFLUX Y", "E2C_LU is not set for 2018-12-31, and CTM_ABFLUX asks"),
        ("N_EMIS_PT 1", "N_EMIS_PT 2", "STK_EMIS_002 is not set for 2018-12-31, and N_EMIS_PT"),
        ("2019-01-01", "2019-01-02", "BNDY_CONC_1 for 2019-01-02: there is no"),
        ("2019-01-01", "2019-12-31", "1,810 more inputs are missing"),
        ("NEW_START TRUE", "NEW_START T", "INIT_CONC_1 for 2018-12-31: there is no .*20181230"),
        ("$INPDIR/OCEAN.nc", "$INPDIR/", "OCEAN_1 for 2018-12-31: .* is not a file"),
    ],
)
def test_faults_in_the_script(case, old, new, words):
    assert re.search(words, findings(case.edit(old, new)))


def test_a_usual_input_that_is_not_set_is_said(case):
    case.edit("setenv MET_CRO_2D", "#")
    assert "does not seem to set MET_CRO_2D, which" in findings(case, "warn")
    assert findings(case, "ok") == ""


def test_emissions_that_are_named_through_a_table(case):
    before_launch(case, TYPICAL_DAYS)
    assert re.match(r"the script reads a table for 2018-12-31 .* no \S+/dates.txt", findings(case))
    assert "does not show 2 inputs: STK_EMIS_001." in findings(case, "warn")
    needs = CMAQ.inputs(case.job)
    assert [file.optional for file in needs.files if "dates.txt" in file.path] == [False]
    assert needs.notes == ["reading the script does not show 2 inputs: STK_EMIS_001"]

    (case.inputs / "dates.txt").write_text("20181231, 20181203, 1\n20190101, 20190107, 1\n")
    (case.inputs / "ptegu.nc").rename(case.inputs / "ptegu_20181203.nc")
    assert re.fullmatch(r"STK_EMIS_001 for 2019-01-01: .*ptegu_20190107.nc\..*", findings(case))
    assert f"{case.inputs}/ptegu_20190107.nc" in [file.path for file in CMAQ.inputs(case.job).files]
    write_inputs(days_of(case))
    case.edit("  setenv NEW_START false", "python plot.py\nsetenv NEW_START false")
    assert (findings(case), findings(case, "warn")) == ("", "")


@pytest.mark.parametrize(("row", "has"), [("", "0 words"), ("20190101,20190107\n", "1 word")])
def test_a_table_without_a_proper_row_for_a_day(case, row, has):
    lines = "set row = `grep ^$YYYYMMDD $INPDIR/dates.txt`\nset like = `echo $row[2] | cut -d, -f1`"
    before_launch(case, f"{lines}\nsetenv STK_EMIS_001 $INPDIR/$like.nc")
    (case.inputs / "dates.txt").write_text(f"20181231, ptegu\n{row}")
    words = rf"STK_EMIS_001 gets no proper name for 2019-01-01: .*\$row\[2\], and row has {has}"
    assert re.fullmatch(rf"{words}\. See that \S+/dates.txt has that day's row.*", findings(case))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("setenv STK_EMIS_001 `ls $INPDIR/pt*`", "2 inputs: STK_EMIS_001"),
        ("setenv N_EMIS_GR `ls $INPDIR | wc -l`", "2 inputs: N_EMIS_GR"),
        ("if ( -e $INPDIR/strikes ) setenv USE_NLDN Y", "2 inputs: NLDN_STRIKES"),
        ("setenv BNDY_CONC_1 LIST:A,B", "2 inputs: BNDY_CONC_1"),
    ],
)
def test_what_stays_unknown_is_counted_and_never_ok(case, line, words):
    assert "files are there" in findings(case, "ok")
    assert words in findings(before_launch(case, line), "warn")
    assert findings(case) == findings(case, "ok") == ""


def test_one_known_day_does_not_make_the_inputs_ok(case):
    case.edit('"2019-01-01"', "`./last_day`")
    assert findings(case) == findings(case, "ok") == ""


OPTIONS_FILES = """
    LTNGPARMS_FILE NLDN_STRIKES E2C_SOIL E2C_CHEM E2C_CHEM_YEST E2C_LU INIT_MEDC_1 SA_IOLIST
    ISAM_PREVDAY ISAM_REGIONS SEN_INPUT INIT_SENS_1 PACM_INFILE VERTEXT_COORD_PATH GSPRO B3GRD
    BIOSEASON SOILINP DUST_LU_1 DUST_LU_2 BEIS_NORM_EMIS BEIS_SOILINP MEGAN_CTS MEGAN_EFS MEGAN_LDF
    MEGAN_LAI MEGAN_SOILINP BDSNPINP BDSNP_FFILE BDSNP_NFILE BDSNP_LFILE BDSNP_AFILE BDSNP_NAFILE
    GRID_BDY_2D GRID_CRO_3D CMAQ_MASKS STAGECTRL_NML MIE_TABLE GR_EMIS_001 TR_EMIS_01 EMISSCTRL_NML
"""
MEGAN = "MEGAN_CTS MEGAN_EFS MEGAN_LDF"
BDSNP = f"{MEGAN} BDSNP_FFILE BDSNP_LFILE BDSNP_AFILE BDSNP_NAFILE"
BIDI = "E2C_SOIL E2C_CHEM E2C_LU"


@pytest.mark.parametrize(
    ("settings", "read"),
    [
        ("", ""),
        ("NEW_START=false CTM_HGBIDI=Y CTM_WB_DUST=Y BDSNP_MEGAN=Y CTM_BIOGEMIS=Y VERTEXT=on", ""),
        ("CTM_LTNG_NO=Y LTNGNO=InLine", "LTNGPARMS_FILE"),
        ("CTM_LTNG_NO=Y USE_NLDN=yes", "LTNGPARMS_FILE NLDN_STRIKES"),
        ("CTM_LTNG_NO=Y LTNGNO=$INPDIR/LTNGNO.in", "LTNGPARMS_FILE LTNGNO"),
        ("CTM_ABFLUX=Y", BIDI),
        ("CTM_ABFLUX=Y NEW_START=F", f"{BIDI} INIT_MEDC_1"),
        ("CTM_ISAM=Y", "SA_IOLIST"),
        ("CTM_ISAM=Y ISAM_NEW_START=N", "SA_IOLIST ISAM_PREVDAY"),
        ("CTM_DDM3D=Y", "SEN_INPUT INIT_SENS_1"),
        ("CTM_DDM3D=T DDM3D_RST=N", "SEN_INPUT"),
        ("CTM_PROCAN=Y VERTEXT=Y", "PACM_INFILE VERTEXT_COORD_PATH"),
        ("N_EMIS_GR=1 N_EMIS_TR=1", "GR_EMIS_001 TR_EMIS_01"),
        ("CTM_BIOGEMIS_BE=Y NEW_START=N", "GSPRO BEIS_NORM_EMIS BEIS_SOILINP"),
        ("CTM_BIOGEMIS_BE=Y NEW_START=N IGNORE_SOILINP=Y", "GSPRO BEIS_NORM_EMIS"),
        ("CTM_BIOGEMIS_MG=Y USE_MEGAN_LAI=Y", f"{MEGAN} MEGAN_LAI"),
        ("CTM_BIOGEMIS_MG=Y BDSNP_MEGAN=Y MGN_ONLN_DEP=Y", BDSNP),
        (
            "CTM_BIOGEMIS_MG=Y BDSNP_MEGAN=Y NEW_START=N",
            f"{BDSNP} BDSNP_NFILE BDSNPINP MEGAN_SOILINP",
        ),
        ("5.3 CTM_WB_DUST=Y CTM_BIOGEMIS=Y", "EMISSCTRL_NML GSPRO B3GRD"),
        ("5.3 CTM_WB_DUST=Y CTM_WBDUST_BELD=BELD3", "EMISSCTRL_NML DUST_LU_1 DUST_LU_2"),
        (
            "5.3 CTM_BIOGEMIS=Y BIOSW_YN=Y NEW_START=N",
            "EMISSCTRL_NML GSPRO B3GRD BIOSEASON SOILINP",
        ),
    ],
)
def test_each_option_asks_for_its_own_files(case, settings, read):
    if settings.startswith("5.3"):
        case.edit("setenv DESID_CTRL_NML", "#")
    first = days_of(with_settings(case, settings.removeprefix("5.3"), OPTIONS_FILES))[0]
    assert {name for name, file in first.inputs.items() if ".in" in file} == {*read.split()}
    assert (findings(case) != "") == (read != "")
    write_inputs([first])
    assert findings(case.edit('"2019-01-01"', '"2018-12-31"')) == ""


def test_the_ocean_is_read_unless_it_is_turned_off(case):
    (case.inputs / "OCEAN.nc").unlink()
    assert "OCEAN_1 for 2018-12-31" in findings(case.edit("setenv CTM_OCEAN_CHEM Y", ""))
    assert findings(with_settings(case, "CTM_OCEAN_CHEM=N")) == ""


def test_mercury_needs_its_media_from_the_day_before(case):
    with_settings(case, "CTM_HGBIDI=Y")
    assert findings(case) == ""
    next((case.home / BLD).glob("GC_*.nml")).write_text("&GC_nml\n'HG  ', 200.6,\n/\n")
    assert "INIT_MEDC_1 for 2019-01-01: there is no" in findings(case)


@pytest.mark.parametrize("group", ["Desid_RegionDef\n Desid_Reg_nml", "RegionsRegistry\n RGN_NML"])
def test_the_masks_that_the_namelist_uses(case, group):
    rows = "'EVERYWHERE','N/A','N/A', ! it's all\n !<Example> 'ALL','ISAM_REGIONS','ALL',\n"
    namelist = case.home / BLD / "CMAQ_Control_DESID.nml"
    namelist.write_text(f"&{group} =\n{rows}/\n&Next\n A = 'B','C','D'\n/\n")
    assert findings(case) == ""
    namelist.write_text(f"""&{group} =\n{rows} "Big Apple", "cmaq_masks ", "ny"\n/\n""")
    assert re.match(r"CMAQ_MASKS for 2018-12-31: there is no \S+GRIDMASK_STATES", findings(case))
    write_header(case.inputs / "GRIDMASK_STATES.nc", variables="NJ")
    assert "lacks NY, so CMAQ would take that region for empty" in findings(case, "warn")
    write_header(case.inputs / "GRIDMASK_STATES.nc", variables="NJ NY")
    assert findings(case) == findings(case, "warn") == ""
    assert "CMAQ_MASKS is not set" in findings(case.edit("setenv CMAQ_MASKS", "#"))


@pytest.mark.parametrize("end", ["\n  /", " /", "/ ! the end", "\n&END"])
def test_a_scaling_goes_into_its_own_group_however_that_ends(case, end):
    groups = {
        "DESID_CHEM_CTRL_NML": "&Desid_Scaling\n Desid_Rules_nml= ! mol/s\n 'A/B'",
        "DESID_CTRL_NML": "&Desid_RegionDef\n Desid_Reg_nml =\n 'EVERYWHERE','N/A','N/A'",
    }
    day, following = days_of(case)[0], "\n&Next\n A = 'NY','C','D'\n/\n"
    for name, group in groups.items():
        Path(day.file(name)).write_text(group + end + following)
    apply_scaling(read_scaling("NY:ALL:2"), day)
    for name, group in groups.items():
        before, _, after = re.split(r"\n   ('NY', .*)\n", Path(day.file(name)).read_text())
        assert (before, after) == (group, end.removeprefix("\n") + following)
    assert days_of(case)[0].regions == {"STATE_MASKS": ["NY"]}


def test_masks_that_would_be_read_as_zeros(case):
    rows = "'ALL','CMAQ_MASKS','ALL'"
    (case.home / BLD / "CMAQ_Control_DESID.nml").write_text(f"&Desid_RegionDef A = {rows} /")
    write_header(masks := case.inputs / "GRIDMASK_STATES.nc", variables="NJ NY")
    assert findings(case) == findings(case, "warn") == ""
    with netCDF4.Dataset(masks, "a") as file:
        file["TFLAG"][0, 1] = 1970001, 0
    assert "has no time step, so the TFLAG of NY must be 0, 0" in findings(case)


def test_stage_needs_its_namelist_and_with_older_soil_files_yesterdays(case):
    with_settings(case, "CTM_ABFLUX=Y NEW_START=N", OPTIONS_FILES)
    write_inputs(days_of(case)[:1])
    case.edit("$BLD/$EXEC", "${BLD}_stage/$EXEC")
    assert re.findall(r"(?m)^\w+", findings(case)) == ["STAGECTRL_NML", "E2C_CHEM_YEST"]
    write_header(case.inputs / "E2C_CHEM.in", variables="L1_NH3 L2_NH3 GMN")
    assert re.findall(r"(?m)^\w+", findings(case)) == ["STAGECTRL_NML"]


def test_land_use_may_be_in_the_older_place(case):
    (case.inputs / "LUFRAC_CRO.nc").unlink()
    assert "LUFRAC_CRO for 2018-12-31: there is no" in findings(case)
    older = "LAT LON MSFX2 HT DLUSE LWMASK PURB LUFRAC_01"
    write_header(case.inputs / "GRID_CRO_2D.nc", kind="GRID_CRO_2D", variables=older)
    assert findings(case) == findings(case, "warn") == ""


def test_what_a_day_must_leave_for_the_next(case):
    media = 'setenv MEDIA_CONC "$OUTDIR/CCTM_MEDIA_CONC_$CTM_APPL.nc -v"'
    with_settings(case, "CTM_ABFLUX=Y", BIDI)
    write_inputs(days_of(case)[:1])
    assert re.match("INIT_MEDC_1 for 2019-01-01: there is no .* notused", findings(case))
    assert findings(before_launch(case, media)) == ""
    with_settings(case, "CTM_BIOGEMIS=Y", "SOILOUT BEIS_SOILOUT")
    assert list(days_of(case)[0].restarts) == ["S_CGRID", "MEDIA_CONC"]
    before_launch(case, "if ( $days == 1 ) setenv CTM_ABFLUX N")
    assert "It is MEDIA_CONC of 2018-12-31, which is written only under CTM_AB" in findings(case)
    assert findings(with_settings(case, "INIT_MEDC_1=notused")) == ""


def test_the_diagnostics_of_emissions_belong_to_their_day(tmp_path):
    names = {"CCTM_DESID1_PT_EGU_v55_20190101.nc", "CCTM_EMDIAG_GRIDDED_EMIS_v55_20190101.nc"}
    for name in (*names, "CCTM_DESID1_PT_EGU_v55_20190102.nc"):
        (tmp_path / name).touch()
    found = labelled_files(str(tmp_path))
    assert {file.name for file in found["v55_20190101"]} == names


def test_a_file_that_is_cut_short_is_named_whatever_its_day(tmp_path, monkeypatch):
    monkeypatch.setattr("aircask.models.cmaq.header_checks.FIRST_DAYS", 1)
    case = Case(tmp_path, days=3)
    file = case.inputs / "METCRO3D_20190101.nc"
    os.truncate(file, file.stat().st_size // 3)
    assert re.fullmatch(r"MET_CRO_3D for 2019-01-01: \S+ is cut short: it has .*", findings(case))
    said = [check.detail for check in CMAQ.check(case.job, None)]
    assert "the headers of 1 day are left for their launches" in said


@pytest.mark.parametrize(
    "command",
    [
        "cp /archive/OCEAN.nc $INPDIR",
        "/bin/cp -p /archive/sea.nc $OCEAN_1",
        "if ( ! -e $OCEAN_1 ) ln -s /archive/O*.nc $INPDIR/",
        "foreach f ( /archive/* )\n cp $f $INPDIR\n end",
        "pushd $INPDIR\n ln -sf /archive/OCEAN.nc\n popd",
        "time rsync -a host:inputs/ $INPDIR",
        "gunzip $OCEAN_1.gz",
        "zcat /archive/ocean.gz > $OCEAN_1",
        "tar -xf /archive/all.tar --directory=$INPDIR",
        "( cd $INPDIR && unzip /archive/all.zip )",
        "wget -O $OCEAN_1 https://example.org/ocean",
        "aws s3 sync s3://bucket/inputs $CMAQ_DATA",
        "./stage_inputs.sh $YYYYMMDD",
    ],
)
def test_what_the_script_puts_in_place_is_left_for_the_launch(case, command):
    (case.inputs / "OCEAN.nc").unlink()
    before_launch(case, command)
    assert findings(case) == findings(case, "ok") == ""
    assert re.search(
        r"in place itself, such as .* at line \d+. They are ch", findings(case, "warn")
    )
    assert [file.optional for file in CMAQ.inputs(case.job).files if "OCEAN" in file.path] == [True]


@pytest.mark.parametrize(
    "command",
    [
        *("cp /archive/other.nc $INPDIR", "cp $OCEAN_1 $OUTDIR", "ls -l $INPDIR > list.txt"),
        *(
            "mkdir -p $INPDIR",
            "tar -xf all.tar",
            "mv CTM_LOG_???.$CTM_APPL $INPDIR",
            "lscpu",
            "$BLD/combine_v55.exe",
        ),
    ],
)
def test_other_commands_excuse_nothing(case, command):
    (case.inputs / "OCEAN.nc").unlink()
    assert "OCEAN_1 for 2018-12-31: there is no" in findings(before_launch(case, command))


def test_a_copy_after_the_launch_is_too_late(case):
    (case.inputs / "OCEAN.nc").unlink()
    case.edit("  setenv NEW_START false", "cp /archive/OCEAN.nc $INPDIR\nsetenv NEW_START false")
    assert "OCEAN_1 for 2018-12-31: there is no" in findings(case)


def test_a_link_that_is_made_anew_each_day_is_not_judged_by_where_it_points_now(case):
    Path(case.inputs / "today.nc").symlink_to("METCRO3D_20181231.nc")
    before_launch(case, "ln -sf $MET_CRO_3D $INPDIR/today.nc", "setenv MET_CRO_3D $INPDIR/today.nc")
    assert findings(case) == ""
    assert "the script puts 1 input in place itself" in findings(case, "warn")


@pytest.mark.parametrize(
    ("name", "last_day", "streams", "meteorology"),
    [
        ("12LISTOS", "2018-08-07", 4, "met/mcip/METCRO3D_CMAS_12km_listos_2018-08-07.nc"),
        ("12NE3", "2018-07-02", 1, "METCRO3D_20180702.nc"),
        ("12US2", "2015-12-23", 9, "MCIP/METCRO3D.12US2.35L.151223"),
        ("12US1", "2017-12-23", 10, "met/WRFv4.3.3_LTNG_MCIP5.3.3_compressed/METCRO3D_20171223.nc"),
    ],
)
def test_each_benchmarks_script(case, name, last_day, streams, meteorology):
    stock, benchmark = StockScript("stock.csh", case.script.read_text()), load_benchmarks()[name]
    stock.choose_case(benchmark, benchmark.days, Layout(4, 3))
    stock.choose_output(full=False)
    first, *_, last = forecast_script(stock.text, case.script, {}).days
    assert (last.label, last.count("N_EMIS_PT"), last.line.ranks) == (last_day, streams, 12)
    assert last.file("MET_CRO_3D") == f"{case.home}/data/{name}/{meteorology}"
    assert first.file("INIT_CONC_1").endswith(benchmark.initial or "ICON.nc")
    assert "/CCTM_CGRID_v55_gcc_Bench_" in last.file("INIT_CONC_1")
    assert len(last.value("CONC_SPCS").split()) == 12
