#!/bin/bash
# A stand-in for GCHP's createRunDir.sh. It has that script's questions and habits: it asks until it
# gets an answer, writes into its own tree and the user's home, registers new users, leaves the
# blanks that it has no value for, and exits with 0 after any error. Its menus are in another order,
# as they are from one release to the next.

here=$(pwd -P)
top=$(cd ../../../../../.. && pwd -P)

choose() {
    printf -- '\n-----------\n%s\n-----------\n' "$1"
    shift
    for ((n = 1; n <= $#; n++)); do echo "  $n. ${!n}"; done
    echo "$footnote"
    until read -r -p '' n && [[ $n -ge 1 && $n -le $# ]]; do echo 'Try again.'; done
    choice=${!n}
    answers+=${answers:+, }$choice
}

ask() {
    echo "$1"
    read -r -e -p '' choice
}

# shellcheck source=/dev/null
[[ -f $HOME/.geoschem/config ]] && source "$HOME/.geoschem/config"
mkdir -p "$HOME/.geoschem"
[[ -z $GC_DATA_ROOT ]] && ask 'Where is ExtData?'
[[ -z $GC_USER_REGISTERED ]] && ask 'What is your email address?'

choose 'Choose simulation type:' Carbon 'Full chemistry' TransportTracers 'Tagged O3'
start=20190101 simulation=$choice
case $choice in
'Full chemistry')
    start=20190701 simulation=fullchem
    choose 'Choose additional simulation option:' Standard RRTMG TOMAS Benchmark 'Complex SOA'
    case $choice in
    TOMAS) choose 'Choose TOMAS option:' 'TOMAS with 15 bins' 'TOMAS with 40 bins' ;;
    Complex*) choose 'Choose complex SOA option:' 'Complex SOA with semivolatile POA' 'Complex SOA' ;;
    esac
    ;;
Carbon)
    simulation=carbon
    choose 'Use a single advected species?' 'Use '{CO2,CO,CH4,OCS}' only' 'Use all species'
    ;;
'Tagged O3') start=20190701 simulation=tagO3 ;;
esac

resolution=24 met=GEOS_0.5x0.625/MERRA2
choose 'Choose meteorology source:' GEOS-FP 'MERRA-2 (Recommended)' GEOS-IT
footnote='NOTE: processed files are quicker to read than raw files.'
case $choice in
GEOS-FP)
    met=GEOS_0.25x0.3125/GEOS_FP fluxes=c0720
    ask 'Enter y to acknowledge and proceed, or q to quit:'
    choose 'Choose meteorology file type:' 'Some raw files' 'Some processed files'
    choose 'Choose meteorology for advection:' 'C720 mass fluxes (Beta)' \
        'C720 derived winds (Recommended for stretched grid)' 'Winds (Recommended)'
    ;;
GEOS-IT)
    met=GEOS_C180/GEOS_IT fluxes=C180
    choose 'Choose meteorology files:' {0.5x0.625,C180}' '{raw,processed}' files'
    [[ $choice == C180* ]] && choose 'Choose meteorology for advection:' 'Mass fluxes' Winds
    [[ $choice == Mass* ]] && resolution=30
    [[ $answers == *raw* ]] && ask 'Are you running on the NASA discover cluster? (y/n)'
    ;;
esac
ask 'Enter path where the run directory will be created:'
rundir=$choice/$1

mkdir -p "$rundir"/{Restarts,OutputDir,CreateRunDirLogs,build}
printf '%s\n' templates/* >tmp.txt
while read -r template; do
    sed -e "s/\${RUNDIR_SIM_NAME}/$simulation/" -e "s/\${RUNDIR_CS_RES}/$resolution/" "$template" \
        >"$rundir/$(basename "$template" .template)"
done <tmp.txt
rm tmp.txt

cd "$rundir" || exit 0
if [[ $answers == *'ass fluxes'* ]]; then
    sed -i "/^PrimaryExports/a MFXC;MFYC 1 N H F0;003000 none none MFXC;MFYC ./MetDir/$fluxes.nc" ExtData.rc
fi
echo "$answers" >CreateRunDirLogs/answers.txt
echo "#   Commit: $(git -C "$top" log -n 1 --format=%s)" >CreateRunDirLogs/rundir_vars.txt
echo "$start 000000" >cap_restart
touch species_database.yml input.nml logging.yml
ln -s "$top" CodeDir
ln -s "$top/run/templates" runScriptSamples
ln -s "$GC_DATA_ROOT/CHEM_INPUTS" ChemDir
ln -s "$GC_DATA_ROOT/HEMCO" HcoDir
ln -s "$GC_DATA_ROOT/$met" MetDir
for n in 24 30 48 90 180; do
    ln -s "$GC_DATA_ROOT/GEOSCHEM_RESTARTS/GC_0/GEOSChem.Restart.${simulation/tagO3/fullchem}.${start}_0000z.c$n.nc4" \
        "Restarts/GEOSChem.Restart.${start}_0000z.c$n.nc4"
done
bash setCommonRunSettings.sh --silent
cd "$here" || exit 0
ask 'Do you want to track run directory changes with git? (y/n)'
echo "Created $rundir"
[[ $simulation == fullchem ]] && ask 'Build the KPP-Standalone Box Model? (y/n)'
exit 0
