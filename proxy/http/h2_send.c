/* Frames going out. They are only submitted here; the link sends them at the end of the turn. */
#include "proxy/http/h2_private.h"

#include <stdio.h>
#include <stdlib.h>

enum { BACKLOG_LIMIT = 64 * 1024, FRAME_HEAD_SIZE = 9, EXTRA_FIELDS_MAX = 5 };

struct field_list {
    nghttp2_nv *items;
    size_t count;
};

static struct field_list list_for(const struct http_fields *fields)
{
    return (struct field_list){
        xreallocarray(NULL, fields->count + EXTRA_FIELDS_MAX, sizeof(nghttp2_nv)), 0};
}

/* nghttp2 copies both, and puts the name in lower case. */
static void list_add(struct field_list *list, struct slice name, struct slice value, bool sensitive)
{
    list->items[list->count++] =
        (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length,
                     sensitive ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE};
}

static void list_add_fields(struct field_list *list, const struct http_fields *fields,
                            struct slice omitted)
{
    for (size_t i = 0; i < fields->count; i++)
        if (!slice_equals_nocase(fields->items[i].name, omitted))
            list_add(list, fields->items[i].name, fields->items[i].value,
                     fields->items[i].sensitive);
}

static size_t measure_fields(const nghttp2_nv *items, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += sizeof(*items) + items[i].namelen + items[i].valuelen;
    return size;
}

/* nghttp2 keeps its copy until the frame's turn comes, even if the stream is gone by then. */
static void count_fields(struct h2_link *link, const struct field_list *list)
{
    size_t size = measure_fields(list->items, list->count);

    link->unsent_fields += size;
    share_add(link->stream->share, RESOURCE_MEMORY, size);
}

static void discount_fields(struct h2_link *link, const nghttp2_frame *frame)
{
    if (frame->hd.type != NGHTTP2_HEADERS)
        return;

    size_t size = measure_fields(frame->headers.nva, frame->headers.nvlen);

    link->unsent_fields -= size;
    share_return(link->stream->share, RESOURCE_MEMORY, size);
}

static void reset_now(struct h2_leg *leg, uint32_t code)
{
    leg->resets = true;
    leg->ending = false;
    nghttp2_submit_rst_stream(leg->link->session, NGHTTP2_FLAG_NONE, leg->id, code);
    h2_link_wake(leg->link);
}

static ssize_t measure_data(nghttp2_session *session, int32_t id, uint8_t *unused, size_t most,
                            uint32_t *flags, nghttp2_data_source *source, void *owner)
{
    struct h2_leg *leg = source->ptr;
    size_t length = buffer_length(&leg->out);

    (void)unused;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (length > most)
        return (ssize_t)most;
    if (!leg->ending || leg->holds_end)
        return length ? (ssize_t)length : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (leg->trailers.count) {
        struct field_list list = list_for(&leg->trailers);

        list_add_fields(&list, &leg->trailers, SLICE(""));
        if (nghttp2_submit_trailer(session, id, list.items, list.count) == 0) {
            count_fields(owner, &list);
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        }
        free(list.items);
    }
    return (ssize_t)length;
}

static int write_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *frame_head,
                      size_t length, nghttp2_data_source *source, void *owner)
{
    struct h2_link *link = owner;
    struct h2_leg *leg = source->ptr;
    struct slice parts[] = {{(const char *)frame_head, FRAME_HEAD_SIZE},
                            slice_take(buffer_slice(&leg->out), length)};
    bool welcome = stream_write_parts(link->stream, parts, COUNT_OF(parts));

    (void)session;
    (void)frame;
    link->sent_ms = loop_now_ms(link->worker->loop);
    io_dequeue(link->stream->share, &leg->out, length);
    if (leg->congested && buffer_length(&leg->out) == 0) {
        leg->congested = false;
        if (leg->leg.flow)
            flow_drained(leg->leg.flow, !link->role->incoming);
    }
    return welcome ? 0 : NGHTTP2_ERR_PAUSE;
}

static int submit(struct h2_leg *leg, const struct http_head *head, const struct field_list *list)
{
    nghttp2_session *session = leg->link->session;
    nghttp2_data_provider provider = {.source.ptr = leg, .read_callback = measure_data};
    const nghttp2_data_provider *body =
        head->framing == FRAMING_NONE && !leg->holds_end ? NULL : &provider;

    if (head->status && head->status < 200)
        return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, leg->id, NULL, list->items,
                                      list->count, NULL);
    leg->submitted_head = true;
    if (head->status)
        return nghttp2_submit_response(session, leg->id, list->items, list->count, body);
    leg->id = nghttp2_submit_request(session, NULL, list->items, list->count, body, leg);
    return leg->id;
}

void h2_leg_resume(struct h2_leg *leg)
{
    nghttp2_session_resume_data(leg->link->session, leg->id);
    h2_link_wake(leg->link);
}

/* A length where RFC 9110, section 8.6, forbids one is harmless in HTTP/1, and fatal here. */
static struct slice omitted_field(const struct h2_leg *leg, const struct http_head *head)
{
    if (!head->status)
        return SLICE("host");
    return head->status < 200 || head->status == 204 || leg->holds_end ? SLICE("content-length")
                                                                       : SLICE("");
}

void h2_leg_submit_head(struct h2_leg *leg, const struct http_head *head)
{
    char status[12];

    if (leg->closed)
        return;

    struct field_list list = list_for(&head->fields);

    if (head->status) {
        snprintf(status, sizeof(status), "%u", head->status);
        list_add(&list, SLICE(":status"), slice_of(status), false);
    } else {
        list_add(&list, SLICE(":method"), head->method, false);
        list_add(&list, SLICE(":scheme"), head->scheme, false);
        list_add(&list, SLICE(":authority"), head->authority, head->sensitive_url);
        list_add(&list, SLICE(":path"), head->target, head->sensitive_url);
        if (head->accepts_trailers)
            list_add(&list, SLICE("te"), SLICE("trailers"), false);
    }
    list_add_fields(&list, &head->fields, omitted_field(leg, head));

    int result = submit(leg, head, &list);

    if (result >= 0)
        count_fields(leg->link, &list);
    else if (!leg->link->offence)
        leg->link->offence = nghttp2_strerror(result);
    free(list.items);
    h2_link_wake(leg->link);
}

void h2_leg_send_head(struct leg *base, const struct http_head *head)
{
    struct h2_leg *leg = h2_leg_of(base);

    if (!h2_is_server(leg->link) || !h2_early_answer_takes_head(leg, head))
        h2_leg_submit_head(leg, head);
}

/* Any backlog counts once the peer holds it up, or many streams could each keep a small one. */
static bool is_behind(const struct h2_leg *leg)
{
    nghttp2_session *session = leg->link->session;
    int32_t window = nghttp2_session_get_stream_remote_window_size(session, leg->id);
    size_t backlog = buffer_length(&leg->out);

    /* The window is negative while the stream has not been opened. */
    return backlog >= BACKLOG_LIMIT || stream_is_congested(leg->link->stream) ||
           backlog > (size_t)nghttp2_session_get_remote_window_size(session) ||
           (window >= 0 && backlog > (size_t)window);
}

bool h2_leg_send_data(struct leg *base, struct slice bytes)
{
    struct h2_leg *leg = h2_leg_of(base);

    if (leg->closed)
        return true;
    io_queue(leg->link->stream->share, &leg->out, bytes);
    h2_leg_resume(leg);
    leg->congested |= is_behind(leg);
    if (leg->congested)
        h2_early_answer_release_head(leg);
    return !leg->congested;
}

void h2_leg_send_end(struct leg *base, const struct http_fields *trailers, bool clean)
{
    struct h2_leg *leg = h2_leg_of(base);

    h2_early_answer_release_head(leg);
    if (leg->closed || !clean)
        return;
    http_fields_copy(&leg->trailers, trailers);
    share_add(leg->link->stream->share, RESOURCE_MEMORY, http_fields_size(trailers));
    leg->ending = true;
    h2_leg_resume(leg);
}

/* RFC 9113, section 8.1, lets us reset a request that is still coming when its response has left,
 * but curl then drops the response, so we drain a good deal of it first. */
void h2_leg_reset_when_due(struct h2_leg *leg)
{
    bool server = h2_is_server(leg->link);

    if (leg->leg.flow || leg->resets || buffer_length(&leg->out) || (server && !leg->sent_head))
        return;
    if (leg->sent_all && !leg->received_all && (!server || leg->drained > H2_DRAIN_MAX))
        reset_now(leg, server ? NGHTTP2_NO_ERROR : NGHTTP2_CANCEL);
    else if (!leg->sent_all && !leg->ending)
        reset_now(leg, leg->reset_code);
}

void h2_leg_release(struct leg *base, enum ending ending)
{
    struct h2_leg *leg = h2_leg_of(base);
    bool server = h2_is_server(leg->link);

    h2_early_answer_release_head(leg);
    h2_leg_credit(base);
    if (leg->closed || leg->id <= 0)
        h2_leg_free(leg);
    else if (ending == ENDING_DROP || !leg->submitted_head || (!server && ending == ENDING_ABORT))
        reset_now(leg, leg->reset_code);
    else
        h2_leg_reset_when_due(leg);
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *owner)
{
    struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);

    discount_fields(link, frame);
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code && !link->offence)
        link->offence = nghttp2_http2_strerror(frame->goaway.error_code);
    if (leg && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA)) {
        leg->sent_head = true;
        leg->sent_all |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
        h2_leg_reset_when_due(leg);
    }
    return 0;
}

/* A response that nghttp2 will not send must not leave the client waiting. */
static int on_frame_not_sent(nghttp2_session *session, const nghttp2_frame *frame, int error,
                             void *owner)
{
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);

    discount_fields(owner, frame);
    if (leg && frame->hd.type == NGHTTP2_HEADERS && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
        reset_now(leg, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

void h2_set_send_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
}
