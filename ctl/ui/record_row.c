#include "ctl/ui/record_row.h"

#include <inttypes.h>

#include "common/text.h"
#include "common/units.h"
#include "log/actions.h"

bool record_row_is_shown(const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    if (record->event == EVENT_CONNECT)
        return record->mode != MODE_INTERCEPT && record->mode != MODE_PLAIN;
    if (record->event == EVENT_CLOSE)
        return record_owns_bytes(record) || (record->detail.length && record->mode != MODE_NONE) ||
               (record->detail.length && record->host.length == 0);
    return record->event != EVENT_SEND;
}

void record_row_destination(const struct record *record, struct buffer *out)
{
    bool has_port = record->port && record->port != 80 && record->port != 443;
    bool brackets =
        has_port && record->host.length && memchr(record->host.data, ':', record->host.length);

    buffer_append(out, slice_of(brackets ? "[" : ""));
    buffer_append(out, record->host);
    buffer_append(out, slice_of(brackets ? "]" : ""));
    if (has_port) {
        buffer_append_byte(out, ':');
        buffer_append_number(out, record->port);
    }
}

void record_row_fix(const struct record *record, struct buffer *out)
{
    struct fix fix = {0};

    if (fix_unpack(&fix, record->fix) && record->run_of.length &&
        slice_equals(fix_sandbox(&fix), record->sandbox) && !strstr(fix.packed, "\nremove\n")) {
        char *base = slice_dup(record->run_of);

        fix_move(&fix, base);
        free(base);
    }
    buffer_append_byte(out, '[');
    for (struct slice rest = fix_pack(&fix); rest.length;) {
        text_json(out, fix_next_argument(&rest));
        buffer_append(out, slice_of(rest.length ? "," : ""));
    }
    buffer_append_byte(out, ']');
}

static void add_word(struct buffer *out, struct slice word)
{
    buffer_append(out, word);
    if (word.length)
        buffer_append_byte(out, ' ');
}

static void add_size(struct buffer *out, uint64_t bytes)
{
    char text[SIZE_TEXT_SIZE];

    if (bytes)
        buffer_append(out, slice_of(size_format(bytes, text)));
}

static void put_verdict(const struct log_entry *entry, struct buffer *out)
{
    const struct record *record = &entry->record;

    if (record->event == EVENT_APPROVAL && slice_equals(record->kind, SLICE("pending")))
        buffer_append(out, SLICE("held"));
    else if (record->verdict == OUTCOME_WOULD_BLOCK)
        buffer_append(out, SLICE("would block"));
    else
        buffer_append(out, entry->verdict);
}

static void put_destination(const struct log_entry *entry, struct buffer *out)
{
    record_row_destination(&entry->record, out);
}

static void put_action(const struct log_entry *entry, struct buffer *out)
{
    record_describe_actions(&entry->record, out);
}

static void put_what(const struct log_entry *entry, struct buffer *out)
{
    const struct record *record = &entry->record;

    if (record->event != EVENT_REQUEST && record->event != EVENT_CHANGE)
        add_word(out, entry->event);
    add_word(out, record->kind.length || record->method.length ? record->kind : entry->mode);
    if (record_has_exit_status(record))
        buffer_printf(out, "%u ", record->exit_status);
    add_word(out, record->method);
    add_word(out, record->path);
}

static void put_note(const struct log_entry *entry, struct buffer *out)
{
    const struct record *record = &entry->record;

    if (record->count > 1)
        buffer_printf(out, "x%" PRIu64 " ", record->count);
    buffer_append(out, entry->reason);
    if (entry->reason.length && record->detail.length)
        buffer_append(out, SLICE(": "));
    add_word(out, record->detail);
    add_word(out, record->command);
}

static void put_status(const struct log_entry *entry, struct buffer *out)
{
    if (entry->record.status)
        buffer_append_number(out, entry->record.status);
}

static void put_sent(const struct log_entry *entry, struct buffer *out)
{
    add_size(out, entry->record.bytes_up);
}

static void put_received(const struct log_entry *entry, struct buffer *out)
{
    add_size(out, entry->record.bytes_down);
}

static void put_cost(const struct log_entry *entry, struct buffer *out)
{
    const struct model_usage *usage = &entry->record.usage;
    char text[DOLLARS_TEXT_SIZE];

    if (usage->model.length)
        buffer_append(out, slice_of(usage->priced ? dollars_show(usage->cost, text) : "no price"));
}

static const struct cell {
    const char *name;
    void (*put)(const struct log_entry *entry, struct buffer *out);
} cells[] = {
    {"verdict", put_verdict}, {"destination", put_destination},
    {"action", put_action},   {"what", put_what},
    {"note", put_note},       {"status", put_status},
    {"sent", put_sent},       {"received", put_received},
    {"cost", put_cost},
};

void record_row_text(const struct log_entry *entry, int64_t zone_ms, struct buffer *out)
{
    const struct record *record = &entry->record;
    size_t start = buffer_length(out);
    char time[TIME_TEXT_SIZE];

    add_word(out, slice_take(slice_of(time_format(record->time_ms + zone_ms, time)),
                             strlen("2000-01-01T00:00:00")));
    add_word(out, record->sandbox);
    add_word(out, record->program);
    add_word(out, record->cwd);
    add_word(out, record->usage.model);
    add_word(out, entry->address);
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        cells[i].put(entry, out);
        buffer_append_byte(out, ' ');
    }
    /* Or a sandbox could hide the rest of a row from the search. */
    for (char *at = out->data + out->start + start;
         (at = memchr(at, '\0', (size_t)(out->data + out->end - at)));)
        *at = ' ';
}

void record_row_json(const struct log_entry *entry, struct slice line, struct buffer *out)
{
    struct buffer text = {0};

    buffer_append(out, SLICE("{\"record\":"));
    buffer_append(out, line);
    buffer_append(out, SLICE(",\"fix_args\":"));
    record_row_fix(&entry->record, out);
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        buffer_clear(&text);
        cells[i].put(entry, &text);
        buffer_printf(out, ",\"%s\":", cells[i].name);
        text_json(out, slice_trim(buffer_slice(&text)));
    }
    buffer_append_byte(out, '}');
    buffer_free(&text);
}
