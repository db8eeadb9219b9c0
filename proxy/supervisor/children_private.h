/* What children.c and children_signer.c share. */
#pragma once

#include "proxy/supervisor/supervisor.h"

static inline size_t worker_count(const struct children *children)
{
    return children->supervisor->config->settings.workers;
}

void child_restart_later(struct child *child);
void child_note_confinement(struct child *child, const json_t *report);

/* Starts a signer, unless one is starting, and holds the completion until it serves or has failed.
 */
void children_await_signer(struct children *children, struct completion *completion);
void children_on_signer_due(struct timer *timer);
void children_abandon_candidate(struct children *children);
