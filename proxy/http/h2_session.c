/* The session and its socket. */
#include "proxy/http/h2_private.h"

#include <stdlib.h>

enum {
    CONNECTION_WINDOW = 16 * 1024 * 1024,
    QUEUED_FRAMES_MAX = 8192,
    CONTINUATIONS_MAX = 64,
    LIBRARY_RESET_LIMIT = 100000, /* ours is the lower; see h2_receive.c */
    /* Each frame in flight on a stream that we reset is a "glitch" to nghttp2 1.67 and later. */
    CLIENT_GLITCH_LIMIT = 10000,
    ORIGIN_GLITCH_LIMIT = 1000000,
};

/* Returns false if the session has failed. */
static bool send_frames(struct h2_link *link)
{
    const uint8_t *bytes;
    ssize_t length = 0;

    while (!stream_is_congested(link->stream) &&
           (length = nghttp2_session_mem_send(link->session, &bytes)) > 0)
        stream_write(link->stream, (struct slice){(const char *)bytes, (size_t)length});
    if (length < 0 && !link->offence)
        link->offence = nghttp2_strerror((int)length);
    return length >= 0;
}

static bool serves_a_flow(const struct h2_link *link)
{
    const struct h2_leg *leg;

    TAILQ_FOREACH (leg, &link->legs, siblings)
        if (leg->leg.flow)
            return true;
    return false;
}

static void on_task(struct task *task)
{
    struct h2_link *link = CONTAINER_OF(task, struct h2_link, task);

    if (!send_frames(link) || link->offence)
        link->role->ended(link, link->offence, true);
    else if (!nghttp2_session_want_read(link->session) &&
             !nghttp2_session_want_write(link->session))
        link->role->ended(link, "the connection was closed", false);
    else if (link->role->emptied && !serves_a_flow(link))
        link->role->emptied(link);
}

void h2_link_wake(struct h2_link *link)
{
    loop_defer(link->worker->loop, &link->task);
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct h2_link *link = stream->owner;
    size_t valid = h2_is_server(link) ? h2_frames_check(&link->frames, bytes) : bytes.length;
    ssize_t result =
        link->offence ? 0
                      : nghttp2_session_mem_recv(link->session, (const uint8_t *)bytes.data, valid);

    if (result >= 0 && nghttp2_session_get_outbound_queue_size(link->session) > QUEUED_FRAMES_MAX)
        result = NGHTTP2_ERR_FLOODED;
    if (result < 0 && !link->offence) {
        link->offence = nghttp2_strerror((int)result);
        nghttp2_session_terminate_session(link->session, result == NGHTTP2_ERR_BAD_CLIENT_MAGIC
                                                             ? NGHTTP2_PROTOCOL_ERROR
                                                             : NGHTTP2_ENHANCE_YOUR_CALM);
    } else if (valid < bytes.length && !link->offence) {
        link->offence = "a frame came on a stream that the client had closed";
        nghttp2_session_terminate_session(link->session, NGHTTP2_STREAM_CLOSED);
    }
    h2_link_wake(link);
    return bytes.length;
}

static void on_ended(struct stream *stream)
{
    struct h2_link *link = stream->owner;

    link->role->ended(link, link->offence ? link->offence : stream->error, link->offence != NULL);
}

/* An origin's last frames may still be unread, and reading ends soon. */
static void on_unwritable(struct stream *stream)
{
    if (h2_is_server(stream->owner))
        on_ended(stream);
}

static void on_drained(struct stream *stream)
{
    h2_link_wake(stream->owner);
}

const struct stream_handler h2_handler = {
    .data = on_data, .ended = on_ended, .drained = on_drained, .unwritable = on_unwritable};

static nghttp2_option *make_options(const struct h2_link *link)
{
    nghttp2_option *options = NULL;

    nghttp2_option_new(&options);
    must(options);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options,
                                                    4 * link->worker->settings->limits.head_bytes);
    /* Further requests queue until the origin has said how many it takes. */
    nghttp2_option_set_peer_max_concurrent_streams(options, 1);
    /* Deployed peers do send such space, and we trim it. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
#ifdef HAVE_NGHTTP2_OPTION_SET_STREAM_RESET_RATE_LIMIT
    nghttp2_option_set_stream_reset_rate_limit(options, LIBRARY_RESET_LIMIT, LIBRARY_RESET_LIMIT);
#endif
#ifdef HAVE_NGHTTP2_OPTION_SET_MAX_CONTINUATIONS
    nghttp2_option_set_max_continuations(options, CONTINUATIONS_MAX);
#endif
#ifdef HAVE_NGHTTP2_OPTION_SET_GLITCH_RATE_LIMIT
    uint64_t glitches = h2_is_server(link) ? CLIENT_GLITCH_LIMIT : ORIGIN_GLITCH_LIMIT;

    nghttp2_option_set_glitch_rate_limit(options, glitches, glitches);
#endif
    return options;
}

void h2_link_init(struct h2_link *link, const struct h2_role *role, struct worker *worker,
                  struct stream *stream)
{
    const struct size_limits *limits = &worker->settings->limits;
    nghttp2_session_callbacks *callbacks = NULL;

    *link = (struct h2_link){.role = role, .worker = worker, .stream = stream, .task.run = on_task};
    link->head_began_ms = loop_now_ms(worker->loop);
    TAILQ_INIT(&link->legs);
    nghttp2_session_callbacks_new(&callbacks);
    h2_set_receive_callbacks(must(callbacks));
    h2_set_send_callbacks(callbacks);

    nghttp2_option *options = make_options(link);
    nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_FIRST_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)limits->head_bytes * 2},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };

    if (h2_is_server(link)) {
        settings[2] = (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
                                               (uint32_t)limits->h2_streams};
        nghttp2_session_server_new2(&link->session, callbacks, link, options);
    } else {
        nghttp2_session_client_new2(&link->session, callbacks, link, options);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_submit_settings(must(link->session), NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(link->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    h2_link_wake(link);
}

void h2_link_go_away(struct h2_link *link)
{
    nghttp2_submit_goaway(link->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(link->session), NGHTTP2_NO_ERROR,
                          NULL, 0);
    h2_link_wake(link);
}

void h2_link_free(struct h2_link *link)
{
    send_frames(link);
    nghttp2_session_del(link->session);
    share_return(link->stream->share, RESOURCE_MEMORY, link->unsent_fields);
    for (struct h2_leg *leg = TAILQ_FIRST(&link->legs), *next; leg; leg = next) {
        next = TAILQ_NEXT(leg, siblings);
        h2_leg_free(leg);
    }
    loop_cancel(link->worker->loop, &link->task);
}

struct h2_leg *h2_leg_new(struct h2_link *link)
{
    struct h2_leg *leg = xcalloc(1, sizeof(*leg));

    leg->leg.ops = link->role->ops;
    leg->link = link;
    leg->window = H2_FIRST_WINDOW;
    leg->reset_code = h2_is_server(link) ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL;
    TAILQ_INSERT_TAIL(&link->legs, leg, siblings);
    link->leg_count++;
    return leg;
}

struct h2_leg *h2_leg_find(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

void h2_leg_free(struct h2_leg *leg)
{
    struct h2_link *link = leg->link;

    TAILQ_REMOVE(&link->legs, leg, siblings);
    if (--link->leg_count == 0)
        h2_link_wake(link);
    h2_early_answer_free(leg);
    io_discard(link->stream->share, &leg->out);
    share_return(link->stream->share, RESOURCE_MEMORY, http_fields_size(&leg->trailers));
    http_head_free(&leg->head);
    http_fields_free(&leg->trailers);
    free(leg);
}
