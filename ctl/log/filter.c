#include "ctl/log/filter.h"

#include <fnmatch.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/store/sandbox.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "log/attribution.h"

const struct flag filter_flags[] = {
    {.name = "since", .value = "WHEN", .help = "from this long ago (1h), or from this UTC time"},
    {.name = "until", .value = "WHEN", .help = "up to then"},
    {.name = "host", .value = "PATTERN", .help = "only these hosts or addresses"},
    {.name = "program", .value = "GLOB", .help = "only what this program of a run did"},
    {.name = "label",
     .value = "KEY[=VALUE]",
     .help = "only sandboxes with this label",
     .repeats = true},
    {.name = "instance", .value = "ID|all", .help = "only this life of a sandbox's name"},
    {0},
};

bool filter_parse_moment(const char *text, int64_t *time_ms, struct diag *diag)
{
    int64_t ago_ms;

    if (duration_parse(slice_of(text), &ago_ms, NULL))
        *time_ms = clock_wall_ms() - ago_ms;
    else if (!time_parse(slice_of(text), time_ms, NULL))
        return diag_quote(diag, slice_of(text),
                          "is neither a duration such as 1h nor a time such as 2030-01-31T09:30Z");
    if (*time_ms <= 0)
        *time_ms = 1;
    return true;
}

static bool parse_events(struct slice list, unsigned *events, struct diag *diag)
{
    do {
        struct slice name = slice_trim(slice_split(&list, ','));
        int event = 0;

        while (event < EVENT_COUNT && !slice_equals_nocase(name, slice_of(event_name(event))))
            event++;
        if (event == EVENT_COUNT)
            return diag_quote(diag, name,
                              "is no event; choose among connect, send, request, close, dns, "
                              "packet, change, approval, alert and daemon");
        *events |= 1U << event;
    } while (list.length);
    return true;
}

bool filter_parse(struct filter *filter, const struct invocation *invocation, const char *sandbox,
                  struct diag *diag)
{
    const char *since = flag_value(invocation, "since"), *until = flag_value(invocation, "until");
    const char *host = flag_value(invocation, "host"), *events = flag_value(invocation, "event");

    *filter = (struct filter){.sandbox = sandbox, .blocked = flag_given(invocation, "blocked")};
    filter->instance = flag_value(invocation, "instance");
    if (filter->instance && strcmp(filter->instance, "all") != 0 &&
        (strlen(filter->instance) != SANDBOX_INSTANCE_SIZE - 1 ||
         filter->instance[strspn(filter->instance, "0123456789abcdef")]))
        return diag_set(diag,
                        "--instance takes all, or the 16 hex digits of a record's \"instance\"");
    if (flag_given(invocation, "label")) {
        filter->arguments = invocation->arguments;
        filter->argument_count = invocation->argument_count;
    }
    filter->program = flag_value(invocation, "program");
    if (sandbox && invocation->sandbox_given && strcmp(sandbox, invocation->sandbox) != 0)
        return diag_set(diag, "two sandboxes are named; leave out one");
    if (invocation->sandbox_given)
        filter->sandbox = invocation->sandbox;
    if (sandbox && !sandbox_name_check(sandbox, diag))
        return false;
    if (since && !filter_parse_moment(since, &filter->since_ms, diag))
        return diag_prefix(diag, "--since");
    if (until && !filter_parse_moment(until, &filter->until_ms, diag))
        return diag_prefix(diag, "--until");
    if (since && until && filter->until_ms < filter->since_ms)
        return diag_set(diag, "--until is earlier than --since; swap them");
    if (events && !parse_events(slice_of(events), &filter->events, diag))
        return diag_prefix(diag, "--event");
    if (host)
        filter->host = pattern_parse(slice_of(host), PATTERN_ALL_PORTS, diag);
    return !host || filter->host || diag_prefix(diag, "--host");
}

bool filter_parse_own(struct filter *filter, const struct invocation *invocation,
                      const char *sandbox, struct diag *diag)
{
    bool parsed = filter_parse(filter, invocation, sandbox, diag);

    filter->own_only = true;
    return parsed;
}

void filter_free(struct filter *filter)
{
    pattern_free(filter->host);
    filter->host = NULL;
}

static bool host_matches(const struct pattern *pattern, struct slice text, uint16_t port)
{
    struct host host;

    if (text.length == 0 || !host_parse(text, &host, NULL))
        return false;
    return (port ? pattern_match(pattern, &host, port) : pattern_match_host(pattern, &host)) !=
           MATCH_NO;
}

static bool program_matches(const char *glob, struct slice program)
{
    char path[RECORD_FILE_MAX + 1];

    snprintf(path, sizeof(path), "%.*s", SLICE_ARGS(program));

    const char *slash = strrchr(path, '/');

    return slash && (fnmatch(glob, path, 0) == 0 || fnmatch(glob, slash + 1, 0) == 0);
}

/* Either may be the wider: `--host a.test` finds `*.test`, and the reverse. */
static bool rule_matches(const struct pattern *pattern, const json_t *json)
{
    const json_t *named = json_object_get(json, json_object_get(json, "cidr") ? "cidr" : "host");
    struct slice text = slice_of(json_string_value(named));
    struct pattern *own = pattern_parse(text, PATTERN_ALL_PORTS, NULL);
    bool matches = own && (strcmp(own->text, pattern->text) == 0 || pattern_overlaps(own, pattern));

    pattern_free(own);
    return matches;
}

bool filter_accepts_rule(const struct filter *filter, const json_t *rule)
{
    return !filter->host || rule_matches(filter->host, rule);
}

static bool accepts_any_rule(const struct filter *filter, const json_t *rules)
{
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (filter_accepts_rule(filter, json_array_get(rules, i)))
            return true;
    return false;
}

static bool sandbox_matches(const struct filter *filter, const struct record *record)
{
    struct slice name = slice_of(filter->sandbox);

    if (filter->sandbox && !slice_equals(record->sandbox, name) &&
        !slice_equals(record->run_of, name) && (filter->own_only || !record_is_below(record, name)))
        return false;
    if (filter->instance && strcmp(filter->instance, "all") != 0 &&
        !slice_equals(record->instance, slice_of(filter->instance)))
        return false;
    for (size_t i = 0; i < filter->argument_count; i++)
        if (argument_is(&filter->arguments[i], "label") &&
            !record_has_label(record, slice_of(filter->arguments[i].value)))
            return false;
    return true;
}

bool filter_accepts(const struct filter *filter, const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    if (record->time_ms < filter->since_ms ||
        (filter->until_ms && record->time_ms > filter->until_ms))
        return false;
    if (filter->events && !(filter->events & 1U << record->event))
        return false;
    if (filter->blocked && record->verdict != OUTCOME_BLOCK &&
        record->verdict != OUTCOME_WOULD_BLOCK)
        return false;
    if (!sandbox_matches(filter, record))
        return false;
    if (filter->program && !program_matches(filter->program, record->program))
        return false;
    return !filter->host || host_matches(filter->host, record->host, record->port) ||
           (pattern_is_numeric(filter->host) &&
            host_matches(filter->host, entry->address, record->port)) ||
           accepts_any_rule(filter, entry->added) || accepts_any_rule(filter, entry->removed);
}

struct reader *filter_open_log(const struct filter *filter, const struct state *state,
                               struct diag *diag)
{
    struct reader *reader = reader_open(state, diag);

    if (!reader)
        return NULL;
    if (reader_diverted_to(reader))
        warning("egressd sends its records to %s, so they are not here; start it without --log",
                reader_diverted_to(reader));
    reader_skip_older(reader, filter->since_ms);
    return reader;
}

static bool begins_new_life(const struct filter *filter, const struct record *record,
                            const char *life)
{
    return record->instance.length && !slice_equals(record->instance, slice_of(life)) &&
           slice_equals(record->sandbox, slice_of(filter->sandbox)) &&
           (!filter->until_ms || record->time_ms <= filter->until_ms);
}

bool filter_scan(const struct filter *filter, const struct state *state,
                 void (*visit)(void *context, const struct log_entry *entry), void *context,
                 struct diag *diag)
{
    return filter_scan_last_life(filter, state, visit, NULL, context, diag);
}

bool filter_scan_last_life(const struct filter *filter, const struct state *state,
                           void (*visit)(void *context, const struct log_entry *entry),
                           void (*start_over)(void *context, const char *instance), void *context,
                           struct diag *diag)
{
    bool by_life = start_over && filter->sandbox && !filter->instance && !filter->argument_count;
    char life[SANDBOX_INSTANCE_SIZE] = "";
    struct reader *reader = filter_open_log(filter, state, diag);
    struct log_entry entry;
    bool any = false;

    if (!reader)
        return false;
    reader_show_progress(reader);
    while (reader_next(reader, &entry)) {
        if (by_life && begins_new_life(filter, &entry.record, life)) {
            if (*life)
                start_over(context, life);
            snprintf(life, sizeof(life), "%.*s", SLICE_ARGS(entry.record.instance));
        }
        if (filter_accepts(filter, &entry)) {
            visit(context, &entry);
            any = true;
        }
    }
    return reader_close(reader, diag) && (any || filter_check_sandbox(filter, state, diag));
}

bool filter_check_sandbox(const struct filter *filter, const struct state *state, struct diag *diag)
{
    if (!filter->sandbox || sandbox_exists(state, filter->sandbox))
        return true;

    struct filter by_name = {.sandbox = filter->sandbox};
    struct reader *reader = reader_open(state, diag);
    struct log_entry entry;
    bool named = false;

    if (!reader)
        return false;
    reader_to_end(reader);
    while (!named && reader_previous(reader, &entry))
        named = filter_accepts(&by_name, &entry);
    return reader_close(reader, diag) &&
           (named || diag_refuse(diag, ERROR_NOT_FOUND,
                                 "there is no sandbox '%s', and the log has no record of one; see "
                                 "`egressctl sandbox ls`",
                                 filter->sandbox));
}
