#include "log/record.h"

#include "common/text.h"
#include "common/units.h"

const char *event_name(enum record_event event)
{
    static const char *const names[] = {"connect", "send",   "request",  "close", "dns",
                                        "packet",  "change", "approval", "alert", "daemon"};
    return names[event];
}

const char *via_name(enum via via)
{
    static const char *const names[] = {"",       "http",        "connect",
                                        "socks5", "transparent", "published"};
    return names[via];
}

const char *mode_name(enum mode mode)
{
    static const char *const names[] = {"", "intercept", "bypass", "tcp", "plain"};
    return names[mode];
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {"", "allow", "block", "would_block"};
    return names[outcome];
}

#define KEY(name) SLICE(",\"" name "\":")

static bool needs_escapes(struct slice text)
{
    bool needs = false;

    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        needs |= (c < ' ') | (c > '~') | (c == '"') | (c == '\\');
    }
    return needs;
}

/* For text that is known to need no escapes. */
static void put_plain(struct buffer *out, struct slice key, struct slice text)
{
    if (text.length == 0)
        return;
    size_t length = key.length + text.length + 2;
    char *at = mempcpy(buffer_reserve(out, length), key.data, key.length);

    at[0] = '"';
    memcpy(at + 1, text.data, text.length);
    at[text.length + 1] = '"';
    buffer_commit(out, length);
}

static void put_text(struct buffer *out, struct slice key, struct slice text, size_t limit)
{
    text = slice_take(text, limit);
    if (needs_escapes(text)) {
        buffer_append(out, key);
        text_json(out, text);
    } else {
        put_plain(out, key, text);
    }
}

static void put_number(struct buffer *out, struct slice key, uint64_t number, bool even_zero)
{
    if (number == 0 && !even_zero)
        return;
    buffer_append(out, key);
    /* Many readers of JSON have no larger integers. */
    buffer_append_number(out, number < INT64_MAX ? number : INT64_MAX);
}

/* Without endpoint_format(), whose printf is slow for something done in every record. */
static void put_client(struct buffer *out, const struct endpoint *client)
{
    bool brackets = client->address.family == AF_INET6;
    char text[ADDRESS_TEXT_SIZE];

    buffer_append(out, KEY("client"));
    buffer_append(out, brackets ? SLICE("\"[") : SLICE("\""));
    buffer_append(out, slice_of(address_format(&client->address, text)));
    buffer_append(out, brackets ? SLICE("]:") : SLICE(":"));
    buffer_append_number(out, client->port);
    buffer_append_byte(out, '"');
}

/* Once for people to paste, and once for programs, which should not have to parse a command. */
static void put_fix(struct buffer *out, struct slice packed)
{
    struct buffer command = {0};
    struct fix fix;

    if (fix_unpack(&fix, packed) && fix_format_command(&fix, &command) &&
        buffer_length(&command) <= RECORD_PROSE_MAX) {
        put_text(out, KEY("fix"), buffer_slice(&command), RECORD_PROSE_MAX);
        buffer_append(out, KEY("fix_args"));
        for (char separator = '['; packed.length; separator = ',') {
            buffer_append_byte(out, separator);
            text_json(out, fix_next_argument(&packed));
        }
        buffer_append_byte(out, ']');
    }
    buffer_free(&command);
}

/* `line` is NAME=VALUE, with tabs between. */
static void put_object(struct buffer *out, struct slice line)
{
    buffer_append_byte(out, '{');
    while (line.length) {
        struct slice value = slice_split(&line, '\t');

        text_json(out, slice_split(&value, '='));
        buffer_append_byte(out, ':');
        text_json(out, value);
        buffer_append(out, line.length ? SLICE(",") : SLICE(""));
    }
    buffer_append_byte(out, '}');
}

static void put_actions(struct buffer *out, const struct record *record)
{
    struct slice rest = slice_take(record->actions, RECORD_ACTIONS_MAX);

    put_text(out, KEY("api"), record->api, RECORD_WORD_MAX);
    buffer_append(out, KEY("actions"));
    buffer_append_byte(out, '[');
    while (rest.length) {
        put_object(out, slice_split(&rest, '\n'));
        buffer_append(out, rest.length ? SLICE(",") : SLICE(""));
    }
    buffer_append_byte(out, ']');
    put_number(out, KEY("actions_omitted"), record->actions_omitted, false);
}

static void put_usage(struct buffer *out, const struct model_usage *usage)
{
    char cost[DOLLARS_TEXT_SIZE];

    buffer_append(out, KEY("usage"));
    put_text(out, SLICE("{\"model\":"), usage->model, RECORD_WORD_MAX);
    put_number(out, KEY("input"), usage->input, true);
    put_number(out, KEY("output"), usage->output, true);
    put_number(out, KEY("cache_read"), usage->cache_read, true);
    put_number(out, KEY("cache_write"), usage->cache_write, true);
    if (usage->priced)
        buffer_printf(out, ",\"cost\":%s", dollars_format(usage->cost, cost));
    buffer_append(out, usage->estimated ? SLICE(",\"estimated\":true}") : SLICE("}"));
}

static void put_process(struct buffer *out, const struct record *record)
{
    put_number(out, KEY("pid"), record->pid, false);
    put_text(out, KEY("program"), record->program, RECORD_FILE_MAX);
    put_text(out, KEY("cwd"), record->cwd, RECORD_FILE_MAX);
}

static void put_attribution(struct buffer *out, const struct record *record)
{
    put_text(out, KEY("instance"), record->instance, RECORD_WORD_MAX);
    put_text(out, KEY("parent"), record->parent, RECORD_WORD_MAX);
    put_text(out, KEY("ancestors"), record->ancestors, RECORD_PROSE_MAX);
    if (record->labels.length) {
        buffer_append(out, KEY("labels"));
        put_object(out, slice_take(record->labels, RECORD_LABELS_MAX));
    }
}

static void put_json(struct buffer *out, struct slice key, struct slice json)
{
    if (json.length) {
        buffer_append(out, key);
        buffer_append(out, json);
    }
}

static void put_change(struct buffer *out, const struct record *record)
{
    put_text(out, KEY("login"), record->login, RECORD_WORD_MAX);
    put_text(out, KEY("note"), record->note, RECORD_PROSE_MAX);
    put_json(out, KEY("settings"), record->settings);
    put_json(out, KEY("removed"), record->removed);
    put_json(out, KEY("added"), record->added);
}

void record_format(const struct record *record, struct buffer *out)
{
    bool totals = record->event == EVENT_REQUEST || record->event == EVENT_CLOSE;
    char text[ADDRESS_TEXT_SIZE];

    put_plain(out, KEY("event"), slice_of(event_name(record->event)));
    put_text(out, KEY("sandbox"), record->sandbox, RECORD_WORD_MAX);
    put_text(out, KEY("run_of"), record->run_of, RECORD_WORD_MAX);
    if (record->instance.length | record->parent.length | record->labels.length)
        put_attribution(out, record);
    put_number(out, KEY("conn"), record->conn, false);
    if (record->client.address.family)
        put_client(out, &record->client);
    if (record->pid || record->cwd.length)
        put_process(out, record);
    put_plain(out, KEY("via"), slice_of(via_name(record->via)));
    put_text(out, KEY("host"), record->host, RECORD_WORD_MAX);
    put_number(out, KEY("port"), record->port, false);
    if (record->address.family)
        put_plain(out, KEY("address"), slice_of(address_format(&record->address, text)));
    put_plain(out, KEY("mode"), slice_of(mode_name(record->mode)));
    put_plain(out, KEY("verdict"), slice_of(outcome_name(record->verdict)));
    put_plain(out, KEY("reason"), slice_of(reason_name(record->reason)));
    put_text(out, KEY("rule"), record->rule, RECORD_WORD_MAX);
    put_text(out, KEY("method"), record->method, RECORD_WORD_MAX);
    put_text(out, KEY("path"), record->path, RECORD_PATH_MAX);
    if (record->api.length)
        put_actions(out, record);
    if (record->usage.model.length)
        put_usage(out, &record->usage);
    put_text(out, KEY("tools_removed"), record->tools_removed, RECORD_WORD_MAX);
    put_number(out, KEY("status"), record->status, false);
    put_number(out, KEY("bytes_up"), record->bytes_up, totals);
    put_number(out, KEY("bytes_down"), record->bytes_down, totals);
    put_number(out, KEY("ms"), record->ms, totals);
    put_text(out, KEY("capture"), record->capture, RECORD_WORD_MAX);
    if (record->event == EVENT_CHANGE) {
        put_text(out, KEY("command"), record->command, RECORD_PROSE_MAX);
        put_number(out, KEY("exit_status"), record->exit_status, record_has_exit_status(record));
    }
    put_text(out, KEY("kind"), record->kind, RECORD_WORD_MAX);
    put_text(out, KEY("detail"), record->detail, RECORD_PROSE_MAX);
    if (record->fix.length)
        put_fix(out, record->fix);
    put_text(out, KEY("user"), record->user, RECORD_WORD_MAX);
    if (record->event == EVENT_CHANGE)
        put_change(out, record);
    if (record->machine.length)
        put_text(out, KEY("machine"), record->machine, RECORD_WORD_MAX);
    put_number(out, KEY("count"), record->count, false);
}
