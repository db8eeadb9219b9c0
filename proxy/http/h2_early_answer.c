/* A response that comes while its request is still being sent. curl 7.88 copes with that in
 * HTTP/1.1, but it speaks HTTP/2 to us whatever the origin speaks, and then:
 * - it hangs if a success is complete before its upload. So that has no length, and its end waits.
 * - at the head of a failure it ends its upload short, for which nghttp2 resets the stream, and the
 *   body is lost. So that head waits for its body.
 * Neither waits for longer than 3 seconds in which nothing comes. */
#include "proxy/http/h2_private.h"

#include <stdlib.h>

enum { STALL_MS = 3000 };

struct early_answer {
    struct h2_leg *leg;
    struct http_head head; /* if that is what waits */
    struct timer stall;
};

void h2_early_answer_free(struct h2_leg *leg)
{
    if (!leg->early)
        return;
    timer_stop(&leg->early->stall);
    share_return(leg->link->stream->share, RESOURCE_MEMORY,
                 http_fields_size(&leg->early->head.fields));
    http_head_free(&leg->early->head);
    free(leg->early);
    leg->early = NULL;
    leg->holds_end = false;
}

static void release(struct h2_leg *leg)
{
    if (!leg->holds_end)
        h2_leg_submit_head(leg, &leg->early->head);
    h2_early_answer_free(leg);
    h2_leg_resume(leg);
}

static void on_stall(struct timer *timer)
{
    release(CONTAINER_OF(timer, struct early_answer, stall)->leg);
}

/* gRPC takes a status only from the frame that ends the stream. */
static bool must_end_at_once(const struct http_head *head)
{
    return head->framing == FRAMING_NONE &&
           (head->status >= 300 || http_fields_find(&head->fields, SLICE("grpc-status")));
}

bool h2_early_answer_takes_head(struct h2_leg *leg, const struct http_head *head)
{
    if (!leg->expected || head->status < 200 || must_end_at_once(head))
        return false;
    leg->early = xcalloc(1, sizeof(*leg->early));
    leg->early->leg = leg;
    timer_init(&leg->early->stall, leg->link->worker->loop, on_stall);
    timer_set(&leg->early->stall, STALL_MS);
    leg->holds_end = head->status < 300;
    if (!leg->holds_end)
        http_head_copy_response(&leg->early->head, head);
    share_add(leg->link->stream->share, RESOURCE_MEMORY,
              http_fields_size(&leg->early->head.fields));
    return !leg->holds_end;
}

void h2_early_answer_note_upload(struct h2_leg *leg)
{
    if (leg->early && (leg->received_all || leg->drained > H2_DRAIN_MAX))
        release(leg);
    else if (leg->holds_end)
        timer_set(&leg->early->stall, STALL_MS);
}

void h2_early_answer_release_head(struct h2_leg *leg)
{
    if (leg->early && !leg->holds_end)
        release(leg);
}
