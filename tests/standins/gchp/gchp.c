/* A stand-in for GCHP. It is an MPI program with the model's files, log lines and false exit codes,
 * and none of its science. Each restart file holds one number that depends on all the steps before
 * it, and not on the ranks.
 *
 * A file `fault.YYYYMMDD` in the run directory spoils the run when it reaches that day:
 *   abort   the last rank aborts with code 0
 *   hang    the last rank stops without a word, and the others wait for it
 *   half    rank 0 cuts that day's checkpoint short, makes the file `waiting`, and waits
 * A file `fault.exit` spoils its exit, after all the work:
 *   abort   it dies of SIGABRT
 *   hang    it never ends
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <netcdf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DAY = 86400, STEP = DAY / 4, MODULUS = 1000003 };
static const char *const SPECIES[] = {"SPC_One", "SPC_Two", "SPC_Radical"};
static int rank, ranks, side;

static void give_up(const char *file, const char *why) {
    fprintf(stderr, "pe=%05d FAIL at line=00181    %-40s <%s>\n", rank, file, why);
    fprintf(stderr, "pe=%05d FAIL at line=00029    %-40s <status=1>\n", rank, "GCHPctm.F90");
    MPI_Abort(MPI_COMM_WORLD, 0);
}

/* The two numbers after "KEY:" at a line's start; 0 where there is none. */
static void setting(const char *file, const char *key, int *first, int *second) {
    char line[4096];
    FILE *rc = fopen(file, "r");
    if (!rc) give_up("ESMF_Config.F90", file);
    *first = *second = 0;
    while (fgets(line, sizeof line, rc))
        if (!strncmp(line, key, strlen(key)) && sscanf(line + strlen(key), "%d %d", first, second) > 0)
            break;
    fclose(rc);
}

static char *dated(const char *form, time_t moment) {
    static char text[256];
    strftime(text, sizeof text, form, gmtime(&moment));
    return text;
}

static int has_fault(const char *path, const char *fault) {
    char word[16] = "";
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%15s", word) != 1) *word = '\0';
    if (file) fclose(file);
    return !strcmp(word, fault);
}

static time_t moment_of(int date, int clock, int more_date, int more_clock) {
    struct tm parts = {
        .tm_year = date / 10000 + more_date / 10000 - 1900,
        .tm_mon = date / 100 % 100 + more_date / 100 % 100 - 1,
        .tm_mday = date % 100 + more_date % 100,
        .tm_hour = clock / 10000 + more_clock / 10000,
    };
    return timegm(&parts);
}

/* Like MAPL, it refuses to replace a file. */
static void write_state(const char *path, int state) {
    int file, dimension;
    if (rank) return;
    if (nc_create(path, NC_NETCDF4 | NC_NOCLOBBER, &file)) give_up("NetCDF4_FileFormatter.F90", "status=-35");
    nc_def_dim(file, "lon", side, &dimension);
    nc_def_dim(file, "lat", 6 * side, &dimension);
    for (int n = 0; n < 3; n++) nc_def_var(file, SPECIES[n], NC_FLOAT, 0, NULL, &dimension);
    nc_put_att_int(file, NC_GLOBAL, "STATE", NC_INT, 1, &state);
    nc_close(file);
}

static int read_state(void) {
    int file, state = 0, status = rank ? 0 : nc_open("gchp_restart.nc4", NC_NOWRITE, &file);
    if (status)
        fprintf(stderr, "nf90_open: returned error code (%d) opening gchp_restart.nc4 [%s]\n", status,
                nc_strerror(status));
    if (!rank && (status || nc_get_att_int(file, NC_GLOBAL, "STATE", &state) || nc_close(file)))
        give_up("NetCDF4_FileFormatter.F90", "status=1");
    MPI_Bcast(&state, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return state;
}

static int step(int state, time_t now) {
    int mine = 0, columns;
    for (int column = rank; column < 6 * side * side; column += ranks) mine++;
    MPI_Allreduce(&mine, &columns, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return (state * 31L + columns + now / STEP) % MODULUS;
}

/* It does not read ExtData.rc. A test with real settings names their files in inputs.txt. */
static void open_inputs(time_t now) {
    char path[4096];
    FILE *list = fopen("inputs.txt", "r");
    if (!list && (access(dated("MetDir/%Y/%m/MERRA2.%Y%m%d.A1.nc4", now), R_OK) || access("ChemDir/table", R_OK)))
        give_up("ExtDataGridCompMod.F90", "cannot find an input");
    while (list && fscanf(list, "%4095s", path) == 1)
        if (access(path, R_OK)) give_up("ExtDataGridCompMod.F90", path);
    if (list) fclose(list);
}

static void begin_day(time_t now, int is_first, int keeps_checkpoints, int state) {
    open_inputs(now);
    int is_half = has_fault(dated("fault.%Y%m%d", now), "half");
    if (rank == ranks - 1 && has_fault(dated("fault.%Y%m%d", now), "abort"))
        give_up("Chem_GridCompMod.F90", "negative mixing ratio");
    if (rank == ranks - 1 && has_fault(dated("fault.%Y%m%d", now), "hang")) pause();
    if (!keeps_checkpoints) return;
    const char *path = dated("Restarts/gcchem_internal_checkpoint.%Y%m%d_%H%Mz.nc4", now);
    write_state(path, is_first ? 0 : state);
    if (!is_half) return;
    if (!rank && !truncate(path, 100)) fclose(fopen("waiting", "w"));
    pause();
}

static void finish(time_t end, double days, double seconds) {
    FILE *file = fopen("cap_restart", "w");
    fputs(dated("%Y%m%d %H%M%S\n", end), file);
    fclose(file);
    puts(" NOT using buffer I/O for file: cap_restart");
    const char *prefix = "0000: MAPL.profiler: INFO:";
    file = fopen("allPEs.log", "a");
    fprintf(file, "%s Times for component <GCHPchem>\n", prefix);
    fprintf(file, "%s Model Throughput: %.3f days per day\n", prefix, days * DAY / seconds);
    fprintf(file, "%s All  1  %.3f 100.00  0.001  0.01\n", prefix, seconds);
    fclose(file);
}

int main(int argc, char **argv) {
    int level, nx, ny, date, clock, more_date, more_clock, keeps_checkpoints, unused, cell;
    MPI_Win window;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    setvbuf(stdout, NULL, _IOLBF, 0);
    double began = MPI_Wtime();

    setting("GCHP.rc", "NX:", &nx, &unused);
    setting("GCHP.rc", "NY:", &ny, &unused);
    setting("GCHP.rc", "IM:", &side, &unused);
    setting("GCHP.rc", "RECORD_FREQUENCY:", &keeps_checkpoints, &unused);
    setting("CAP.rc", "JOB_SGMT:", &more_date, &more_clock);
    setting("cap_restart", "", &date, &clock);
    if (nx * ny != ranks) give_up("mpp_domains.F90", "not all the pe_end are in the pelist");
    time_t start = moment_of(date, clock, 0, 0), end = moment_of(date, clock, more_date, more_clock);
    if (!rank) {
        puts(dated("  CAP: INFO: Read CAP restart properly, Current Date =   %Y/%m/%d", start));
        printf(" Character Resource Parameter: ROOT_CF:GCHP.rc\n Integer*4 Resource Parameter: IM:%d\n", side);
        printf(" Starting PEs : %12d\n", ranks);
    }

    int state = read_state();
    for (time_t now = start; now < end; now += STEP) {
        if (now % DAY == 0) begin_day(now, now == start, keeps_checkpoints, state);
        state = step(state, now);
        if ((now + STEP) % DAY == 0)
            write_state(dated("OutputDir/GEOSChem.SpeciesConc.%Y%m%d_0000z.nc4", now), state);
        if (!rank)
            printf("%s  Throughput(days/day)[Avg Tot Run]: 1.0 1.0 1.0\n",
                   dated(" GCHP Date: %Y/%m/%d  Time: %H:%M:%S", now + STEP));
    }
    write_state("Restarts/gcchem_internal_checkpoint", state);
    if (!rank) finish(end, (double)(end - start) / DAY, MPI_Wtime() - began + 0.001);

    MPI_Win_free(&window);
    if (has_fault("fault.exit", "hang")) pause();
    MPI_Finalize();
    if (has_fault("fault.exit", "abort")) {
        fputs("double free or corruption (!prev)\n", stderr);
        abort();
    }
    return 0;
}
