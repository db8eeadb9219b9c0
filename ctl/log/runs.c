/* `egressctl log runs`. */
#include "ctl/log/runs.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "common/table.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/columns.h"
#include "ctl/log/commands.h"
#include "log/run_counts.h"

enum { MINUTE_LENGTH = 16 }; /* of a time in RFC 3339 */

struct logged_run {
    char *sandbox;
    json_t *json;              /* what its first and last records say */
    struct run_counts *counts; /* until it ends, and only once it has any */
    uint64_t last_seq, requests, upload, download, tokens, cost, blocked;
    STAILQ_ENTRY(logged_run) link;
};

struct runs {
    STAILQ_HEAD(, logged_run) all;
    struct table open;           /* by name */
    const struct filter *filter; /* or NULL */
};

struct runs *runs_new(void)
{
    struct runs *runs = xcalloc(1, sizeof(*runs));

    STAILQ_INIT(&runs->all);
    return runs;
}

void runs_free(struct runs *runs)
{
    for (struct logged_run *run; (run = STAILQ_FIRST(&runs->all));) {
        STAILQ_REMOVE_HEAD(&runs->all, link);
        if (run->counts)
            run_counts_free(run->counts);
        json_decref(run->json);
        free(run->sandbox);
        free(run);
    }
    table_free(&runs->open, NULL);
    free(runs);
}

static json_t *text_or_null(struct slice text)
{
    return text.length ? json_stringn(text.data, text.length) : json_null();
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* As the run's closing summary counts them. */
static uint64_t count_blocks(const struct logged_run *run)
{
    if (!run->counts)
        return run->blocked;

    json_t *totals = run_counts_totals(run->counts), *rows = json_object_get(totals, "blocked");
    json_int_t count = number_at(json_object_get(totals, "unlisted"), "blocked");

    for (size_t i = 0; i < json_array_size(rows); i++)
        count += number_at(json_array_get(rows, i), "count");
    json_decref(totals);
    return (uint64_t)count;
}

static void close_run(struct runs *runs, struct logged_run *run)
{
    run->blocked = count_blocks(run);
    if (run->counts)
        run_counts_free(run->counts);
    run->counts = NULL;
    table_remove(&runs->open, slice_of(run->sandbox));
}

static void open_run(struct runs *runs, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct logged_run *run = xcalloc(1, sizeof(*run));

    run->sandbox = slice_dup(record->sandbox);
    run->last_seq = entry->seq;
    run->json = must(
        json_pack("{so so so sI so sn so so sn}", "sandbox", text_or_null(record->sandbox),
                  "run_of", text_or_null(record->run_of), "user", text_or_null(record->user), "seq",
                  (json_int_t)entry->seq, "started", text_or_null(entry->time), "ended", "command",
                  text_or_null(record->command), "cwd", text_or_null(record->cwd), "exit_status"));
    STAILQ_INSERT_TAIL(&runs->all, run, link);
    table_put(&runs->open, slice_of(run->sandbox), run);
}

static void add_traffic(struct logged_run *run, const struct record *record)
{
    const struct model_usage *usage = &record->usage;

    if (record_owns_bytes(record)) {
        run->upload += record->bytes_up;
        run->download += record->bytes_down;
        if (record->verdict != OUTCOME_BLOCK || record->bytes_up)
            run->requests += record_weight(record);
    }
    run->tokens += usage->input + usage->output + usage->cache_read + usage->cache_write;
    run->cost += usage->cost;
    /* What was still open when the command ended is cut, and was not refused anything. */
    if (record->verdict != OUTCOME_BLOCK || !run_counts_wants(record) ||
        (record->reason == REASON_REVOKED &&
         slice_equals(record->detail, SLICE("the sandbox was removed"))))
        return;
    if (!run->counts)
        run->counts = run_counts_new(NULL);
    run_counts_add(run->counts, record);
}

static bool is_change(const struct record *record, const char *detail)
{
    return record->event == EVENT_CHANGE && slice_equals(record->detail, slice_of(detail));
}

void runs_add(struct runs *runs, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct logged_run *run = runs->open.count ? table_get(&runs->open, record->sandbox) : NULL;

    if (is_change(record, RUN_STARTED)) {
        if (run)
            close_run(runs, run);
        if (!runs->filter || filter_accepts(runs->filter, entry))
            open_run(runs, entry);
        return;
    }
    if (!run)
        return;
    run->last_seq = entry->seq;
    add_traffic(run, record);
    if (is_change(record, RUN_ENDED)) {
        json_object_set_new(run->json, "ended", text_or_null(entry->time));
        if (record_has_exit_status(record))
            json_object_set_new(run->json, "exit_status", json_integer(record->exit_status));
        close_run(runs, run);
    }
}

static const char *state_of(const struct runs *runs, const struct logged_run *run,
                            const struct state *state)
{
    struct sandbox_spec spec;

    if (json_is_string(json_object_get(run->json, "ended")))
        return "ended";
    return table_get(&runs->open, slice_of(run->sandbox)) == run &&
                   sandbox_name_check(run->sandbox, NULL) &&
                   sandbox_load(state, run->sandbox, &spec, NULL) && spec.temporary
               ? "running"
               : "unknown";
}

static json_t *run_to_json(const struct runs *runs, const struct logged_run *run,
                           const struct state *state)
{
    json_t *item = must(json_copy(run->json));

    json_object_update_new(
        item,
        json_pack("{ss sI sI sI sI sI sf sI}", "state", state_of(runs, run, state), "last_seq",
                  (json_int_t)run->last_seq, "requests", (json_int_t)run->requests, "upload",
                  (json_int_t)run->upload, "download", (json_int_t)run->download, "tokens",
                  (json_int_t)run->tokens, "cost", (double)run->cost / NANO_DOLLARS, "blocked",
                  (json_int_t)count_blocks(run)));
    return item;
}

json_t *runs_to_json(const struct runs *runs, const struct state *state, struct run_choice *choice)
{
    json_t *list = must(json_array());
    const struct logged_run *run;
    size_t seen = 0;

    STAILQ_FOREACH(run, &runs->all, link)
    if (choice && choice->wants(run->json, choice->context))
        choice->count++;
    STAILQ_FOREACH(run, &runs->all, link)
    if (!choice ||
        (choice->wants(run->json, choice->context) && ++seen + choice->most > choice->count))
        json_array_append_new(list, run_to_json(runs, run, state));
    return list;
}

static void visit(void *runs, const struct log_entry *entry)
{
    runs_add(runs, entry);
}

json_t *runs_list(const struct filter *filter, const struct state *state, struct diag *diag)
{
    /* A run that began in time is followed to its end. */
    const struct filter wide = {.sandbox = filter->sandbox, .since_ms = filter->since_ms};
    struct runs *runs = runs_new();

    runs->filter = filter;

    json_t *list =
        filter_scan(&wide, state, visit, runs, diag) ? runs_to_json(runs, state, NULL) : NULL;

    runs_free(runs);
    return list;
}

static void add_row(struct grid *grid, const json_t *run, bool costs)
{
    const json_t *status = json_object_get(run, "exit_status");
    const char *started = message_text(run, "started"), *state = message_text(run, "state");
    char text[DURATION_TEXT_SIZE] = "-";
    int64_t from_ms, to_ms;

    grid_cell(grid, COLOUR_NONE, "%s", message_text(run, "sandbox"));
    grid_cell(grid, COLOUR_NONE, "%.*s", MINUTE_LENGTH, started);
    if (time_parse(slice_of(started), &from_ms, NULL) &&
        time_parse(slice_of(message_text(run, "ended")), &to_ms, NULL) && to_ms >= from_ms)
        duration_format(to_ms - from_ms, text);
    grid_cell(grid, COLOUR_NONE, "%s", text);
    if (json_is_integer(status))
        grid_cell(grid, json_integer_value(status) ? COLOUR_YELLOW : COLOUR_NONE, "%lld",
                  (long long)json_integer_value(status));
    else
        grid_cell(grid, COLOUR_DIM, "%s", strcmp(state, "running") == 0 ? state : "-");
    grid_cell(grid, COLOUR_NONE, "%lld", (long long)number_at(run, "requests"));
    grid_cell(grid, number_at(run, "blocked") ? COLOUR_RED : COLOUR_NONE, "%lld",
              (long long)number_at(run, "blocked"));
    grid_cell(grid, COLOUR_NONE, "%s", size_format((uint64_t)number_at(run, "upload"), text));
    grid_cell(grid, COLOUR_NONE, "%s", size_format((uint64_t)number_at(run, "download"), text));
    if (costs)
        grid_cell(
            grid, COLOUR_NONE, "%s",
            dollars_show(dollars_from_real(json_number_value(json_object_get(run, "cost"))), text));
    grid_cell(grid, COLOUR_NONE, "%s", message_text(run, "cwd"));
    grid_cell(grid, COLOUR_NONE, "%s", message_text(run, "command"));
}

static void print_runs(const json_t *list)
{
    static const char *const plain[] = {"RUN",       "STARTED (UTC)", ">TOOK", ">EXIT",
                                        ">REQUESTS", ">BLOCKED",      ">UP",   ">DOWN",
                                        "FOLDER",    "COMMAND",       NULL};
    static const char *const priced[] = {"RUN",       "STARTED (UTC)", ">TOOK",   ">EXIT",
                                         ">REQUESTS", ">BLOCKED",      ">UP",     ">DOWN",
                                         ">COST",     "FOLDER",        "COMMAND", NULL};
    bool costs = false;

    if (json_array_size(list) == 0) {
        puts("No runs.");
        return;
    }
    for (size_t i = 0; i < json_array_size(list); i++)
        costs |= json_number_value(json_object_get(json_array_get(list, i), "cost")) > 0;

    struct grid *grid = grid_new(costs ? priced : plain);

    for (size_t i = 0; i < json_array_size(list); i++)
        add_row(grid, json_array_get(list, i), costs);
    grid_print(grid, stdout);
}

/* Takes over `list`. */
static json_t *keep_last(json_t *list, uint64_t limit)
{
    json_t *last = must(json_array());
    size_t count = json_array_size(list);

    for (size_t i = count > limit ? count - limit : 0; i < count; i++)
        json_array_append(last, json_array_get(list, i));
    json_decref(list);
    return last;
}

int log_command_runs(struct invocation *invocation)
{
    struct filter filter;
    struct diag diag;
    uint64_t limit;
    json_t *list = NULL;
    int status = EXIT_DONE;

    if (!filter_parse(&filter, invocation, invocation->operands[0], &diag) ||
        !cell_read_options(invocation, &limit, &diag))
        status = fail_with(EXIT_USAGE, &diag);
    else if (!(list = runs_list(&filter, &invocation->state, &diag)))
        status = fail_with(EXIT_REFUSED, &diag);
    else if (invocation->json)
        print_json(json_incref(list = keep_last(list, limit)));
    else
        print_runs(list = keep_last(list, limit));
    json_decref(list);
    filter_free(&filter);
    return status;
}
