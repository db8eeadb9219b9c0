/* The checks of `egressctl doctor`, and the findings that they report. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

struct checkup {
    const struct state *state; /* NULL if it cannot be opened */
    json_t *status;            /* the daemon's, or NULL */
    json_t *settings;          /* egressd.json, or NULL */
    const char *check;         /* the name of the one that is running */
    json_t *findings;
    bool faulty;
};

/* A warning is about something that works less well; a fault, about something that does not. */
void checkup_pass(struct checkup *checkup, const char *format, ...) PRINTF_LIKE(2, 3);
void checkup_warn(struct checkup *checkup, const char *cure, const char *format, ...)
    PRINTF_LIKE(3, 4);
void checkup_fault(struct checkup *checkup, const char *cure, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* These need `state`. */
void doctor_check_state(struct checkup *checkup);
void doctor_check_policies(struct checkup *checkup);
void doctor_check_ca(struct checkup *checkup);
/* It fills in `status` and `settings`. */
void doctor_check_daemon(struct checkup *checkup);

void doctor_check_data(struct checkup *checkup);
void doctor_check_roots(struct checkup *checkup);
void doctor_check_resolver(struct checkup *checkup);
void doctor_check_namespaces(struct checkup *checkup);
void doctor_check_firewall(struct checkup *checkup);
