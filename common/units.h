/* Sizes, durations and times as people type and read them. */
#pragma once

#include "common/diag.h"
#include "common/slice.h"

enum { SIZE_TEXT_SIZE = 24, DURATION_TEXT_SIZE = 32, TIME_TEXT_SIZE = 25 };

/* 4096, 10MB, 10M or 10k (powers of 1000), 1.5GiB (powers of 1024), in any letter case. */
bool size_parse(struct slice text, uint64_t *bytes, struct diag *diag);
/* Rounded for reading: "512 B", "1.5 MB". */
const char *size_format(uint64_t bytes, char text[SIZE_TEXT_SIZE]);

/* Money is counted in billionths of a dollar. */
#define NANO_DOLLARS UINT64_C(1000000000)
enum { DOLLARS_TEXT_SIZE = 32 };

/* 5, 0.25 or $5. */
bool dollars_parse(struct slice text, uint64_t *nano, struct diag *diag);
/* Exact, and without a sign: "0.25". */
const char *dollars_format(uint64_t nano, char text[DOLLARS_TEXT_SIZE]);
/* Rounded for reading: "$1.25", "$0.0031". */
const char *dollars_show(uint64_t nano, char text[DOLLARS_TEXT_SIZE]);
/* The nearest; 0 for a number that is negative, and at most a billion dollars. */
uint64_t dollars_from_real(double dollars);

/* 500ms, 90s, 10m, 1.5h, 1h30m, 7d, 2 weeks. A bare number other than 0 is refused as ambiguous. */
bool duration_parse(struct slice text, int64_t *ms, struct diag *diag);
/* At most two units, in a form that duration_parse() reads: "1h30m", "45s". */
const char *duration_format(int64_t ms, char text[DURATION_TEXT_SIZE]);

/* RFC 3339. Without a zone it is UTC; the seconds, or the whole time of day, may be left out. */
bool time_parse(struct slice text, int64_t *wall_ms, struct diag *diag);
/* RFC 3339 in UTC, with milliseconds. */
const char *time_format(int64_t wall_ms, char text[TIME_TEXT_SIZE]);
