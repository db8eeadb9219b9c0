#include "proxy/supervisor/attached_run.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "log/run_counts_file.h"
#include "proxy/io/message_channel.h"

/* More rows take longer to save, and so are saved less often. */
enum { SAVE_DELAY_MS = 100, SAVE_DELAY_MS_PER_ROW = 2 };
/* Notices ring a bell, and queue up while the run is suspended. */
enum { NOTICE_PAUSE_MS = 1000 };

struct attached_run {
    const struct state *state;
    char *sandbox;
    struct message_channel *notices; /* or NULL */
    struct run_counts *counts;
    struct timer save;
    bool unsaved, ended, ending_taken;
    int exit_status;
    int64_t next_blocked_ms, next_held_ms;
    char *last_blocked; /* the host of the last such notice */
};

static void on_message(void *owner, struct message *message)
{
    (void)owner;
    (void)message;
}

static void on_closed(void *owner)
{
    struct attached_run *run = owner;

    message_channel_free(run->notices);
    run->notices = NULL;
}

void attached_run_save(struct attached_run *run)
{
    if (run->unsaved)
        run_counts_file_write(run->state, run->sandbox, run->counts);
    run->unsaved = false;
}

static void on_save_due(struct timer *timer)
{
    struct attached_run *run = CONTAINER_OF(timer, struct attached_run, save);

    /* Writing would bring back a folder that has been removed. */
    if (sandbox_exists(run->state, run->sandbox))
        attached_run_save(run);
}

struct attached_run *attached_run_new(const struct state *state, struct loop *loop,
                                      const char *sandbox, int notices, bool resumed)
{
    static const struct channel_handler handler = {on_message, on_closed};
    struct attached_run *run = xcalloc(1, sizeof(*run));

    run->state = state;
    run->sandbox = xstrdup(sandbox);
    run->counts = resumed ? run_counts_file_read(state, sandbox) : run_counts_new(NULL);
    if (notices >= 0)
        run->notices = message_channel_new(loop, notices, &handler, run);
    timer_init(&run->save, loop, on_save_due);
    return run;
}

void attached_run_free(struct attached_run *run)
{
    if (!run)
        return;
    timer_stop(&run->save);
    message_channel_free(run->notices);
    run_counts_free(run->counts);
    free(run->sandbox);
    free(run->last_blocked);
    free(run);
}

void attached_run_notify(struct attached_run *run, json_t *notice, int fd)
{
    if (run && run->notices)
        message_channel_send(run->notices, must(notice), SLICE(""), &fd, fd >= 0);
    else
        json_decref(notice);
}

/* On the web's ports the request that follows tells, since a rule may block it on purpose. */
static bool lacks_rule(const struct record *record)
{
    return record->verdict == OUTCOME_BLOCK && record->reason == REASON_NOT_ALLOWED &&
           (record->event == EVENT_REQUEST ||
            (record->event == EVENT_CONNECT && record->port != 80 && record->port != 443));
}

static bool tell_of_host(struct attached_run *run, const char *op, int64_t *next_ms,
                         const struct record *record)
{
    if (clock_steady_ms() < *next_ms)
        return false;

    char *host = slice_dup(record->host);

    *next_ms = clock_steady_ms() + NOTICE_PAUSE_MS;
    attached_run_notify(run, json_pack("{ss so}", "op", op, "host", message_string(host)), -1);
    free(host);
    return true;
}

void attached_run_hold(struct attached_run *run, const struct record *record)
{
    if (run)
        tell_of_host(run, "held", &run->next_held_ms, record);
}

void attached_run_count(struct attached_run *run, const struct record *record)
{
    if (!run || (run->ended && record->reason == REASON_REVOKED))
        return;

    bool was_spent = run_counts_limit_spent(run->counts);

    run_counts_add(run->counts, record);
    if (lacks_rule(record) && !slice_equals(record->host, slice_of(run->last_blocked)) &&
        tell_of_host(run, "blocked", &run->next_blocked_ms, record)) {
        free(run->last_blocked);
        run->last_blocked = slice_dup(record->host);
    }
    if (!was_spent && run_counts_limit_spent(run->counts))
        attached_run_notify(run, json_pack("{ss}", "op", "limit-spent"), -1);
    if (!run->unsaved)
        timer_set(&run->save,
                  SAVE_DELAY_MS + SAVE_DELAY_MS_PER_ROW * (int64_t)run_counts_rows(run->counts));
    run->unsaved = true;
}

void attached_run_end(struct attached_run *run, int exit_status)
{
    run->ended = true;
    run->exit_status = exit_status;
}

bool attached_run_has_ended(const struct attached_run *run)
{
    return run->ended;
}

bool attached_run_take_ending(struct attached_run *run, int *exit_status)
{
    if (run->ending_taken)
        return false;
    run->ending_taken = true;
    *exit_status = run->ended ? run->exit_status : -1;
    return true;
}

json_t *attached_run_totals(const struct attached_run *run)
{
    return run_counts_totals(run->counts);
}

int attached_run_notices(const struct attached_run *run)
{
    return run && run->notices ? message_channel_fd(run->notices) : -1;
}

bool attached_run_is_alive(const struct state *state, const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];
    int folder = state_open_file(state, sandbox_path(sandbox, NULL, path), O_RDONLY, NULL);
    bool locked = folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    file_close(folder);
    return locked;
}
