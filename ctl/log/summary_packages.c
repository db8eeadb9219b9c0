#include "ctl/log/summary_packages.h"

#include <inttypes.h>
#include <stdlib.h>

#include "api/package.h"
#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/log/columns.h"
#include "log/actions.h"

enum { ROWS_MAX = 200000 };
enum column { COLUMN_API, COLUMN_PACKAGE, COLUMN_VERSION, COLUMN_OUTCOME, COLUMN_DETAIL, COLUMNS };

static const char *const column_keys[COLUMNS] = {"api", "package", "version", "outcome", "detail"};

struct listing {
    struct table rows; /* each is its own key: the cells, made printable, with tabs between */
    uint64_t omitted;  /* records */
};

/* NULL for a record that tells nothing of the kind. */
static const char *outcome_of(const struct record *record, const struct api_action *action)
{
    struct slice path = record->path;

    if (record->verdict == OUTCOME_BLOCK)
        return "refused";
    if (slice_equals(record->kind, SLICE(RECORD_KIND_WITHHELD)))
        return "withheld";
    if (!action->facts[FACT_VERSION].length || !slice_equals(record->method, SLICE("GET")) ||
        slice_take_suffix(&path, SLICE(".metadata")) || slice_take_suffix(&path, SLICE("/json")))
        return NULL;
    /* Mirrors redirect to where they store their files. */
    return record->status >= 200 && record->status < 400 && !record->reason ? "downloaded" : NULL;
}

static void add_row(struct listing *listing, const struct slice cells[COLUMNS])
{
    struct buffer row = {0};

    for (size_t i = 0; i < COLUMNS; i++) {
        buffer_append(&row, slice_of(i ? "\t" : ""));
        text_printable(&row, cells[i]);
    }

    bool is_new = !table_get(&listing->rows, buffer_slice(&row));

    if (is_new && listing->rows.count < ROWS_MAX) {
        char *text = xstrdup(buffer_text(&row));

        table_put(&listing->rows, slice_of(text), text);
    } else if (is_new) {
        listing->omitted++;
    }
    buffer_free(&row);
}

static void add_entry(void *listing, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct api_actions actions = {0};
    const char *outcome;

    if (record->event == EVENT_REQUEST && package_registry_of(api_named(record->api)) &&
        record_actions(record, &actions) && actions.count &&
        (outcome = outcome_of(record, actions.at)))
        add_row(listing, (struct slice[COLUMNS]){record->api, actions.at->facts[FACT_PACKAGE],
                                                 actions.at->facts[FACT_VERSION], slice_of(outcome),
                                                 record->detail});
    api_actions_free(&actions);
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void print_json_rows(char *const *rows, size_t count, uint64_t omitted)
{
    struct buffer out = {0};

    fputs("{\"packages\":[", stdout);
    for (size_t i = 0; i < count; i++) {
        struct slice rest = slice_of(rows[i]);

        buffer_clear(&out);
        for (size_t j = 0; j < COLUMNS; j++) {
            struct slice cell = slice_split(&rest, '\t');

            if (!cell.length)
                continue;
            buffer_printf(&out, "%c\"%s\":", j ? ',' : '{', column_keys[j]);
            text_json(&out, cell);
        }
        printf("%s%s}", i ? "," : "", buffer_text(&out));
    }
    printf("],\"omitted\":%" PRIu64 "}\n", omitted);
    buffer_free(&out);
}

static void print_csv_rows(char *const *rows, size_t count)
{
    struct buffer line = {0};

    puts("api,package,version,outcome,detail");
    for (size_t i = 0; i < count; i++) {
        struct slice rest = slice_of(rows[i]);

        for (size_t j = 0; j < COLUMNS; j++)
            cell_csv(&line, slice_split(&rest, '\t'));
        cell_csv_print_row(&line);
    }
    buffer_free(&line);
}

static void print_markdown_rows(char *const *rows, size_t count)
{
    struct buffer line = {0};

    puts("### Packages\n\n| Registry | Package | Version | Outcome | Detail "
         "|\n|---|---|---|---|---|");
    for (size_t i = 0; i < count; i++) {
        struct slice rest = slice_of(rows[i]);

        buffer_clear(&line);
        for (size_t j = 0; j < COLUMNS; j++) {
            buffer_append(&line, SLICE("| "));
            cell_markdown(&line, slice_split(&rest, '\t'));
            buffer_append_byte(&line, ' ');
        }
        printf("%s|\n", buffer_text(&line));
    }
    buffer_free(&line);
}

static void print_grid_rows(char *const *rows, size_t count)
{
    struct grid *grid = grid_new(
        (const char *const[]){"REGISTRY", "PACKAGE", "VERSION", "OUTCOME", "DETAIL", NULL});

    for (size_t i = 0; i < count; i++) {
        struct slice rest = slice_of(rows[i]);

        for (size_t j = 0; j < COLUMNS; j++) {
            struct slice cell = slice_split(&rest, '\t');
            bool refused = j == COLUMN_OUTCOME && slice_equals(cell, SLICE("refused"));

            grid_cell(grid, refused ? COLOUR_RED : COLOUR_NONE, "%.*s", SLICE_ARGS(cell));
        }
    }
    grid_print(grid, stdout);
}

static void print_listing(const struct listing *listing, const struct invocation *invocation,
                          uint64_t limit)
{
    char **rows = (char **)xcalloc(listing->rows.count + 1, sizeof(char *));
    size_t count = 0, cursor = 0;

    while ((rows[count] = table_next(&listing->rows, &cursor)))
        count++;
    qsort((void *)rows, count, sizeof(char *), by_text);

    size_t shown = limit < count ? limit : count;
    uint64_t omitted = listing->omitted + count - shown;

    if (invocation->json) {
        print_json_rows(rows, shown, omitted);
    } else if (flag_given(invocation, "csv")) {
        print_csv_rows(rows, shown);
    } else if (!count) {
        puts("The log names no package. It does under a rule with --api npm, pypi or crates.");
    } else {
        (flag_given(invocation, "markdown") ? print_markdown_rows : print_grid_rows)(rows, shown);
        if (omitted)
            printf("\nAnd %" PRIu64 " more.\n", omitted);
    }
    free((void *)rows);
}

bool summary_packages_print(const struct invocation *invocation, const struct filter *filter,
                            uint64_t limit, struct diag *diag)
{
    struct listing listing = {0};
    bool ok = filter_scan(filter, &invocation->state, add_entry, &listing, diag);

    if (ok)
        print_listing(&listing, invocation, limit);
    table_free(&listing.rows, free);
    return ok;
}
