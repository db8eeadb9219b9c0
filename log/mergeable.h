/* Which records may be replaced by a count when a sandbox floods the log. */
#pragma once

#include "log/record.h"

enum { TRAFFIC_EVENTS = EVENT_PACKET + 1 };

/* A refusal, a lookup, or a request or a connection that moved nothing. No cap bounds these. Never
 * a record that accounts for bytes, or one that traffic waits for. */
static inline bool record_is_mergeable(const struct record *record)
{
    bool moved = record->bytes_up || record->bytes_down;

    switch (record->event) {
    case EVENT_REQUEST:
        return !moved && !record->usage.model.length;
    case EVENT_CLOSE:
        if (record_owns_bytes(record))
            return !moved && record->verdict == OUTCOME_BLOCK;
        return !moved || record->verdict == OUTCOME_BLOCK || record->host.length == 0;
    case EVENT_CONNECT:
    case EVENT_PACKET:
        return record->verdict == OUTCOME_BLOCK || record->verdict == OUTCOME_NONE;
    default:
        return record->event == EVENT_DNS;
    }
}
