#include "tests/bench/load/tally.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

double tally_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double tally_elapsed(const struct tally *tally)
{
    return tally_now() - tally->began;
}

void tally_success(struct tally *tally, double began)
{
    double now = tally_now();

    if (!tally->ok)
        tally->first_ok = now;
    tally->latencies[tally->ok++] = now - began;
}

void tally_error(struct tally *tally, const char *why)
{
    if (!tally->errors++)
        snprintf(tally->first_error, sizeof tally->first_error, "%s", why);
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

void tally_report(struct tally *tally)
{
    double seconds = tally_elapsed(tally);

    qsort(tally->latencies, (size_t)tally->ok, sizeof *tally->latencies, ascending);
    printf("{\"ok\":%ld,\"errors\":%ld,\"first_error\":\"%s\",\"bytes\":%ld,\"seconds\":%.6f,"
           "\"first_ok_at\":%.6f,\"p50_us\":%.1f,\"p99_us\":%.1f}\n",
           tally->ok, tally->errors, tally->first_error, tally->bytes, seconds, tally->first_ok,
           tally->latencies[tally->ok / 2] * 1e6, tally->latencies[tally->ok * 99 / 100] * 1e6);
    fflush(stdout);
}
