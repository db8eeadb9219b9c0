#include "proxy/supervisor/log/capture_store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "proxy/supervisor/log/capture_index.h"

enum {
    DRAIN_CHUNKS_MAX = 64, /* from one worker, which may never stop sending */
    TIDY_MS = 60 * 1000,
    REPORT_MS = 1000,
    LISTED_SIZE = CAPTURE_SHORT_HASH + 1,
    LISTED_MAX = 100, /* in one record */
    PATH_SIZE =
        sizeof(CAPTURES_FOLDER CAPTURE_PART_SUFFIX) + SANDBOX_NAME_MAX + LOG_HASH_LENGTH + 2,
};

/* One worker's socket, and the capture that it is in the middle of. */
struct capture_feed {
    struct capture_store *captures;
    struct event readable;
    LIST_ENTRY(capture_feed) link;

    bool receiving;
    int file; /* -1 once writing it has failed */
    uint64_t size;
    struct log_hash hash;
    char owner[SANDBOX_NAME_MAX + 1], path[PATH_SIZE];
};

struct capture_store {
    struct loop *loop;
    struct ancestor_cache *ancestor_cache;
    recorder_store *store;
    void *context;

    struct capture_index index;
    LIST_HEAD(, capture_feed) feeds;
    struct buffer lost; /* not in the log yet */
    struct timer tidy, report;
    bool held;
    struct {
        struct capture_chunk_head head;
        char bytes[CAPTURE_CHUNK_MAX];
    } chunk;
};

/* Empties `list`. */
static void log_list(struct capture_store *captures, const char *kind, struct buffer *list)
{
    for (struct slice rest = buffer_slice(list), part; rest.length;
         rest = slice_skip(rest, part.length)) {
        part = slice_take(rest, (size_t)LISTED_MAX * LISTED_SIZE);
        captures->store(captures->context, &(struct record){.event = EVENT_DAEMON,
                                                            .kind = slice_of(kind),
                                                            .detail = slice_trim(part),
                                                            .count = part.length / LISTED_SIZE});
    }
    buffer_free(list);
}

static void prune(struct capture_store *captures)
{
    struct buffer removed = {0};

    if (captures->held)
        return;
    capture_index_prune(&captures->index, clock_wall_ms(), &removed);
    log_list(captures, CAPTURES_PRUNED, &removed);
}

static void tidy(struct capture_store *captures)
{
    int64_t age_ms = captures->index.settings->capture_ms;

    prune(captures);
    timer_set(&captures->tidy, age_ms && age_ms < TIDY_MS ? age_ms / 2 + REPORT_MS / 10 : TIDY_MS);
}

static void on_tidy_due(struct timer *timer)
{
    tidy(CONTAINER_OF(timer, struct capture_store, tidy));
}

void capture_store_hold(struct capture_store *captures)
{
    captures->held = true;
    timer_stop(&captures->tidy);
}

void capture_store_resume(struct capture_store *captures)
{
    captures->held = false;
    capture_index_load(&captures->index);
    tidy(captures);
}

static void on_report_due(struct timer *timer)
{
    struct capture_store *captures = CONTAINER_OF(timer, struct capture_store, report);

    if (!captures->held)
        log_list(captures, CAPTURES_LOST, &captures->lost);
}

/* The proxy process may have sent any bytes. */
static bool begin_capture(struct capture_feed *feed, struct capture_chunk_head *head)
{
    head->sandbox[SANDBOX_NAME_MAX] = '\0';
    if (!sandbox_name_check(head->sandbox, NULL) ||
        !log_hash_parse((struct slice){head->hash.text, LOG_HASH_LENGTH}, &feed->hash))
        return false;

    struct slice sandbox = slice_of(head->sandbox);
    struct slice run_of = ancestors_run_of(ancestors_of(feed->captures->ancestor_cache, sandbox));

    snprintf(feed->owner, sizeof(feed->owner), "%.*s",
             SLICE_ARGS(run_of.length ? run_of : sandbox));
    snprintf(feed->path, sizeof(feed->path), CAPTURES_FOLDER "/%s/%s" CAPTURE_PART_SUFFIX,
             feed->owner, feed->hash.text);
    feed->file =
        state_open_file(feed->captures->index.state, feed->path, O_WRONLY | O_CREAT | O_EXCL, NULL);
    feed->size = 0;
    feed->receiving = true;
    return true;
}

static void abandon_file(struct capture_feed *feed)
{
    if (feed->file < 0)
        return;
    close(feed->file);
    feed->file = -1;
    state_remove(feed->captures->index.state, feed->path, NULL);
}

/* It never replaces a file, so the proxy process cannot alter a capture that it has sent. */
static bool name_file(const struct capture_feed *feed)
{
    int folder = feed->captures->index.state->fd;
    char *name = xasprintf(CAPTURES_FOLDER "/%s/%s", feed->owner, feed->hash.text);
    bool named = !state_exists(feed->captures->index.state, name) &&
                 renameat(folder, feed->path, folder, name) == 0;

    free(name);
    return named;
}

static void end_capture(struct capture_feed *feed, bool whole)
{
    struct capture_store *captures = feed->captures;

    feed->receiving = false;
    if (whole && feed->file >= 0 && name_file(feed)) {
        close(feed->file);
        capture_index_add(&captures->index, feed->owner, &feed->hash, feed->size, clock_wall_ms());
        if (captures->index.size > captures->index.settings->capture_bytes)
            prune(captures);
        return;
    }
    abandon_file(feed);
    buffer_printf(&captures->lost, "%.*s ", CAPTURE_SHORT_HASH, feed->hash.text);
    if (!captures->report.due_ms)
        timer_set(&captures->report, REPORT_MS);
}

static void feed_close(struct capture_feed *feed)
{
    if (feed->receiving)
        end_capture(feed, false);
    LIST_REMOVE(feed, link);
    event_del(&feed->readable);
    close(event_get_fd(&feed->readable));
    free(feed);
}

/* Takes one chunk. False if there was none, in which case the feed may be gone. */
static bool feed_receive(struct capture_feed *feed)
{
    struct capture_store *captures = feed->captures;
    struct capture_chunk_head *head = &captures->chunk.head;
    ssize_t size = recv(event_get_fd(&feed->readable), &captures->chunk, sizeof(captures->chunk),
                        MSG_DONTWAIT);

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size < (ssize_t)sizeof(*head) || (!feed->receiving && !begin_capture(feed, head))) {
        feed_close(feed);
        return false;
    }

    struct slice bytes = {captures->chunk.bytes, (size_t)size - sizeof(*head)};

    feed->size += bytes.length;
    if (feed->file >= 0 &&
        (feed->size > CAPTURE_FILE_MAX || feed->size > captures->index.settings->capture_bytes ||
         !file_write_fd(feed->file, bytes)))
        abandon_file(feed);
    if (head->last)
        end_capture(feed, true);
    return true;
}

/* One chunk a turn, so that the records get theirs. */
static void on_readable(evutil_socket_t fd, short what, void *feed)
{
    (void)fd, (void)what;
    feed_receive(feed);
}

void capture_store_attach(struct capture_store *captures, int fd)
{
    struct capture_feed *feed = xcalloc(1, sizeof(*feed));

    feed->captures = captures;
    event_assign(&feed->readable, loop_base(captures->loop), fd, EV_READ | EV_PERSIST, on_readable,
                 feed);
    event_add(&feed->readable, NULL);
    LIST_INSERT_HEAD(&captures->feeds, feed, link);
}

void capture_store_drain(struct capture_store *captures)
{
    for (struct capture_feed *feed = LIST_FIRST(&captures->feeds), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        for (int i = 0; i < DRAIN_CHUNKS_MAX && feed_receive(feed); i++)
            continue;
    }
    on_report_due(&captures->report);
}

struct capture_store *capture_store_new(struct loop *loop, const struct log_settings *settings,
                                        struct ancestor_cache *ancestor_cache,
                                        recorder_store *store, void *context)
{
    struct capture_store *captures = xcalloc(1, sizeof(*captures));

    captures->loop = loop;
    captures->ancestor_cache = ancestor_cache;
    captures->store = store;
    captures->context = context;
    captures->index = (struct capture_index){.state = ancestor_cache->state, .settings = settings};
    timer_init(&captures->tidy, loop, on_tidy_due);
    timer_init(&captures->report, loop, on_report_due);
    captures->held = true;
    return captures;
}

bool capture_store_is_idle(const struct capture_store *captures)
{
    const struct capture_feed *feed;

    LIST_FOREACH (feed, &captures->feeds, link)
        if (feed->receiving)
            return false;
    return true;
}

bool capture_store_each_socket(const struct capture_store *captures,
                               bool (*visit)(void *context, int fd), void *context)
{
    const struct capture_feed *feed;

    LIST_FOREACH (feed, &captures->feeds, link)
        if (!visit(context, event_get_fd(&feed->readable)))
            return false;
    return true;
}

void capture_store_detach(struct capture_store *captures)
{
    for (struct capture_feed *feed = LIST_FIRST(&captures->feeds), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        feed_close(feed);
    }
}

void capture_store_free(struct capture_store *captures)
{
    capture_store_detach(captures);
    on_report_due(&captures->report);
    timer_stop(&captures->tidy);
    timer_stop(&captures->report);
    capture_index_free(&captures->index);
    buffer_free(&captures->lost);
    free(captures);
}
