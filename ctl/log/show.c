/* `egressctl log`: the records themselves, as columns, JSON or CSV. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/columns.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "log/actions.h"
#include "rules/rule.h"

enum { FOLLOW_US = 100 * 1000, WIDE = 120, DAY_LENGTH = 10, CLOCK_LENGTH = 8, RULES_SHOWN = 20 };

enum format { FORMAT_COLUMNS, FORMAT_JSON, FORMAT_CSV };

struct view {
    enum format format;
    bool quiet;
    size_t width; /* 0 if lines may be of any length */
    bool narrow;  /* the day gets a line of its own */
    char day[DAY_LENGTH];
    struct buffer line, cell;
};

static void put_number(struct buffer *row, uint64_t number, bool even_zero)
{
    if (number || even_zero)
        buffer_append_number(row, number);
    buffer_append_byte(row, ',');
}

static const char csv_heading[] =
    "seq,time,event,sandbox,conn,client,via,host,port,address,mode,verdict,reason,rule,method,path,"
    "status,bytes_up,bytes_down,ms,kind,detail,fix,user,count,run_of,api,actions,pid,program,cwd,"
    "capture,command,exit_status,"
    "instance,parent,ancestors,labels,login,note,settings,removed,added,machine";

static void put_json(struct buffer *row, const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;

    cell_csv(row, slice_of(text));
    free(text);
}

static void put_attribution_and_change(struct buffer *row, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct buffer labels = {0};

    for (struct slice rest = record->labels; rest.length;) {
        buffer_append(&labels, slice_split(&rest, '\t'));
        buffer_append(&labels, slice_of(rest.length ? "," : ""));
    }
    cell_csv(row, record->instance);
    cell_csv(row, record->parent);
    cell_csv(row, record->ancestors);
    cell_csv(row, buffer_slice(&labels));
    cell_csv(row, record->login);
    cell_csv(row, record->note);
    put_json(row, entry->settings);
    put_json(row, entry->removed);
    put_json(row, entry->added);
    cell_csv(row, record->machine);
    buffer_free(&labels);
}

static void print_csv(struct buffer *row, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    bool totals = record->event == EVENT_REQUEST || record->event == EVENT_CLOSE;
    struct buffer words = {0};

    put_number(row, entry->seq, true);
    cell_csv(row, entry->time);
    cell_csv(row, entry->event);
    cell_csv(row, record->sandbox);
    put_number(row, record->conn, false);
    cell_csv(row, entry->client);
    cell_csv(row, entry->via);
    cell_csv(row, record->host);
    put_number(row, record->port, false);
    cell_csv(row, entry->address);
    cell_csv(row, entry->mode);
    cell_csv(row, entry->verdict);
    cell_csv(row, entry->reason);
    cell_csv(row, record->rule);
    cell_csv(row, record->method);
    cell_csv(row, record->path);
    put_number(row, record->status, false);
    put_number(row, record->bytes_up, totals);
    put_number(row, record->bytes_down, totals);
    put_number(row, record->ms, totals);
    cell_csv(row, record->kind);
    cell_csv(row, record->detail);
    cell_csv(row, entry->fix_command);
    cell_csv(row, record->user);
    put_number(row, record->count, false);
    cell_csv(row, record->run_of);
    cell_csv(row, record->api);
    record_describe_actions(record, &words);
    cell_csv(row, buffer_slice(&words));
    buffer_free(&words);
    put_number(row, record->pid, false);
    cell_csv(row, record->program);
    cell_csv(row, record->cwd);
    cell_csv(row, record->capture);
    cell_csv(row, record->command);
    put_number(row, record->exit_status, record_has_exit_status(record));
    put_attribution_and_change(row, entry);
    cell_csv_print_row(row);
}

static void add_word(struct buffer *out, struct slice word)
{
    if (word.length == 0)
        return;
    text_printable(out, word);
    buffer_append_byte(out, ' ');
}

static void add_actions(struct buffer *out, const struct record *record)
{
    struct buffer words = {0};

    record_describe_actions(record, &words);
    if (buffer_length(&words))
        buffer_append_byte(&words, ':');
    add_word(out, buffer_slice(&words));
    buffer_free(&words);
}

/* The number is for `log show`, which has the rest. */
static void add_program(struct buffer *out, const struct log_entry *entry)
{
    struct slice path = entry->record.program, name = {0};

    if (path.length || entry->record.capture.length)
        buffer_printf(out, "#%" PRIu64 " ", entry->seq);
    while (path.length)
        name = slice_split(&path, '/');
    if (name.length) {
        text_printable(out, name);
        buffer_printf(out, "[%" PRIu64 "] ", entry->record.pid);
    }
}

static void add_usage(struct buffer *out, const struct record *record)
{
    const struct model_usage *usage = &record->usage;
    char cost[DOLLARS_TEXT_SIZE];

    if (usage->model.length)
        buffer_printf(out, "%s%" PRIu64 " tokens %s ", usage->estimated ? "about " : "",
                      model_usage_tokens(usage),
                      usage->priced ? dollars_show(usage->cost, cost) : "with no price");
    if (record->tools_removed.length) {
        add_word(out, SLICE("without"));
        add_word(out, record->tools_removed);
    }
}

/* The most telling comes first, since a narrow terminal cuts the end. */
static void add_details(struct buffer *out, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE], took[DURATION_TEXT_SIZE];

    add_program(out, entry);
    if (record->count > 1)
        buffer_printf(out, "x%" PRIu64 " ", record->count);
    add_word(out, entry->reason);
    if (record->event != EVENT_ALERT)
        add_word(out, record->kind);
    if (record_has_exit_status(record))
        buffer_printf(out, "%u: ", record->exit_status);
    if (record->status)
        buffer_printf(out, "%u ", record->status);
    add_actions(out, record);
    add_word(out, record->method);
    add_word(out, record->path);
    if (record->event == EVENT_CONNECT && record->verdict != OUTCOME_BLOCK)
        add_word(out, entry->mode);
    if (record->event == EVENT_CONNECT && record->rule.length) {
        add_word(out, SLICE("by rule"));
        add_word(out, record->rule);
    }
    if (record->bytes_up || record->bytes_down)
        buffer_printf(out, "(%s up, %s down, %s) ", size_format(record->bytes_up, up),
                      size_format(record->bytes_down, down),
                      duration_format((int64_t)(record->ms & INT64_MAX), took));
    add_usage(out, record);
    if (record->detail.length && entry->reason.length)
        add_word(out, SLICE("-"));
    add_word(out, record->detail);
    add_word(out, record->command);
    if (record->user.length) {
        add_word(out, SLICE("by"));
        if (record->login.length && !slice_equals(record->login, record->user)) {
            add_word(out, record->login);
            add_word(out, SLICE("as"));
        }
        add_word(out, record->user);
    }
    if (record->note.length) {
        add_word(out, SLICE("- note:"));
        add_word(out, record->note);
    }
}

/* Moves the cell to the line. One that is too long pushes the rest of the line along, but on a
 * terminal it loses its start beyond `most`: the end of a host name says whose it is. */
static void end_cell(struct view *view, size_t width, size_t most)
{
    struct slice text = buffer_slice(&view->cell);

    if (view->width && text.length > most)
        buffer_printf(&view->line, "...%.*s ",
                      SLICE_ARGS(slice_skip(text, text.length - most + 3)));
    else
        buffer_printf(&view->line, "%-*.*s ", (int)width, SLICE_ARGS(text));
    buffer_clear(&view->cell);
}

static void add_cell(struct view *view, struct slice text, size_t width)
{
    text_printable(&view->cell, text);
    end_cell(view, width, width < 14 ? 14 : width);
}

static void print_line(struct view *view, enum colour which)
{
    struct slice text = slice_trim(buffer_slice(&view->line));
    bool cut = view->width > 3 && text.length > view->width;
    const char *start = view->width && which ? colour(stdout, which) : "";

    printf("%s%.*s%s%s\n", start, SLICE_ARGS(cut ? slice_take(text, view->width - 3) : text),
           cut ? "..." : "", *start ? colour(stdout, COLOUR_NONE) : "");
    buffer_clear(&view->line);
}

static void add_columns(struct view *view, struct slice time, const struct log_entry *entry)
{
    add_cell(view, time, view->narrow ? CLOCK_LENGTH : DAY_LENGTH + 1 + CLOCK_LENGTH);
    add_cell(view, entry->record.sandbox, view->narrow ? 7 : 12);
    add_cell(view, entry->event, view->narrow ? 7 : 8);
    add_cell(view, entry->verdict, view->narrow ? 7 : 11);

    size_t used = buffer_length(&view->line);

    cell_destination(&view->cell, entry->record.host, entry->record.port);
    if (buffer_length(&view->cell))
        end_cell(view, view->narrow ? 18 : 28,
                 view->width > used + 16 ? view->width - used - 4 : 12);
}

static enum colour colour_of(const struct record *record)
{
    if (record->verdict == OUTCOME_BLOCK)
        return COLOUR_RED;
    if (record->verdict == OUTCOME_WOULD_BLOCK || record->event == EVENT_ALERT || record->reason)
        return COLOUR_YELLOW;
    return record->event == EVENT_CLOSE || record->event == EVENT_SEND ? COLOUR_DIM : COLOUR_NONE;
}

static void print_columns(struct view *view, const struct log_entry *entry)
{
    char time[TIME_TEXT_SIZE];

    time_format(entry->record.time_ms, time);
    time[DAY_LENGTH] = ' ';
    if (view->narrow && !view->quiet && memcmp(view->day, time, DAY_LENGTH) != 0) {
        memcpy(view->day, time, DAY_LENGTH);
        buffer_append(&view->line, (struct slice){time, DAY_LENGTH});
        print_line(view, COLOUR_DIM);
    }

    struct slice shown = {time, DAY_LENGTH + 1 + CLOCK_LENGTH};

    add_columns(view, slice_skip(shown, view->narrow ? DAY_LENGTH + 1 : 0), entry);
    add_details(&view->line, entry);
    print_line(view, colour_of(&entry->record));
}

/* A line for each rule of a change, unless its detail names that already. */
static void print_rules(struct view *view, const struct filter *filter,
                        const struct log_entry *entry, const char *verb, const json_t *rules)
{
    struct slice detail = entry->record.detail;
    size_t count = 0;
    struct rule rule;

    for (size_t i = 0; i < json_array_size(rules); i++) {
        json_t *json = json_array_get(rules, i);
        const char *id = message_text(json, "id");

        if (!filter_accepts_rule(filter, json) ||
            (detail.length && memmem(detail.data, detail.length, id, strlen(id))) ||
            count++ >= RULES_SHOWN)
            continue;
        json = json_copy(json);
        json_object_del(json, "id");
        json_object_del(json, "truncated");
        buffer_printf(&view->cell, "%s %s: ", verb, id);
        if (rule_parse(json, &rule, NULL, NULL)) {
            rule_describe(&rule, &view->cell);
            rule_clear(&rule);
        }
        json_decref(json);
        text_printable(&view->line, buffer_slice(&view->cell));
        printf("    %s\n", buffer_text(&view->line));
        buffer_clear(&view->line);
        buffer_clear(&view->cell);
    }
    if (count > RULES_SHOWN)
        printf("    %s %zu more; --json lists them\n", verb, count - RULES_SHOWN);
}

static void print_change(struct view *view, const struct filter *filter,
                         const struct log_entry *entry)
{
    if (entry->settings) {
        fputs("    set ", stdout);
        json_dumpf(entry->settings, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    }
    print_rules(view, filter, entry, "removed", entry->removed);
    print_rules(view, filter, entry, "added", entry->added);
}

static void print_heading(struct view *view)
{
    struct log_entry names = {
        .record = {.sandbox = SLICE("SANDBOX"), .host = SLICE("HOST")},
        .event = SLICE("EVENT"),
        .verdict = SLICE("VERDICT"),
    };

    if (view->quiet || view->format == FORMAT_JSON)
        return;
    if (view->format == FORMAT_CSV) {
        puts(csv_heading);
        return;
    }
    add_columns(view, view->narrow ? SLICE("UTC") : SLICE("TIME (UTC)"), &names);
    buffer_append(&view->line, SLICE("DETAILS"));
    print_line(view, COLOUR_BOLD);
}

/* Prints up to `most` records, and returns how many. */
static uint64_t print_records(struct view *view, struct reader *reader, const struct filter *filter,
                              uint64_t most)
{
    struct log_entry entry;
    uint64_t count = 0;

    while (count < most && !ferror(stdout) && reader_next(reader, &entry)) {
        if (!filter_accepts(filter, &entry))
            continue;
        count++;
        if (view->format == FORMAT_JSON)
            printf("%.*s\n", SLICE_ARGS(slice_trim(reader_line(reader))));
        else if (view->format == FORMAT_CSV)
            print_csv(&view->line, &entry);
        else
            print_columns(view, &entry);
        if (view->format == FORMAT_COLUMNS)
            print_change(view, filter, &entry);
    }
    return count;
}

static void go_back(struct reader *reader, const struct filter *filter, uint64_t count)
{
    struct log_entry entry;

    reader_to_end(reader);
    while (count > 0 && reader_previous(reader, &entry))
        count -= filter_accepts(filter, &entry);
}

static bool show(const struct invocation *invocation, const struct filter *filter, uint64_t limit,
                 const uint64_t *after, struct diag *diag)
{
    struct reader *reader = filter_open_log(filter, &invocation->state, diag);
    struct view view = {.quiet = flag_given(invocation, "quiet"), .width = terminal_width(stdout)};
    bool follow = flag_given(invocation, "follow");

    if (!reader)
        return false;
    if (after && !reader_skip_through(reader, *after, diag)) {
        reader_close(reader, NULL);
        return false;
    }
    view.narrow = view.width && view.width < WIDE;
    if (invocation->json || flag_given(invocation, "csv"))
        view.format = invocation->json ? FORMAT_JSON : FORMAT_CSV;
    if (limit != UINT64_MAX && !after)
        go_back(reader, filter, limit);
    print_heading(&view);

    bool known = print_records(&view, reader, filter, limit) > 0 ||
                 filter_check_sandbox(filter, &invocation->state, diag);

    /* One that is followed may be yet to start. */
    if (!known && follow) {
        warning("%s", diag->text);
        known = true;
    }
    while (follow && fflush(stdout) == 0 && !ferror(stdout)) {
        if (print_records(&view, reader, filter, UINT64_MAX) == 0)
            usleep(FOLLOW_US);
        follow = reader_refresh(reader);
    }
    buffer_free(&view.line);
    buffer_free(&view.cell);
    return reader_close(reader, diag) && known;
}

int log_command_show(struct invocation *invocation)
{
    struct filter filter;
    struct diag diag;
    const char *seq = flag_value(invocation, "after");
    uint64_t limit, after;
    int status = EXIT_DONE;

    if (!filter_parse(&filter, invocation, invocation->operands[0], &diag) ||
        !cell_read_options(invocation, &limit, &diag))
        status = fail_with(EXIT_USAGE, &diag);
    else if (seq && !slice_to_number(slice_of(seq), &after))
        status = fail(EXIT_USAGE, "--after takes the \"seq\" of a record, which is a whole number");
    else if (!show(invocation, &filter, limit, seq ? &after : NULL, &diag))
        status = fail_with(EXIT_REFUSED, &diag);
    filter_free(&filter);
    return status;
}
