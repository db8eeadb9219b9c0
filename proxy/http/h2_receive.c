/* Frames coming in. nghttp2 has already held them to RFC 9113, lengths included. */
#include "proxy/http/h2_private.h"

/* A client may have this many streams reset at once, and one more every 10 ms. */
enum { RESET_BURST = 1000, RESET_COST_MS = 10 };

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *owner)
{
    struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);

    if (!leg && h2_is_server(link) && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        leg = h2_leg_new(link);
        leg->id = frame->hd.stream_id;
        link->head_began_ms = loop_now_ms(link->worker->loop);
        nghttp2_session_set_stream_user_data(session, leg->id, leg);
    }
    if (leg) {
        http_head_free(&leg->head);
        leg->head.version = HTTP_2;
        leg->head_size = 0;
    }
    return 0;
}

static void set_pseudo_field(struct http_head *head, struct slice name, struct slice value)
{
    uint64_t status;

    if (slice_equals(name, SLICE(":method")))
        head->method = value;
    else if (slice_equals(name, SLICE(":scheme")))
        head->scheme = value;
    else if (slice_equals(name, SLICE(":authority")))
        head->authority = value;
    else if (slice_equals(name, SLICE(":path")))
        head->target = value;
    else if (slice_equals(name, SLICE(":status")) && slice_to_number(value, &status))
        head->status = (unsigned)status;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame,
                     const uint8_t *name_bytes, size_t name_length, const uint8_t *value_bytes,
                     size_t value_length, uint8_t flags, void *owner)
{
    const struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);
    struct slice name = {(const char *)name_bytes, name_length};
    struct slice value = {(const char *)value_bytes, value_length};

    if (!leg)
        return 0;

    struct http_fields *fields = &leg->head.fields;
    bool sensitive = flags & NGHTTP2_NV_FLAG_NO_INDEX;

    leg->head_size += name.length + value.length + strlen(": \r\n");
    leg->oversized |= leg->head_size > link->worker->settings->limits.head_bytes ||
                      fields->count == HTTP_FIELDS_MAX;
    if (leg->oversized)
        return 0;
    if (!http_is_field_value(value))
        leg->problem = "a field holds a control character";
    value = http_fields_keep(fields, slice_trim(value));
    if (slice_starts_with(name, SLICE(":"))) {
        set_pseudo_field(&leg->head, name, value);
        leg->head.sensitive_url |= sensitive;
    } else {
        http_fields_add(fields, http_fields_keep(fields, name), value);
        fields->items[fields->count - 1].sensitive = sensitive;
    }
    return 0;
}

/* Left to itself, nghttp2 1.68 drops such a field and passes the message (RFC 9113, 8.2.1).
 * That is what curl does with a response, so only a client is held to the rule. */
static int on_invalid_header(nghttp2_session *session, const nghttp2_frame *frame,
                             const uint8_t *name, size_t name_length, const uint8_t *value,
                             size_t value_length, uint8_t flags, void *owner)
{
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);

    (void)name, (void)name_length, (void)value, (void)value_length, (void)flags;
    if (!h2_is_server(owner))
        return 0;
    if (leg)
        leg->problem = "a field holds a forbidden character";
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static void receive_head(struct h2_leg *leg, bool ends_stream)
{
    struct http_head *head = &leg->head;

    head->framing = FRAMING_MARKED;

    const char *problem = http_head_take_hop_fields(head);

    if (!leg->problem)
        leg->problem = problem;
    if (ends_stream || (head->status && !http_response_has_body(head->status, false)))
        head->framing = FRAMING_NONE;
    else if (head->status && head->framing == FRAMING_NONE)
        head->framing = FRAMING_LENGTH; /* of no bytes, but trailers may follow */
    leg->expected = head->framing == FRAMING_LENGTH ? head->length : 0;
    leg->has_head = !head->status || head->status >= 200;
    leg->link->role->head(leg);
}

static void receive_end(struct h2_leg *leg, struct http_fields *trailers)
{
    if (trailers && (leg->oversized || leg->problem)) {
        leg->problem = leg->problem ? leg->problem : "the trailers are too large";
        leg->link->role->reset(leg, NGHTTP2_PROTOCOL_ERROR);
        nghttp2_submit_rst_stream(leg->link->session, 0, leg->id, NGHTTP2_PROTOCOL_ERROR);
        return;
    }
    leg->received_all = true;
    h2_early_answer_note_upload(leg);
    if (trailers)
        http_trailers_drop_hop_fields(trailers);
    if (leg->leg.flow)
        flow_end(leg->leg.flow, leg->link->role->incoming, trailers, true);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *owner)
{
    struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    link->doubted = false;
    link->heard_settings |= frame->hd.type == NGHTTP2_SETTINGS;
    if (frame->hd.type == NGHTTP2_GOAWAY)
        link->goaway_code = frame->goaway.error_code;
    if (!leg || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;

    bool trailers = frame->hd.type == NGHTTP2_HEADERS && leg->has_head;

    if (frame->hd.type == NGHTTP2_HEADERS && !trailers)
        receive_head(leg, ends_stream);
    if (ends_stream)
        receive_end(leg, trailers ? &leg->head.fields : NULL);
    return 0;
}

/* A stream that keeps up earns a larger window, so that distance does not limit it; one that stalls
 * early holds little. */
static void widen_window(struct h2_leg *leg, size_t length)
{
    leg->passed += length;
    if (leg->window < H2_LARGEST_WINDOW && leg->passed >= 4 * (size_t)leg->window) {
        leg->passed = 0;
        leg->window *= 2;
        nghttp2_session_set_local_window_size(leg->link->session, NGHTTP2_FLAG_NONE, leg->id,
                                              leg->window);
    }
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t length, void *owner)
{
    const struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, id);

    (void)flags;
    nghttp2_session_consume_connection(session, length);
    if (!leg)
        return 0;
    leg->owed += length;
    leg->expected -= length < leg->expected ? length : leg->expected;
    h2_early_answer_note_upload(leg);
    if (!leg->leg.flow) {
        leg->drained += length;
        h2_leg_credit(&leg->leg);
        h2_leg_reset_when_due(leg);
    } else if (flow_data(leg->leg.flow, link->role->incoming,
                         (struct slice){(const char *)bytes, length})) {
        h2_leg_credit(&leg->leg);
        widen_window(leg, length);
    }
    return 0;
}

void h2_leg_credit(struct leg *base)
{
    struct h2_leg *leg = h2_leg_of(base);

    if (!leg->closed && leg->owed)
        nghttp2_session_consume_stream(leg->link->session, leg->id, leg->owed);
    leg->owed = 0;
    h2_link_wake(leg->link);
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error,
                            void *owner)
{
    struct h2_leg *leg = h2_leg_find(session, frame->hd.stream_id);

    (void)owner;
    if (leg && !leg->problem)
        leg->problem = nghttp2_strerror(error);
    return 0;
}

/* Opening and cancelling streams costs a client nothing, and us a request each (CVE-2023-44487). */
static void count_reset(struct h2_link *link)
{
    int64_t now_ms = loop_now_ms(link->worker->loop);

    link->reset_debt_ms =
        (link->reset_debt_ms > now_ms ? link->reset_debt_ms : now_ms) + RESET_COST_MS;
    if (link->reset_debt_ms - now_ms > (int64_t)RESET_BURST * RESET_COST_MS && !link->offence) {
        link->offence = "too many streams were reset";
        nghttp2_session_terminate_session(link->session, NGHTTP2_ENHANCE_YOUR_CALM);
    }
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *owner)
{
    struct h2_link *link = owner;
    struct h2_leg *leg = h2_leg_find(session, id);

    if (!leg)
        return 0;
    leg->closed = true;
    io_discard(link->stream->share, &leg->out);
    if (!leg->received_all || !leg->sent_all) {
        if (h2_is_server(link) && !leg->resets && !leg->sent_all)
            count_reset(link);
        link->role->reset(leg, code);
    }
    if (!leg->leg.flow)
        h2_leg_free(leg);
    return 0;
}

void h2_set_receive_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}
