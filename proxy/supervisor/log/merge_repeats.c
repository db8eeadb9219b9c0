#include "proxy/supervisor/log/merge_repeats.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/store/sandbox.h"
#include "common/table.h"
#include "log/mergeable.h"

enum {
    RESERVE = 500, /* credit that only merged records may spend */
    RESUME = 100,  /* credit beyond that with which merging ends */
    CREDIT_MAX = RESERVE + FLOOD_ALLOWANCE,
    KEY_SIZE = SANDBOX_NAME_MAX + 2,
    TEXT_PER_CREDIT = 512,
    ESCAPED_SIZE = 6, /* \u00ff */
};

/* A destination's events stay together, so that a reader can pair connections with requests. */
struct group {
    char *host, *rule, *fix;
    uint16_t port;
    enum reason reason;
    enum outcome verdict;
    uint64_t counts[TRAFFIC_EVENTS];
};

struct source {
    char *key; /* a letter for the allowance, then the sandbox */
    int64_t credit, credited_ms;
    bool merging;
    struct group *groups; /* NULL if nothing waits; one more than the most, for all the rest */
    size_t group_count;
    int64_t waiting; /* the cost of the records that they will make */
};

struct merge_repeats {
    struct table sources;
    merge_repeats_emit *emit;
    void *context;
};

struct merge_repeats *merge_repeats_new(merge_repeats_emit *emit, void *context)
{
    struct merge_repeats *flood = xcalloc(1, sizeof(*flood));

    flood->emit = emit;
    flood->context = context;
    return flood;
}

static void clear_groups(struct source *source)
{
    for (size_t i = 0; i < source->group_count; i++) {
        free(source->groups[i].host);
        free(source->groups[i].rule);
        free(source->groups[i].fix);
    }
    free(source->groups);
    source->groups = NULL;
    source->group_count = 0;
    source->waiting = 0;
}

static void source_free(void *value)
{
    struct source *source = value;

    clear_groups(source);
    free(source->key);
    free(source);
}

void merge_repeats_free(struct merge_repeats *flood)
{
    table_free(&flood->sources, source_free);
    free(flood);
}

/* No budget limits these either. They have an allowance of their own. */
static bool is_free_lookup(const struct record *record)
{
    return record->event == EVENT_DNS && record->verdict != OUTCOME_BLOCK;
}

static size_t written_size(struct slice text)
{
    size_t size = 0;

    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];

        size += c < ' ' || c > '~' ? ESCAPED_SIZE : 1 + (c == '"' || c == '\\');
    }
    return size;
}

/* An allowed connection that came to nothing also pays for its `connect` record. */
static int64_t cost_of(const struct record *record)
{
    size_t text = written_size(record->method) + written_size(record->path) +
                  written_size(record->detail) + written_size(record->fix) +
                  written_size(record->actions) + written_size(record->program) +
                  written_size(record->cwd);
    bool was_announced = record->event == EVENT_CLOSE && record->verdict != OUTCOME_BLOCK &&
                         record->verdict != OUTCOME_NONE;

    return 1 + was_announced + (int64_t)(text / TEXT_PER_CREDIT);
}

static void add_credit(struct source *source, int64_t now_ms)
{
    int64_t seconds = (now_ms - source->credited_ms) / 1000;

    source->credited_ms += seconds * 1000;
    source->credit = source->credit + seconds < CREDIT_MAX ? source->credit + seconds : CREDIT_MAX;
}

static struct slice make_key(const struct record *record, char key[KEY_SIZE])
{
    (void)snprintf(key, KEY_SIZE, "%c%.*s", is_free_lookup(record) ? 'l' : 'r',
                   SLICE_ARGS(record->sandbox));
    return slice_of(key);
}

bool merge_repeats_is_merging(struct merge_repeats *flood, const struct record *record,
                              int64_t now_ms)
{
    char key[KEY_SIZE];
    struct source *source =
        flood->sources.count ? table_get(&flood->sources, make_key(record, key)) : NULL;

    if (!source || !source->merging)
        return false;
    add_credit(source, now_ms);
    return source->credit <= RESERVE + RESUME;
}

static struct source *find_source(struct merge_repeats *flood, const struct record *record,
                                  int64_t now_ms)
{
    char key[KEY_SIZE];
    struct source *source = table_get(&flood->sources, make_key(record, key));

    if (source)
        return source;
    /* Temporary sandboxes come and go, so now and then every allowance starts afresh. */
    if (flood->sources.count >= (size_t)2 * SANDBOXES_MAX) {
        merge_repeats_release(flood, now_ms, true);
        table_free(&flood->sources, source_free);
    }
    source = xmalloc(sizeof(*source));
    *source = (struct source){.key = xstrdup(key), .credit = CREDIT_MAX, .credited_ms = now_ms};
    table_put(&flood->sources, slice_of(source->key), source);
    return source;
}

static struct group *find_group(struct source *source, const struct record *record)
{
    if (!source->groups)
        source->groups = xcalloc(FLOOD_GROUPS_MAX + 1, sizeof(*source->groups));

    struct group *group = source->groups;

    for (; group < source->groups + source->group_count; group++)
        if (group->port == record->port && group->reason == record->reason &&
            group->verdict == record->verdict && slice_equals(slice_of(group->host), record->host))
            return group;
    if (source->group_count == FLOOD_GROUPS_MAX) {
        if (record->verdict == OUTCOME_BLOCK)
            group->verdict = OUTCOME_BLOCK;
        return group;
    }
    source->group_count++;
    *group = (struct group){.host = slice_dup(record->host),
                            .rule = slice_dup(record->rule),
                            .fix = slice_dup(record->fix),
                            .port = record->port,
                            .reason = record->reason,
                            .verdict = record->verdict};
    return group;
}

bool merge_repeats_absorb(struct merge_repeats *flood, const struct record *record, bool at_once,
                          int64_t now_ms)
{
    if (!record_is_mergeable(record))
        return false;

    struct source *source = find_source(flood, record, now_ms);

    add_credit(source, now_ms);
    source->merging = source->credit <= RESERVE + (source->merging ? RESUME : 0);
    if (!source->merging && !at_once) {
        source->credit -= cost_of(record);
        return false;
    }

    struct group *group = find_group(source, record);

    if (group->counts[record->event] == 0)
        source->waiting += 1 + (int64_t)(written_size(slice_of(group->fix)) / TEXT_PER_CREDIT);
    group->counts[record->event] += record_weight(record);
    return true;
}

static void release_group(struct merge_repeats *flood, const struct source *source,
                          const struct group *group)
{
    for (int event = 0; event < TRAFFIC_EVENTS; event++) {
        struct record record = {
            .event = event,
            .sandbox = slice_of(source->key + 1),
            .host = slice_of(group->host),
            .port = group->port,
            .verdict = group->verdict,
            .reason = group->reason,
            .rule = slice_of(group->rule),
            .kind = SLICE("merged"),
            .fix = slice_of(group->fix),
            .count = group->counts[event],
        };

        if (record.count)
            flood->emit(flood->context, &record);
    }
}

bool merge_repeats_release(struct merge_repeats *flood, int64_t now_ms, bool everything)
{
    bool remains = false;
    size_t cursor = 0;

    for (struct source *source; (source = table_next(&flood->sources, &cursor));) {
        if (!source->groups)
            continue;
        add_credit(source, now_ms);
        if (source->credit < source->waiting && !everything) {
            remains = true;
            continue;
        }
        source->credit = source->credit > source->waiting ? source->credit - source->waiting : 0;
        for (size_t i = 0; i <= FLOOD_GROUPS_MAX; i++)
            release_group(flood, source, &source->groups[i]);
        clear_groups(source);
    }
    return remains;
}

void merge_repeats_forget(struct merge_repeats *flood, const char *sandbox)
{
    char key[KEY_SIZE];

    for (const char *allowance = "lr"; *allowance; allowance++) {
        (void)snprintf(key, sizeof(key), "%c%s", *allowance, sandbox);

        struct source *source = table_remove(&flood->sources, slice_of(key));

        if (source)
            source_free(source);
    }
}
