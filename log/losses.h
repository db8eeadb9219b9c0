/* What the log's own records say that it has lost. `log verify` adds them up as it reads, and the
 * writer keeps the same sum in the state directory, for `status`. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"
#include "log/record.h"

struct log_losses {
    uint64_t records;  /* that could not be written */
    uint64_t cuts;     /* times that the log's end was found missing or torn */
    uint64_t last_seq; /* of the last record that tells of a loss; 0 if there is none */
};

/* Returns whether the record, whose number is `seq`, tells of a loss. */
bool log_losses_add(struct log_losses *losses, const struct record *record, uint64_t seq);

/* The file only repeats the log, so one that is missing or damaged means none. */
void log_losses_load(const struct state *state, struct log_losses *losses);
void log_losses_save(const struct state *state, const struct log_losses *losses);

json_t *log_losses_to_json(const struct log_losses *losses);
struct log_losses log_losses_from_json(const json_t *json);

/* A sentence for people, which the caller frees. */
char *log_losses_describe(const struct log_losses *losses);
