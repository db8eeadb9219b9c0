#include "ctl/daemon/offline_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/socket.h"
#include "common/store/file.h"
#include "common/text_decode.h"
#include "ctl/daemon/client.h"
#include "log/attribution.h"
#include "log/rule_history.h"
#include "log/writer.h"
#include "rules/policy.h"

struct offline_log {
    const struct state *state;
    struct log_writer *writer;
};

static void append(void *context, const struct record *record)
{
    const struct offline_log *log = context;
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    struct attribution attribution = {0};
    struct record whole = *record;
    char *sandbox = slice_dup(record->sandbox);

    attribution_read(&attribution, log->state, chain,
                     sandbox_load_chain(log->state, sandbox, chain, NULL));
    attribution_apply(&attribution, &whole);
    log_writer_add(log->writer, &whole);
    log_writer_flush(log->writer, NULL);
    attribution_free(&attribution);
    free(sandbox);
}

/* False if nothing in the policy is new. */
static bool log_policy(struct offline_log *log, const char *sandbox, const struct record *record)
{
    char path[SANDBOX_PATH_SIZE], *fixed = daemon_policy_file(log->state, sandbox);
    struct buffer bytes = {0}, decoded = {0};
    struct slice text;
    bool read = fixed ? file_read(AT_FDCWD, fixed, POLICY_MAX_BYTES, &bytes, NULL)
                      : state_read(log->state, sandbox_path(sandbox, SANDBOX_POLICY_FILE, path),
                                   POLICY_MAX_BYTES, &bytes, NULL) ||
                            errno == ENOENT;
    bool logged = read && text_decode(buffer_slice(&bytes), &decoded, &text, NULL) &&
                  rule_history_update(log->state, sandbox, text, record, append, log);

    buffer_free(&decoded);
    buffer_free(&bytes);
    free(fixed);
    return logged;
}

static void log_change(struct offline_log *log, const struct change *change,
                       const struct record *record)
{
    struct sandbox_list list = {0};

    if (change->found.length)
        rule_history_update(log->state, change->sandbox, change->found,
                            &(struct record){.event = EVENT_CHANGE, .detail = SLICE(RULES_FOUND)},
                            append, log);
    if (!change->edits_policy || !change->sandbox || !log_policy(log, change->sandbox, record))
        append(log, record);
    if (change->edits_policy && !change->sandbox)
        sandbox_list(log->state, &list, NULL);
    for (size_t i = 0; i < list.count; i++)
        log_policy(log, list.names[i], record);
    sandbox_list_free(&list);
}

bool change_log_offline(const struct change *change, const char *note, struct diag *diag)
{
    struct offline_log log = {change->state, log_writer_open(change->state, NULL, diag)};

    if (!log.writer)
        return false;

    char *user = control_user_name(geteuid());

    log_change(&log, change,
               &(struct record){.event = EVENT_CHANGE,
                                .sandbox = slice_of(change->sandbox),
                                .detail = slice_of(change->summary),
                                .user = slice_of(user),
                                .login = slice_of(daemon_client_login()),
                                .note = slice_of(note)});

    bool written = log_writer_flush(log.writer, diag) == LOG_FLUSH_DONE;

    log_writer_close(log.writer);
    free(user);
    return written;
}
