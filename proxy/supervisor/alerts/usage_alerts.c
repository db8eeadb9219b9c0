#include "proxy/supervisor/alerts/usage_alerts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/units.h"
#include "rules/error_location.h"
#include "rules/policy.h"

enum { WARNING_PERCENT = 80, LEVELS_MAX = 4 * LIMIT_SCOPES_MAX * LIMIT_KINDS };

struct level {
    uint64_t key[3]; /* the scope, the kind and the cap */
    unsigned percent;
};

void usage_alert_clear(struct usage_alert *usage_alert)
{
    limit_set_free(usage_alert->limits);
    table_free(&usage_alert->levels, free);
    free(usage_alert->refusal);
}

/* Unlike usage_file_load(), it does not bring back the folder of a sandbox that was just removed.
 */
static struct usage_file *map_ledger(const struct state *state, const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];
    int fd = state_open_file(state, sandbox_path(sandbox, SANDBOX_USAGE_FILE, path),
                             O_RDWR | O_CLOEXEC, NULL);

    if (fd < 0)
        return NULL;

    struct usage_file *usage_file = usage_file_map(fd, NULL);

    close(fd);
    return usage_file;
}

static bool raise_volume(const struct usage_alert *usage_alert, const struct alert *alert,
                         const char *verb, uint64_t moved, uint64_t threshold,
                         struct outbox *outbox)
{
    char moved_text[SIZE_TEXT_SIZE], threshold_text[SIZE_TEXT_SIZE], within[DURATION_TEXT_SIZE];

    if (threshold == 0 || moved < threshold)
        return false;
    outbox_add(outbox, slice_of(usage_alert->sandbox), (struct slice){0},
               "%s %s within %s; the threshold is %s", verb, size_format(moved, moved_text),
               duration_format(alert->within_ms, within), size_format(threshold, threshold_text));
    return true;
}

void usage_alert_check_volume(struct usage_alert *usage_alert, const struct state *state,
                              const struct alert *alert, int64_t now_ms, struct outbox *outbox)
{
    struct usage_file *usage_file = map_ledger(state, usage_alert->sandbox);

    if (!usage_file)
        return;

    struct usage usage = tally_usage(&usage_file->tallies[0]);

    usage_file_unmap(usage_file);
    if (!outbox)
        usage_alert->base = usage;
    if (usage.upload < usage_alert->base.upload || usage.download < usage_alert->base.download)
        usage_alert->base = (struct usage){0}; /* it has been reset */

    uint64_t up = usage.upload - usage_alert->base.upload,
             down = usage.download - usage_alert->base.download;

    if (up + down == 0)
        return;
    if (usage_alert->window_ms == 0)
        usage_alert->window_ms = now_ms;
    usage_alert->window_raised =
        usage_alert->window_raised ||
        raise_volume(usage_alert, alert, "uploaded", up, alert->upload, outbox) ||
        raise_volume(usage_alert, alert, "downloaded", down, alert->download, outbox) ||
        raise_volume(usage_alert, alert, "moved", up + down, alert->bytes, outbox);
    if (now_ms - usage_alert->window_ms >= alert->within_ms) {
        usage_alert->base = usage;
        usage_alert->window_ms = 0;
        usage_alert->window_raised = false;
    }
}

static struct limit_set *read_limits(int fd)
{
    struct buffer bytes = {0}, decoded = {0};
    struct slice text;
    json_t *policy = file_read_fd(fd, "", POLICY_MAX_BYTES, &bytes, NULL) &&
                             text_decode(buffer_slice(&bytes), &decoded, &text, NULL)
                         ? source_parse_json(text, NULL)
                         : NULL;
    struct limit_set *limits =
        policy ? limit_set_compile(json_object_get(policy, "limits"), NULL) : NULL;

    json_decref(policy);
    buffer_free(&decoded);
    buffer_free(&bytes);
    return limits;
}

/* A policy can be large, so it is parsed only when its file has changed. */
static void refresh_limits(struct usage_alert *usage_alert, const struct state *state)
{
    char path[SANDBOX_PATH_SIZE];
    struct stat status;
    int fd =
        usage_alert->policy_file
            ? open(usage_alert->policy_file, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
            : state_open_file(state, sandbox_path(usage_alert->sandbox, SANDBOX_POLICY_FILE, path),
                              O_RDONLY | O_CLOEXEC, NULL);

    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (status.st_ino != usage_alert->policy.st_ino ||
         status.st_mtim.tv_sec != usage_alert->policy.st_mtim.tv_sec ||
         status.st_mtim.tv_nsec != usage_alert->policy.st_mtim.tv_nsec)) {
        struct limit_set *limits = read_limits(fd);

        if (limits) {
            limit_set_free(usage_alert->limits);
            usage_alert->limits = limits;
        }
        usage_alert->policy = status;
        usage_alert->refusal_raised = false;
    }
    close(fd);
}

static struct level *find_level(struct usage_alert *usage_alert, const struct limit_scope *scope,
                                enum limit_kind kind)
{
    struct level wanted = {.key = {scope->key, kind, scope->caps[kind]}};
    struct level *level = table_get(&usage_alert->levels,
                                    (struct slice){(const char *)wanted.key, sizeof(wanted.key)});

    if (level)
        return level;
    if (usage_alert->levels.count >= LEVELS_MAX)
        table_free(&usage_alert->levels, free);
    level = xmalloc(sizeof(*level));
    *level = wanted;
    table_put(&usage_alert->levels, (struct slice){(const char *)level->key, sizeof(level->key)},
              level);
    return level;
}

/* True if the limit is used up. */
static bool check_limit(struct usage_alert *usage_alert, const struct tally *tally,
                        const struct limit_scope *scope, enum limit_kind kind,
                        struct outbox *outbox)
{
    uint64_t cap = scope->caps[kind], used = limit_used_at(kind, scope, tally, clock_wall_ms());
    unsigned percent = used == 0 ? 0 : used >= cap ? 100 : 0;
    struct level *level = find_level(usage_alert, scope, kind);
    char text[LIMIT_TEXT_SIZE];

    if (used && used < cap && (double)used * 100 >= (double)cap * WARNING_PERCENT)
        percent = WARNING_PERCENT;
    if (percent > level->percent)
        outbox_add(outbox, slice_of(usage_alert->sandbox), (struct slice){0},
                   "has used %u%% of its %s limit of %s%s%s%s%s%s", percent, limit_kind_name(kind),
                   kind == LIMIT_COST ? "$" : "", limit_format(kind, cap, text),
                   scope->window ? " per " : "", limit_window_name(scope->window),
                   scope->host ? " for " : "", scope->host ? pattern_text(scope->host) : "");
    if (percent < level->percent)
        usage_alert->refusal_raised = false;
    level->percent = percent;
    return percent == 100;
}

void usage_alert_check_budgets(struct usage_alert *usage_alert, const struct state *state,
                               struct outbox *outbox)
{
    bool used_up = false;

    refresh_limits(usage_alert, state);

    struct usage_file *usage_file = usage_alert->limits && usage_alert->limits->count
                                        ? map_ledger(state, usage_alert->sandbox)
                                        : NULL;

    for (size_t i = 0; usage_file && i < usage_alert->limits->count; i++) {
        const struct limit_scope *scope = &usage_alert->limits->scopes[i];
        const struct tally *tally = usage_file_find(usage_file, scope->key);

        for (enum limit_kind kind = LIMIT_BYTES; tally && kind < LIMIT_CONNECTIONS; kind++)
            if (scope->caps[kind] != LIMIT_NONE)
                used_up |= check_limit(usage_alert, tally, scope, kind, outbox);
    }
    usage_file_unmap(usage_file);

    /* What would pass a cap is refused before it starts, so the count may never reach 100%. */
    if (usage_alert->refusal && !used_up && !usage_alert->refusal_raised) {
        outbox_add(outbox, slice_of(usage_alert->sandbox), (struct slice){0},
                   "was stopped by a limit at 100%%: %s", usage_alert->refusal);
        usage_alert->refusal_raised = true;
    }
    free(usage_alert->refusal);
    usage_alert->refusal = NULL;
}
