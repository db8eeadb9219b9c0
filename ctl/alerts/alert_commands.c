/* `egressctl alert`: edits alerts.json, and has the daemon read it again. */
#include "common/store/alert_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/table.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "rules/limit.h"

static void describe_threshold(struct buffer *out, uint64_t bytes, const char *what)
{
    char size[SIZE_TEXT_SIZE];

    if (bytes)
        buffer_printf(out, "%s%s %s", buffer_length(out) ? " or " : "", size_format(bytes, size),
                      what);
}

/* The caller frees both descriptions. */
static char *describe_trigger(const struct alert *alert)
{
    char within[DURATION_TEXT_SIZE];
    struct buffer amount = {0};

    if (alert->kind == ALERT_NEW_HOST)
        return xstrdup("a new host");
    if (alert->kind == ALERT_BUDGET)
        return xstrdup("a budget at 80% and 100%");
    if (alert->kind == ALERT_APPROVAL)
        return xstrdup("a pending approval");
    if (alert->count)
        buffer_printf(&amount, "%" PRIu64 " denials", alert->count);
    describe_threshold(&amount, alert->bytes, "in all");
    describe_threshold(&amount, alert->upload, "up");
    describe_threshold(&amount, alert->download, "down");

    char *text =
        xasprintf("%s within %s", buffer_text(&amount), duration_format(alert->within_ms, within));

    buffer_free(&amount);
    return text;
}

/* The rest of a webhook's URL is its password. */
static char *webhook_origin(const struct alert *alert)
{
    char authority[AUTHORITY_TEXT_SIZE];
    struct webhook_url url;

    if (!webhook_url_parse(slice_of(alert->webhook), &url, NULL))
        return NULL;
    authority_format(&url.host, url.port == (url.tls ? 443 : 80) ? 0 : url.port, authority);
    return xasprintf("http%s://%s/...", url.tls ? "s" : "", authority);
}

static char *describe_receivers(const struct alert *alert)
{
    char *origin = webhook_origin(alert);
    char *text = xasprintf("the log%s%s%s", alert->syslog ? ", syslog" : "", origin ? ", " : "",
                           origin ? origin : "");

    free(origin);
    return text;
}

static json_t *public_json(const struct alert *alert)
{
    json_t *json = alert_to_json(alert);
    char *origin = webhook_origin(alert);

    if (origin)
        json_object_set_new(json, "webhook", json_string(origin));
    free(origin);
    return json;
}

static void describe(const struct alert *alert, struct buffer *out)
{
    char *trigger = describe_trigger(alert), *receivers = describe_receivers(alert);

    buffer_printf(out, "alert %" PRIu64 " on %s in %s, to %s", alert->id, trigger,
                  alert->sandbox[0] ? alert->sandbox : "any sandbox", receivers);
    free(trigger);
    free(receivers);
}

static bool read_flags(const struct invocation *invocation, struct alert *alert, struct diag *diag)
{
    json_t *json = must(json_object());
    bool read = true;

    json_object_set_new(json, "on", json_string(invocation->operands[0]));
    if (invocation->sandbox_given)
        json_object_set_new(json, "sandbox", json_string(invocation->sandbox));
    /* The flags are named after the keys of the file. */
    for (size_t i = 0; read && i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];

        if (argument->flag &&
            json_object_set_new(json, argument->flag->name,
                                argument->flag->value ? json_string(argument->value) : json_true()))
            read = diag_set(diag, "--%s: the value is not UTF-8", argument->flag->name);
    }
    read = read && limits_check_units(json, diag) && alert_from_json(json, alert, diag);
    json_decref(json);
    return read;
}

struct known_hosts {
    struct table table;
    struct buffer text;
};

static void note_host(void *context, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct known_hosts *known = context;
    size_t room = record->verdict == OUTCOME_BLOCK ? ALERT_HOSTS_MAX / 2 : ALERT_HOSTS_MAX;
    struct host host;

    if (record->event > EVENT_PACKET || known->table.count >= room ||
        table_get(&known->table, record->host) || !host_parse(record->host, &host, NULL))
        return;

    char *copy = slice_dup(record->host);

    table_put(&known->table, slice_of(copy), copy);
    buffer_printf(&known->text, "%s\n", host.text);
}

/* What the log already shows is not new. */
static bool seed_hosts(const struct state *state, const struct alert *alert, struct diag *diag)
{
    struct filter filter = {.sandbox = alert->sandbox[0] ? alert->sandbox : NULL};
    struct known_hosts known = {0};
    char path[ALERT_PATH_SIZE];

    buffer_append(&known.text, SLICE(ALERT_HOSTS_HEADING "\n"));

    bool seeded = filter_scan(&filter, state, note_host, &known, diag) &&
                  state_write(state, alert_hosts_path(alert, path), buffer_slice(&known.text),
                              STATE_DURABLE, diag);

    table_free(&known.table, free);
    buffer_free(&known.text);
    return seeded;
}

static bool add(const struct state *state, struct alert_list *list, struct alert *alert,
                struct diag *diag)
{
    struct buffer summary = {0};

    alert->id = 1;
    for (size_t i = 0; i < list->count; i++) {
        if (alert_is_like(&list->items[i], alert)) {
            alert->id = list->items[i].id;
            return true;
        }
        if (list->items[i].id >= alert->id)
            alert->id = list->items[i].id + 1;
    }
    if (list->count == ALERTS_MAX)
        return diag_set(diag, "there are %d alerts already; remove one first", ALERTS_MAX);
    list->items[list->count++] = *alert;
    buffer_append(&summary, SLICE("added "));
    describe(alert, &summary);

    bool added = (alert->kind != ALERT_NEW_HOST || seed_hosts(state, alert, diag)) &&
                 alert_list_write(state, list, diag) &&
                 change_publish(state, NULL, buffer_text(&summary), diag);

    buffer_free(&summary);
    return added;
}

int alert_command_add(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    struct alert_list list = {0};
    struct buffer text = {0};
    struct alert alert;
    struct diag diag;
    int status = EXIT_DONE;

    if (!read_flags(invocation, &alert, &diag))
        return fail_with(EXIT_USAGE, &diag);

    int lock = change_begin(state, &diag);

    if (lock < 0)
        return fail_with(EXIT_REFUSED, &diag);
    if (!alert_list_read(state, &list, &diag) || !add(state, &list, &alert, &diag)) {
        status = fail_with(EXIT_REFUSED, &diag);
    } else if (invocation->json) {
        print_json(public_json(&alert));
    } else {
        describe(&alert, &text);
        printf("Set %s\n", buffer_text(&text));
    }
    buffer_free(&text);
    alert_list_free(&list);
    close(lock);
    return status;
}

static void print_alerts(const struct alert_list *list)
{
    struct grid *grid = grid_new((const char *const[]){">ID", "ON", "SANDBOX", "TO", NULL});

    for (size_t i = 0; i < list->count; i++) {
        const struct alert *alert = &list->items[i];
        char *trigger = describe_trigger(alert), *receivers = describe_receivers(alert);

        grid_cell(grid, COLOUR_NONE, "%" PRIu64, alert->id);
        grid_cell(grid, COLOUR_NONE, "%s", trigger);
        grid_cell(grid, COLOUR_NONE, "%s", alert->sandbox[0] ? alert->sandbox : "(all)");
        grid_cell(grid, COLOUR_NONE, "%s", receivers);
        free(trigger);
        free(receivers);
    }
    grid_print(grid, stdout);
}

int alert_command_list(struct invocation *invocation)
{
    struct alert_list list;
    struct diag diag;
    int status = EXIT_DONE;

    if (!alert_list_read(&invocation->state, &list, &diag)) {
        status = fail_with(EXIT_REFUSED, &diag);
    } else if (invocation->json) {
        json_t *all = must(json_array());

        for (size_t i = 0; i < list.count; i++)
            json_array_append_new(all, public_json(&list.items[i]));
        print_json(all);
    } else if (list.count) {
        print_alerts(&list);
    } else {
        puts("No alerts are set. Add one with `egressctl alert add`.");
    }
    alert_list_free(&list);
    return status;
}

/* Moves the alert behind the end of the list. */
static bool take_out(struct alert_list *list, const char *text, struct buffer *summary,
                     struct diag *diag)
{
    uint64_t id = 0;
    size_t i = 0;

    if (!slice_to_number(slice_of(text), &id))
        id = 0;
    while (i < list->count && list->items[i].id != id)
        i++;
    if (i == list->count)
        return diag_quote(diag, slice_of(text), "is the id of no alert; see `egressctl alert ls`");

    struct alert alert = list->items[i];

    buffer_append(summary, buffer_length(summary) ? SLICE("; ") : SLICE("removed "));
    describe(&alert, summary);
    memmove(&list->items[i], &list->items[i + 1], (--list->count - i) * sizeof(alert));
    list->items[list->count] = alert;
    return true;
}

int alert_command_remove(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    char path[ALERT_PATH_SIZE];
    struct buffer summary = {0};
    struct alert_list list;
    struct diag diag;
    int lock = change_begin(state, &diag);

    if (lock < 0)
        return fail_with(EXIT_REFUSED, &diag);

    bool done = alert_list_read(state, &list, &diag);
    size_t before = list.count;

    for (size_t i = 0; done && i < invocation->operand_count; i++)
        done = take_out(&list, invocation->operands[i], &summary, &diag);
    done = done && alert_list_write(state, &list, &diag) &&
           change_publish(state, NULL, buffer_text(&summary), &diag);
    for (size_t i = list.count; done && i < before; i++)
        state_remove(state, alert_hosts_path(&list.items[i], path), NULL);
    if (done && !invocation->json)
        printf("R%s\n", buffer_text(&summary) + 1);
    buffer_free(&summary);
    alert_list_free(&list);
    close(lock);
    return done ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}
