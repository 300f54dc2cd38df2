/* A transfer of known size between two readings of an adapter's counter. */
#include "probe.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

/* The kernel answers from a cache of an adapter's counters for about 10 ms. */
enum { COUNTER_CACHE_MS = 25 };

static struct reading read_counter(const char *path)
{
    struct reading reading = {0};
    char line[32], *end;
    sleep_ms(COUNTER_CACHE_MS);
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file)
        return reading;
    if (fgets(line, sizeof line, file) && isdigit((unsigned char)*line)) {
        errno = 0;
        reading.value = strtoull(line, &end, 10);
        /* Slingshot's driver writes COUNT@TIME. */
        reading.valid = errno == 0 && (*end == '\0' || *end == '\n' || *end == '\r' || *end == '@');
    }
    fclose(file);
    return reading;
}

/* Each host's ranks are dealt over those of the next host. On one host they form a ring. */
static int *choose_peers(const struct world *world)
{
    int *peers = allocate(world->ranks, sizeof *peers);
    int *latest_peer = allocate(world->hosts, sizeof *latest_peer);
    for (int rank = 0; rank < world->ranks; rank++) {
        int host = world->host_of_rank[rank], *peer = &latest_peer[host];
        do
            *peer = (*peer + 1) % world->ranks;
        while (world->host_of_rank[*peer] != (host + 1) % world->hosts);
        peers[rank] = *peer;
    }
    free(latest_peer);
    return peers;
}

/* Differs by sender and position, so that misplaced or stale data shows. */
static unsigned char byte_at(int position, int sender)
{
    return (unsigned char)((((uint32_t)position + 1) * 2654435761u >> 24) + (uint32_t)sender);
}

static bool exchange_intact(const struct world *world, const int *peers, int bytes)
{
    unsigned char *sent = allocate(bytes, 1), *received = allocate(bytes, 1), differences = 0;
    for (int i = 0; i < bytes; i++)
        sent[i] = byte_at(i, world->rank);
    MPI_Request sending;
    MPI_Isend(sent, bytes, MPI_BYTE, peers[world->rank], 0, MPI_COMM_WORLD, &sending);
    for (int sender = 0; sender < world->ranks; sender++) {
        if (peers[sender] != world->rank)
            continue;
        MPI_Recv(received, bytes, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < bytes; i++)
            differences |= received[i] ^ byte_at(i, sender);
    }
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
    free(sent);
    free(received);
    return !differences;
}

void make_known_transfer(const struct launch *launch, const struct world *world,
                         struct transfer *transfer)
{
    /* If one rank has a counter, all take part. This also waits for earlier traffic to end. */
    int bytes = launch->counter ? launch->transfer_bytes : 0;
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (!bytes || world->ranks == 1)
        return;

    int *peers = choose_peers(world);
    transfer->bytes = bytes;
    transfer->peer = peers[world->rank];
    if (launch->counter)
        snprintf(transfer->counter, PATH_SIZE, "%s", launch->counter);

    /* Counters cover a whole adapter, so nobody sends while anybody reads. */
    transfer->before = read_counter(launch->counter);
    MPI_Barrier(MPI_COMM_WORLD);
    transfer->corrupt = !exchange_intact(world, peers, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    transfer->after = read_counter(launch->counter);
    MPI_Barrier(MPI_COMM_WORLD);
    free(peers);
}
