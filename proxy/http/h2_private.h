/* What the files of HTTP/2 share. */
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
void h2_leg_submit_head(struct h2_leg *leg, const struct http_head *head);
/* There may be more to send. */
void h2_leg_resume(struct h2_leg *leg);
/* For a leg that has left its flow: resets a message that will not be completed, once all that was
 * forwarded has been sent. */
void h2_leg_reset_when_due(struct h2_leg *leg);

/* True if it keeps a copy of the head, which must then not be submitted. */
bool h2_early_answer_takes_head(struct h2_leg *leg, const struct http_head *head);
/* Some or all of the request has come. */
void h2_early_answer_note_upload(struct h2_leg *leg);
/* No more of the response will come for now. */
void h2_early_answer_release_head(struct h2_leg *leg);
void h2_early_answer_free(struct h2_leg *leg);

static inline bool h2_is_server(const struct h2_link *link)
{
    return link->role->incoming == UPLOAD;
}
