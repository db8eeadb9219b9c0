/* Delivers what one alert raises: to the log, syslog and a webhook. What comes close together goes
 * as one message, and messages are ever further apart for as long as more keeps coming. */
#pragma once

#include "common/store/alert_file.h"
#include "log/record.h"
#include "proxy/supervisor/alerts/webhook.h"

enum { OUTBOX_LISTED_MAX = 10 }; /* in one message; the rest are counted */

typedef void alert_writer(void *context, const struct record *record);

/* What all outboxes share. */
struct outbox_shared {
    struct loop *loop;
    const struct settings *settings;
    alert_writer *write;
    void *context;
};

/* Both arguments must outlive it. */
struct outbox *outbox_new(const struct outbox_shared *post, const struct alert *alert);
void outbox_free(struct outbox *outbox);

/* `host` may be empty. */
void outbox_add(struct outbox *outbox, struct slice sandbox, struct slice host, const char *format,
                ...) PRINTF_LIKE(4, 5);

/* Delivers what is waiting now. */
void outbox_flush(struct outbox *outbox);
/* True while the webhook is being called. */
bool outbox_is_busy(const struct outbox *outbox);
