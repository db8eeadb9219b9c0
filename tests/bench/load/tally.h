/* What a run achieved, and its report. A tally owns its latencies. */
#pragma once

struct tally {
    long ok, errors, bytes;
    double began, first_ok;
    double *latencies; /* with room for every request that may start */
    char first_error[160];
};

/* In seconds, on the clock of Python's time.monotonic(). */
double tally_now(void);
double tally_elapsed(const struct tally *tally);

void tally_success(struct tally *tally, double began);
void tally_error(struct tally *tally, const char *why);

/* Prints one line of JSON. */
void tally_report(struct tally *tally);
