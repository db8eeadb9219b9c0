/* What h2_session.c, h2_receive.c and h2_send.c share. */
#pragma once

#include "proxy/http/h2.h"

enum {
    H2_FIRST_WINDOW = 256 * 1024,
    H2_LARGEST_WINDOW = 4 * 1024 * 1024,
    H2_DRAIN_MAX = 64 * 1024 * 1024,
};

void h2_set_receive_callbacks(nghttp2_session_callbacks *callbacks);
void h2_set_send_callbacks(nghttp2_session_callbacks *callbacks);

/* NULL for a stream that has none. */
struct h2_leg *h2_leg_find(nghttp2_session *session, int32_t id);
void h2_leg_free(struct h2_leg *leg);
/* For a leg that has left its flow: resets a message that will not be completed, once all that was
 * forwarded has been sent. */
void h2_leg_reset_when_due(struct h2_leg *leg);

static inline bool h2_is_server(const struct h2_link *link)
{
    return link->role->incoming == UPLOAD;
}
