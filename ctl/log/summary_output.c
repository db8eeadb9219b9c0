/* `egressctl log summary`: a summary as columns, Markdown, JSON or CSV. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/store/sandbox.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/columns.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "ctl/log/summary.h"
#include "ctl/log/summary_packages.h"
#include "ctl/rules/policy_file.h"
#include "log/model_totals.h"
#include "rules/rule.h"

enum { MARKDOWN_ROWS = 500, DAY_LENGTH = 10 };

struct report {
    struct summary summary;
    size_t shown, earlier_lives;
    char earlier_instance[SANDBOX_INSTANCE_SIZE]; /* the last of those */
    bool is_markdown;
    json_t *rule_texts; /* by id */
    struct buffer text;
};

/* A rule's id is a digest of the rule, so any sandbox that still has it can say what it means. */
static void read_rule_texts(struct report *report, const struct state *state)
{
    struct sandbox_list sandboxes = {0};

    report->rule_texts = must(json_object());
    for (size_t i = 0; i < report->shown; i++)
        json_object_set_new(report->rule_texts, report->summary.rows[i]->rule, json_null());
    sandbox_list(state, &sandboxes, NULL);
    for (size_t i = 0; i < sandboxes.count; i++) {
        json_t *policy = policy_file_read(state, sandboxes.names[i], NULL), *entry;
        struct rule rule;
        size_t index;

        json_array_foreach (json_object_get(policy, "rules"), index, entry) {
            if (!rule_parse(entry, &rule, NULL, NULL))
                continue;
            buffer_clear(&report->text);
            rule_describe(&rule, &report->text);
            if (json_object_get(report->rule_texts, rule.id))
                json_object_set_new(report->rule_texts, rule.id,
                                    json_string(buffer_text(&report->text)));
            rule_clear(&rule);
        }
        json_decref(policy);
    }
    sandbox_list_free(&sandboxes);
}

/* Valid until the report's text is next used. */
static const char *explain(struct report *report, const struct summary_row *row)
{
    const char *rule = json_string_value(json_object_get(report->rule_texts, row->rule));

    buffer_clear(&report->text);
    buffer_printf(&report->text, "%s%s%s", reason_name(row->reason),
                  row->reason && row->rule[0] ? "; " : "", rule ? rule : row->rule);
    if (buffer_length(&report->text) == 0 && row->attempts[OUTCOME_ALLOW])
        buffer_append(&report->text, SLICE("the default policy"));
    return buffer_text(&report->text);
}

/* To the minute, and without the day if the whole summary lies within one. */
static const char *moment(const struct report *report, int64_t time_ms, char text[TIME_TEXT_SIZE])
{
    const struct summary_row *total = &report->summary.total;
    char last[TIME_TEXT_SIZE];
    bool one_day = memcmp(time_format(total->first_ms, text), time_format(total->last_ms, last),
                          DAY_LENGTH) == 0;

    time_format(time_ms, text);
    text[DAY_LENGTH] = ' ';
    text[sizeof("2000-01-01 00:00") - 1] = '\0';
    return one_day ? text + DAY_LENGTH + 1 : text;
}

static uint64_t passed(const struct summary_row *row)
{
    return row->attempts[OUTCOME_ALLOW] + row->attempts[OUTCOME_WOULD_BLOCK];
}

static void print_models(const struct report *report)
{
    json_t *models = model_totals_list(report->summary.models);
    struct buffer line = {0}, shown = {0};

    for (size_t i = 0; i < json_array_size(models); i++) {
        buffer_clear(&line);
        buffer_clear(&shown);
        model_totals_describe(json_array_get(models, i), &line);
        cell_markdown(&shown, buffer_slice(&line));
        printf("%s.\n", buffer_text(report->is_markdown ? &shown : &line));
    }
    json_decref(models);
    buffer_free(&line);
    buffer_free(&shown);
}

static void print_totals(const struct report *report)
{
    const struct summary *summary = &report->summary;
    const struct summary_row *total = &summary->total;
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE], first[TIME_TEXT_SIZE], last[TIME_TEXT_SIZE];

    if (report->shown < summary->row_count)
        printf("And %zu more.\n", summary->row_count - report->shown);
    printf("%zu host%s: %" PRIu64 " allowed, %" PRIu64 " blocked, %s up, %s down.\n",
           summary->row_count, summary->row_count == 1 ? "" : "s", passed(total),
           total->attempts[OUTCOME_BLOCK], size_format(total->bytes_up, up),
           size_format(total->bytes_down, down));
    if (total->attempts[OUTCOME_WOULD_BLOCK])
        printf("Of those allowed, %" PRIu64 " would be blocked without `policy audit`.\n",
               total->attempts[OUTCOME_WOULD_BLOCK]);
    print_models(report);
    printf("From %s to %s.\n", time_format(total->first_ms, first),
           time_format(total->last_ms, last));
}

static void print_columns(struct report *report)
{
    struct grid *grid = grid_new((const char *const[]){"HOST", ">ALLOWED", ">BLOCKED", ">UP",
                                                       ">DOWN", "FIRST", "LAST", "RULE", NULL});
    char size[SIZE_TEXT_SIZE], time[TIME_TEXT_SIZE];

    for (size_t i = 0; i < report->shown; i++) {
        const struct summary_row *row = report->summary.rows[i];
        uint64_t blocked = row->attempts[OUTCOME_BLOCK];

        grid_cell(grid, COLOUR_NONE, "%s", row->host);
        grid_cell(grid, row->attempts[OUTCOME_WOULD_BLOCK] ? COLOUR_YELLOW : COLOUR_NONE,
                  "%" PRIu64, passed(row));
        grid_cell(grid, blocked ? COLOUR_RED : COLOUR_NONE, "%" PRIu64, blocked);
        grid_cell(grid, COLOUR_NONE, "%s", size_format(row->bytes_up, size));
        grid_cell(grid, COLOUR_NONE, "%s", size_format(row->bytes_down, size));
        grid_cell(grid, COLOUR_DIM, "%s", moment(report, row->first_ms, time));
        grid_cell(grid, COLOUR_DIM, "%s", moment(report, row->last_ms, time));
        grid_cell(grid, COLOUR_NONE, "%s", explain(report, row));
    }
    grid_print(grid, stdout);
    putchar('\n');
    print_totals(report);
}

static void print_markdown(struct report *report)
{
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE], first[TIME_TEXT_SIZE], last[TIME_TEXT_SIZE];
    struct buffer line = {0};

    puts("### Network traffic\n\n"
         "| Host | Allowed | Blocked | Up | Down | First seen | Last seen | Rule |\n"
         "|---|--:|--:|--:|--:|---|---|---|");
    for (size_t i = 0; i < report->shown; i++) {
        const struct summary_row *row = report->summary.rows[i];
        const char *bold = row->attempts[OUTCOME_BLOCK] ? "**" : "";

        buffer_clear(&line);
        cell_markdown(&line, slice_of(row->host));
        buffer_printf(&line, " | %" PRIu64 " | %s%" PRIu64 "%s | %s | %s | %s | %s | ", passed(row),
                      bold, row->attempts[OUTCOME_BLOCK], bold, size_format(row->bytes_up, up),
                      size_format(row->bytes_down, down), moment(report, row->first_ms, first),
                      moment(report, row->last_ms, last));
        cell_markdown(&line, slice_of(explain(report, row)));
        printf("| %s |\n", buffer_text(&line));
    }
    putchar('\n');
    print_totals(report);
    buffer_free(&line);
}

static void print_csv(struct report *report)
{
    char first[TIME_TEXT_SIZE], last[TIME_TEXT_SIZE];
    struct buffer *line = &report->text;

    puts("host,allowed,blocked,would_block,bytes_up,bytes_down,first_seen,last_seen,rule,reason");
    for (size_t i = 0; i < report->shown; i++) {
        const struct summary_row *row = report->summary.rows[i];

        cell_csv(line, slice_of(row->host));
        buffer_printf(line, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,%s,",
                      row->attempts[OUTCOME_ALLOW], row->attempts[OUTCOME_BLOCK],
                      row->attempts[OUTCOME_WOULD_BLOCK], row->bytes_up, row->bytes_down,
                      time_format(row->first_ms, first), time_format(row->last_ms, last));
        cell_csv(line, slice_of(row->rule));
        cell_csv(line, slice_of(reason_name(row->reason)));
        cell_csv_print_row(line);
    }
}

/* Row by row: a tree of so many objects would take several times the memory of the summary. */
static void print_as_json(struct report *report)
{
    summary_row_json(&report->summary.total, &report->text);
    printf("{\"records\":%" PRIu64 ",\"total\":%s,\"hosts\":[", report->summary.records,
           buffer_text(&report->text));
    for (size_t i = 0; i < report->shown; i++) {
        buffer_clear(&report->text);
        summary_row_json(report->summary.rows[i], &report->text);
        printf("%s%s", i ? "," : "", buffer_text(&report->text));
    }

    json_t *models = model_totals_list(report->summary.models);

    fputs("],\"models\":", stdout);
    json_dumpf(models, stdout, JSON_COMPACT | JSON_REAL_PRECISION(15));
    puts("}");
    json_decref(models);
}

static void print_report(struct report *report, const struct invocation *invocation, uint64_t limit)
{
    bool markdown = flag_given(invocation, "markdown");

    if (markdown && limit == UINT64_MAX)
        limit = MARKDOWN_ROWS;
    report->is_markdown = markdown;
    if (report->earlier_lives)
        notice("this leaves out %zu earlier sandbox%s of that name; see --instance %s, or "
               "--instance all",
               report->earlier_lives, report->earlier_lives == 1 ? "" : "es",
               report->earlier_instance);
    summary_finish(&report->summary);
    report->shown = limit < report->summary.row_count ? limit : report->summary.row_count;
    if (invocation->json) {
        print_as_json(report);
    } else if (flag_given(invocation, "csv")) {
        print_csv(report);
    } else if (report->summary.row_count == 0) {
        puts("The log holds no such traffic.");
    } else {
        read_rule_texts(report, &invocation->state);
        (markdown ? print_markdown : print_columns)(report);
    }
}

static void add_entry(void *report, const struct log_entry *entry)
{
    summary_add(&((struct report *)report)->summary, entry);
}

static void start_over(void *context, const char *instance)
{
    struct report *report = context;

    report->earlier_lives++;
    snprintf(report->earlier_instance, sizeof(report->earlier_instance), "%s", instance);
    summary_free(&report->summary);
}

int log_command_summary(struct invocation *invocation)
{
    struct report report = {0};
    struct filter filter;
    struct diag diag;
    uint64_t limit;
    int status = EXIT_DONE;

    if (!filter_parse(&filter, invocation, invocation->operands[0], &diag) ||
        !cell_read_options(invocation, &limit, &diag))
        status = fail_with(EXIT_USAGE, &diag);
    else if (flag_given(invocation, "packages"))
        status = summary_packages_print(invocation, &filter, limit, &diag)
                     ? EXIT_DONE
                     : fail_with(EXIT_REFUSED, &diag);
    else if (!filter_scan_last_life(&filter, &invocation->state, add_entry, start_over, &report,
                                    &diag))
        status = fail_with(EXIT_REFUSED, &diag);
    else
        print_report(&report, invocation, limit);
    json_decref(report.rule_texts);
    buffer_free(&report.text);
    summary_free(&report.summary);
    filter_free(&filter);
    return status;
}
