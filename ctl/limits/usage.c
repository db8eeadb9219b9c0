#include "ctl/limits/usage.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/limits/usage_by_model.h"
#include "ctl/rules/policy_file.h"
#include "log/model_totals.h"
#include "rules/limit.h"

enum { BAR_WIDTH = 20, NEARLY_PERCENT = 80 };

/* One limit and how much of it is used. */
struct gauge {
    const char *sandbox;
    const struct limit_scope *scope;
    enum limit_kind kind;
    uint64_t used;
};

/* Where gauges go: into one or the other. */
struct sheet {
    const char *sandbox;
    int64_t now_ms;
    json_t *list;
    struct grid *grid;
};

/* Open flows and rates live only in the proxy, and are no budget. */
static bool is_cumulative(enum limit_kind kind)
{
    return kind < LIMIT_CONNECTIONS;
}

static int64_t window_end(enum limit_window window, int64_t now_ms)
{
    return (now_ms / limit_window_ms(window) + 1) * limit_window_ms(window);
}

static void list_gauge(const struct sheet *sheet, const struct gauge *gauge)
{
    const struct limit_scope *scope = gauge->scope;
    char time[TIME_TEXT_SIZE];
    json_t *entry = must(json_pack(
        "{s:s, s:s, s:o, s:s*, s:s*, s:s*}", "sandbox", gauge->sandbox, "kind",
        limit_kind_name(gauge->kind), "limit",
        limit_amount_to_json(gauge->kind, scope->caps[gauge->kind]), "host",
        scope->host ? pattern_text(scope->host) : NULL, "per",
        scope->window ? limit_window_name(scope->window) : NULL, "resets",
        scope->window ? time_format(window_end(scope->window, sheet->now_ms), time) : NULL));

    if (is_cumulative(gauge->kind))
        json_object_set_new(entry, "used", limit_amount_to_json(gauge->kind, gauge->used));
    json_array_append_new(sheet->list, entry);
}

static void add_amount(struct grid *grid, enum limit_kind kind, uint64_t amount)
{
    char text[DURATION_TEXT_SIZE];

    if (kind == LIMIT_REQUESTS || kind == LIMIT_CONNECTIONS || kind == LIMIT_TOKENS)
        grid_cell(grid, COLOUR_NONE, "%" PRIu64, amount);
    else if (kind == LIMIT_COST)
        grid_cell(grid, COLOUR_NONE, "%s", dollars_show(amount, text));
    else if (kind == LIMIT_DURATION)
        grid_cell(grid, COLOUR_NONE, "%s", duration_format((int64_t)amount, text));
    else
        grid_cell(grid, COLOUR_NONE, "%s%s", size_format(amount, text),
                  kind == LIMIT_RATE ? "/s" : "");
}

static void add_bar(struct grid *grid, uint64_t used, uint64_t cap)
{
    unsigned percent = used >= cap ? 100 : (unsigned)(100.0L * used / cap);
    enum colour which = percent < NEARLY_PERCENT ? COLOUR_GREEN : COLOUR_YELLOW;
    char bar[BAR_WIDTH + 1] = {0};

    memset(bar, '.', BAR_WIDTH);
    memset(bar, '#', percent * BAR_WIDTH / 100);
    grid_cell(grid, used >= cap ? COLOUR_RED : which, "[%s] %3u%%", bar, percent);
}

static void add_scope(const struct sheet *sheet, const struct gauge *gauge)
{
    const struct limit_scope *scope = gauge->scope;
    struct buffer words = {0};
    char text[DURATION_TEXT_SIZE];

    if (scope->host)
        buffer_printf(&words, " for %s", pattern_text(scope->host));
    if (strcmp(gauge->sandbox, sheet->sandbox) != 0)
        buffer_printf(&words, " shared with %s", gauge->sandbox);
    if (scope->window) {
        int64_t left_s = (window_end(scope->window, sheet->now_ms) - sheet->now_ms + 999) / 1000;

        buffer_printf(&words, " per %s, resets in %s", limit_window_name(scope->window),
                      duration_format(left_s * 1000, text));
    }
    grid_cell(sheet->grid, COLOUR_NONE, "%.*s", SLICE_ARGS(slice_trim(buffer_slice(&words))));
    buffer_free(&words);
}

static void draw_gauge(const struct sheet *sheet, const struct gauge *gauge)
{
    uint64_t cap = gauge->scope->caps[gauge->kind];
    bool measured = is_cumulative(gauge->kind);

    grid_cell(sheet->grid, COLOUR_NONE, "%s", limit_kind_name(gauge->kind));
    if (measured)
        add_amount(sheet->grid, gauge->kind, gauge->used);
    else
        grid_cell(sheet->grid, COLOUR_DIM, "-");
    if (cap == LIMIT_NONE)
        grid_cell(sheet->grid, COLOUR_DIM, "no limit");
    else
        add_amount(sheet->grid, gauge->kind, cap);
    if (measured && cap != LIMIT_NONE)
        add_bar(sheet->grid, gauge->used, cap);
    else
        grid_cell(sheet->grid, COLOUR_NONE, "%s", "");
    add_scope(sheet, gauge);
}

/* With `totals`, upload, download and requests get a row even without a limit. */
static void show_scope(const struct sheet *sheet, const char *sandbox,
                       struct usage_file *usage_file, const struct limit_scope *scope, bool totals)
{
    const struct tally *tally = usage_file_find(usage_file, scope->key);

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        struct gauge gauge = {sandbox, scope, kind,
                              limit_used_at(kind, scope, tally, sheet->now_ms)};

        if (scope->caps[kind] != LIMIT_NONE ||
            (totals && kind >= LIMIT_UPLOAD && kind <= LIMIT_REQUESTS) ||
            (totals && limit_is_on_models(kind) && gauge.used))
            (sheet->grid ? draw_gauge : list_gauge)(sheet, &gauge);
    }
}

static bool show_sandbox(const struct sheet *sheet, const struct state *state,
                         const struct ruleset *rules, struct diag *diag)
{
    const struct limit_set *set = policy_limits(rules->policy);
    const struct limit_scope *whole = limit_set_find(set, 0);
    struct usage_file *usage_file = usage_file_load(state, rules->sandbox, diag);
    struct limit_scope unlimited = {0};

    if (!usage_file)
        return false;
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
        unlimited.caps[kind] = LIMIT_NONE;
    show_scope(sheet, rules->sandbox, usage_file, whole ? whole : &unlimited,
               sheet->grid && strcmp(rules->sandbox, sheet->sandbox) == 0);
    for (size_t i = 0; i < set->count; i++)
        if (&set->scopes[i] != whole)
            show_scope(sheet, rules->sandbox, usage_file, &set->scopes[i], false);
    usage_file_unmap(usage_file);
    return true;
}

bool usage_list_budgets(const struct state *state, const struct ruleset *rules, json_t *list,
                        struct diag *diag)
{
    struct sheet sheet = {.sandbox = rules->sandbox, .now_ms = clock_wall_ms(), .list = list};

    return policy_limits(rules->policy)->count == 0 || show_sandbox(&sheet, state, rules, diag);
}

static void print_sheet(struct grid *grid, const json_t *models)
{
    struct buffer line = {0};

    grid_print(grid, stdout);
    for (size_t i = 0; i < json_array_size(models); i++) {
        buffer_append(&line, slice_of(i ? "" : "\n"));
        model_totals_describe(json_array_get(models, i), &line);
        buffer_append_byte(&line, '\n');
    }
    fputs(buffer_text(&line), stdout);
    buffer_free(&line);
}

int usage_show(const struct invocation *invocation)
{
    static const char *const headings[] = {"WHAT", ">USED", ">ALLOWED", "", "", NULL};
    struct sheet sheet = {.sandbox = invocation->sandbox, .now_ms = clock_wall_ms()};
    struct ruleset *rules;
    struct usage usage;
    struct diag diag;
    bool ok = true;

    if (!usage_file_read(&invocation->state, invocation->sandbox, &usage, &diag) ||
        !(rules = policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag)))
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        sheet.list = must(json_array());
    else
        sheet.grid = grid_new(headings);
    for (const struct ruleset *owner = rules; ok && owner; owner = owner->parent)
        ok = show_sandbox(&sheet, &invocation->state, owner, &diag);

    json_t *models = usage.tokens ? usage_by_model(invocation, usage.tokens) : must(json_array());

    if (sheet.grid)
        print_sheet(sheet.grid, models);
    else if (ok)
        print_json(json_pack(
            "{s:I, s:I, s:I, s:I, s:o, s:o, s:o, s:O}", "upload", (json_int_t)usage.upload,
            "download", (json_int_t)usage.download, "requests", (json_int_t)usage.requests,
            "tokens", (json_int_t)usage.tokens, "cost",
            limit_amount_to_json(LIMIT_COST, usage.cost), "models", json_incref(models), "limits",
            limit_set_to_json(policy_limits(rules->policy), false), "budgets", sheet.list));
    json_decref(models);
    json_decref(sheet.list);
    policy_file_ruleset_free(rules);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}
