#!/bin/csh -f
#SBATCH --nodes=2
# A stand-in for a CMAQ run script, with the traits of real ones: it sources config_cmaq.csh, loads
# modules, deletes a day's outputs before running it, and exits 0 after a failed day.

if ( ! $?compiler ) then
   setenv compiler intel
endif
cd ../..
source ./config_cmaq.csh $compiler
cd CCTM/scripts
source $CMAQ_HOME/modules.csh
module load openmpi

 set VRSN      = v55              #> a comment
 set MECH      = cb6r5_ae7_aq
 set APPL      = Test
 setenv RUNID  ${VRSN}_${compilerString}_${APPL}
 set BLD       = ${CMAQ_HOME}/CCTM/scripts/BLD_CCTM_${VRSN}_${compilerString}_${MECH}_m3dry
 set EXEC      = CCTM_${VRSN}.exe
 setenv INPDIR  ${CMAQ_DATA}/inputs
 setenv OUTDIR  ${CMAQ_DATA}/output_CCTM_${RUNID}
 setenv LOGDIR  ${OUTDIR}/LOGS
 setenv EXECUTION_ID "CMAQ_CCTM${VRSN}_`id -u`_`date -u +%H%M%S_%N`"
 if (! -e $LOGDIR ) mkdir -p $LOGDIR

 setenv NEW_START TRUE
 set START_DATE = "2018-12-31"
 set END_DATE   = "2019-01-01"
 set CLOBBER_DATA = TRUE
 @ NPCOL  =  2; @ NPROW =  2
 @ NPROCS = $NPCOL * $NPROW
 setenv NPCOL_NPROW "$NPCOL $NPROW";

setenv GRID_NAME TINY
setenv GRIDDESC $INPDIR/GRIDDESC
#setenv CONC_SPCS "O3"
setenv AVG_CONC_SPCS "ALL"
setenv ACONC_BLEV_ELEV " 1 1"
setenv FL_ERR_STOP N
setenv CTM_OCEAN_CHEM Y
setenv CTM_LTNG_NO N
setenv CTM_WB_DUST N
setenv CTM_ABFLUX N
setenv CTM_BIOGEMIS_BE N
setenv STM_SO4TRACK N
setenv E2C_SOIL $INPDIR/not_needed.nc

set seconds = 0
set days = 0
set TODAYG = ${START_DATE}
set last = `date -ud "${END_DATE}" +%Y%j`
set TODAYJ = `date -ud "${TODAYG}" +%Y%j`
while ($TODAYJ <= $last )
  @ days++
  set YYYYMMDD = `date -ud "${TODAYG}" +%Y%m%d`
  set YESTERDAY = `date -ud "${TODAYG}-1days" +%Y%m%d`
  setenv CTM_APPL ${RUNID}_${YYYYMMDD}
  cp $BLD/CCTM_${VRSN}.cfg $OUTDIR/CCTM_${CTM_APPL}.cfg

  if ($NEW_START == true || $NEW_START == TRUE ) then
     setenv INIT_CONC_1 $INPDIR/ICON.nc
     setenv INIT_MEDC_1 notused
  else
     setenv INIT_CONC_1 $OUTDIR/CCTM_CGRID_${RUNID}_${YESTERDAY}.nc
     setenv INIT_MEDC_1 $OUTDIR/CCTM_MEDIA_CONC_${RUNID}_${YESTERDAY}.nc
  endif
  setenv BNDY_CONC_1 $INPDIR/BCON_$YYYYMMDD.nc
  setenv GRID_CRO_2D $INPDIR/GRID_CRO_2D.nc
  setenv GRID_DOT_2D $INPDIR/GRID_DOT_2D.nc
  setenv LUFRAC_CRO $INPDIR/LUFRAC_CRO.nc
  setenv MET_CRO_2D $INPDIR/METCRO2D_$YYYYMMDD.nc
  setenv MET_BDY_3D $INPDIR/METBDY3D_$YYYYMMDD.nc
  setenv MET_CRO_3D $INPDIR/METCRO3D_$YYYYMMDD.nc
  setenv MET_DOT_3D $INPDIR/METDOT3D_$YYYYMMDD.nc
  setenv OCEAN_1 $INPDIR/OCEAN.nc
  setenv CMAQ_MASKS $INPDIR/GRIDMASK_STATES.nc
  setenv N_EMIS_PT 1
  setenv STK_GRPS_001 $INPDIR/stacks.nc
  setenv STK_EMIS_001 $INPDIR/ptegu.nc
  setenv STK_EMIS_LAB_001 PT_EGU
  setenv STK_EM_SYM_DATE_001 T

  setenv S_CGRID    "$OUTDIR/CCTM_CGRID_${CTM_APPL}.nc"
  setenv CTM_CONC_1 "$OUTDIR/CCTM_CONC_${CTM_APPL}.nc -v"
  set files = ( $S_CGRID \
                $CTM_CONC_1 )
  ( ls `echo $files | sed "s; -v;;g"` > old.txt ) >& /dev/null
  set old = `cat old.txt`; rm -f old.txt
  if ( $CLOBBER_DATA == TRUE ) then
     foreach file ( $old )
        /bin/rm -f $file
     end
  else if ( "$old" != "" ) then
     echo "outputs exist"
     exit 1
  endif

  setenv CTM_STDATE $TODAYJ
  setenv CTM_STTIME 000000
  setenv CTM_RUNLEN 240000
  setenv gc_matrix_nml $BLD/GC_$MECH.nml
  foreach name ( ae_matrix_nml nr_matrix_nml tr_matrix_nml OPTICS_DATA OMI MISC_CTRL_NML )
     setenv $name $BLD/other_table
  end
  setenv DESID_CTRL_NML $BLD/CMAQ_Control_DESID.nml
  setenv DESID_CHEM_CTRL_NML $BLD/CMAQ_Control_DESID_$MECH.nml
  setenv CSQY_DATA $BLD/CSQY_DATA_$MECH
  if (! (-e $CSQY_DATA ) ) exit 1

  echo "CMAQ Processing of Day $YYYYMMDD Began at `date`"
  ( /usr/bin/time -p mpirun --bind-to l3cache --map-by ppr:24:numa -mca coll ^hcoll \
      -x LD_LIBRARY_PATH -x GIVEN_TO_MPIRUN=yes -np $NPROCS $BLD/$EXEC ) |& tee buffer.txt
  set spent = `tail -3 buffer.txt | grep -Eo '[0-9]+[.][0-9]+' | head -1`
  set seconds = `echo "$seconds + $spent" | bc -l`
  rm -f buffer.txt

  if ( ! -e $S_CGRID ) then
    echo "** Runscript Detected an Error: CGRID file was not written. **"
    break
  endif
  mv CTM_LOG_???.${CTM_APPL} $LOGDIR
  setenv NEW_START false
  set TODAYG = `date -ud "${TODAYG}+1days" +%Y-%m-%d`
  set TODAYJ = `date -ud "${TODAYG}" +%Y%j`
end

echo "  ***** CMAQ TIMING REPORT *****"
echo "Number of Simulation Days: $days"
echo "Number of Processes:       $NPROCS"
echo "     Total Time = $seconds"
exit
