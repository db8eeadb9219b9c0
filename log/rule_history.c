/* A small change to a large policy must be cheap, so rules are compared as text, and only those
 * that differ are parsed. */
#include "log/rule_history.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/store/sandbox.h"
#include "common/table.h"
#include "common/text.h"
#include "common/units.h"
#include "content/json_text.h"
#include "rules/policy.h"

#define HISTORY_FILE "history.jsonl"

enum {
    HISTORY_MAX_BYTES = 8 * POLICY_MAX_BYTES,
    PART_MAX = RECORD_LINE_MAX / 4, /* for the rules of a record, and again for its settings */
    DUMP_FLAGS = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15),
    DELETE = 0x7f, /* the one control character that jansson does not escape */
};

struct line {
    struct slice text, origin;
    bool stays;  /* in the history */
    bool logged; /* as added or removed */
};

struct lines {
    struct line *at;
    size_t count, capacity;
};

struct comparison {
    struct buffer file, policy;
    json_t *old_settings, *settings;
    struct lines old, fresh; /* the history's rules, and those of the policy that it lacks */
};

/* The records of one change, as they fill. */
struct output {
    struct record record;
    struct buffer added, removed;
    record_sink *write;
    void *context;
    bool wrote;
};

static void lines_add(struct lines *lines, struct line line)
{
    if (lines->count == lines->capacity) {
        lines->capacity = 2 * lines->capacity + 16;
        lines->at = xreallocarray(lines->at, lines->capacity, sizeof(*lines->at));
    }
    lines->at[lines->count++] = line;
}

static json_t *parse(struct slice text)
{
    return text.length ? json_loadb(text.data, text.length, JSON_DECODE_ANY, NULL) : NULL;
}

static bool parse_rule(struct slice text, struct rule *rule)
{
    json_t *json = parse(text);
    bool parsed = json && rule_parse(json, rule, NULL, NULL);

    json_decref(json);
    return parsed;
}

/* Drops the reference. The caller frees the text, which is printable, as the log's lines are. */
static char *dump(json_t *json)
{
    char *text = must(json_dumps(must(json), DUMP_FLAGS));

    json_decref(json);
    if (!strchr(text, DELETE))
        return text;

    struct buffer escaped = {0};

    for (const char *at = text; *at; at++)
        buffer_append(&escaped, *at == DELETE ? SLICE("\\u007f") : (struct slice){at, 1});
    free(text);
    text = slice_dup(buffer_slice(&escaped));
    buffer_free(&escaped);
    return text;
}

static bool fits_record(json_t *json)
{
    char *text = dump(json_incref(json));
    bool fits = strlen(text) <= PART_MAX;

    free(text);
    return fits;
}

/* Other rules and presets change these two members, and it stays the rule that it was. */
static char *key_of(const struct rule *rule)
{
    json_t *json = rule_to_json(rule);

    json_object_del(json, "shadowed_until");
    json_object_del(json, "source");
    return dump(json);
}

/* A file that is missing, damaged or from a newer version reads as an empty history. */
static void read_history(struct comparison *comparison, const struct state *state,
                         const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];

    state_read(state, sandbox_path(sandbox, HISTORY_FILE, path), HISTORY_MAX_BYTES,
               &comparison->file, NULL);

    struct slice rest = buffer_slice(&comparison->file), origin = {0};
    json_t *head = parse(slice_split(&rest, '\n')), *settings = json_object_get(head, "settings");
    bool sound =
        json_integer_value(json_object_get(head, "version")) == 1 && json_is_object(settings);

    comparison->old_settings = sound ? json_incref(settings) : must(json_object());
    json_decref(head);
    while (sound && rest.length) {
        struct slice text = slice_split(&rest, '\n');

        if (slice_starts_with(text, SLICE("{\"time\":")))
            origin = text;
        else if (origin.length)
            lines_add(&comparison->old, (struct line){.text = text, .origin = origin});
    }
}

static void append_without_spaces(struct buffer *out, struct slice json)
{
    char *start = buffer_reserve(out, json.length), *at = start;
    bool quoted = false, escaped = false;

    for (size_t i = 0; i < json.length; i++) {
        char c = json.data[i];

        if (quoted || (unsigned char)c > ' ')
            *at++ = c;
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    buffer_commit(out, (size_t)(at - start));
}

static void match_rules(struct comparison *comparison, struct slice rules)
{
    struct table by_text = {0};

    for (size_t i = 0; i < comparison->old.count; i++)
        table_put(&by_text, comparison->old.at[i].text, &comparison->old.at[i]);
    for (struct slice text; json_text_next_element(&rules, &text);) {
        struct line *known = table_get(&by_text, text);

        if (!known)
            lines_add(&comparison->fresh,
                      (struct line){.text = text, .stays = true, .logged = true});
        else
            known->stays = true;
    }
    /* A policy may have one rule twice. */
    for (size_t i = 0; i < comparison->old.count; i++) {
        struct line *line = &comparison->old.at[i];

        if (by_text.count < comparison->old.count)
            line->stays = ((struct line *)table_get(&by_text, line->text))->stays;
        line->logged = !line->stays;
    }
    table_free(&by_text, NULL);
}

/* Returns true if the two are the same. */
static bool compare(struct comparison *comparison, const struct state *state, const char *sandbox,
                    struct slice policy)
{
    struct buffer name = {0};
    struct slice rules = {0};

    *comparison = (struct comparison){.settings = must(json_object())};
    read_history(comparison, state, sandbox);
    append_without_spaces(&comparison->policy, policy);
    for (struct slice rest = buffer_slice(&comparison->policy), key, value;
         json_text_next_member(&rest, &key, &value); buffer_clear(&name)) {
        json_text_decode(key, &name);
        if (json_text_equals(key, SLICE("rules")))
            rules = value;
        else if (!json_text_equals(key, SLICE("version")) &&
                 !json_text_equals(key, SLICE("$schema")))
            json_object_set_new(comparison->settings, buffer_text(&name), parse(value));
    }
    buffer_free(&name);
    match_rules(comparison, rules);
    for (size_t i = 0; i < comparison->old.count; i++)
        if (!comparison->old.at[i].stays)
            return false;
    return !comparison->fresh.count && json_equal(comparison->settings, comparison->old_settings);
}

static void comparison_free(struct comparison *comparison)
{
    buffer_free(&comparison->file);
    buffer_free(&comparison->policy);
    json_decref(comparison->old_settings);
    json_decref(comparison->settings);
    free(comparison->old.at);
    free(comparison->fresh.at);
}

/* An old rule that the policy no longer has in that spelling. */
struct candidate {
    char *key;
    struct line *line;
    int64_t shadowed_until_ms; /* 0 if that is past */
};

static bool read_candidate(struct line *line, int64_t now_ms, struct candidate *candidate)
{
    struct rule rule;

    if (!parse_rule(line->text, &rule))
        return false;
    *candidate = (struct candidate){key_of(&rule), line,
                                    rule.shadowed_until_ms > now_ms ? rule.shadowed_until_ms : 0};
    rule_clear(&rule);
    return true;
}

/* A rule that is only spelt anew, or shadowed, keeps its origin. */
static void follow_respelt_rules(struct comparison *comparison, int64_t now_ms)
{
    struct candidate *candidates = xcalloc(comparison->old.count + 1, sizeof(*candidates)), now;
    struct table by_key = {0};
    size_t count = 0;

    for (size_t i = 0; comparison->fresh.count && i < comparison->old.count; i++)
        if (!comparison->old.at[i].stays &&
            read_candidate(&comparison->old.at[i], now_ms, &candidates[count])) {
            table_put(&by_key, slice_of(candidates[count].key), &candidates[count]);
            count++;
        }
    for (size_t i = 0; count && i < comparison->fresh.count; i++) {
        if (!read_candidate(&comparison->fresh.at[i], now_ms, &now))
            continue;

        const struct candidate *then = table_get(&by_key, slice_of(now.key));

        if (then) {
            now.line->origin = then->line->origin;
            now.line->logged = then->line->logged =
                now.shadowed_until_ms != then->shadowed_until_ms;
        }
        free(now.key);
    }
    table_free(&by_key, NULL);
    while (count)
        free(candidates[--count].key);
    free(candidates);
}

static struct slice close_list(struct buffer *list)
{
    if (buffer_length(list))
        buffer_append_byte(list, ']');
    return buffer_slice(list);
}

static void flush(struct output *output)
{
    struct record *record = &output->record;

    record->added = close_list(&output->added);
    record->removed = close_list(&output->removed);
    if (record->added.length || record->removed.length || record->settings.length) {
        output->write(output->context, record);
        output->wrote = true;
    }
    record->settings = SLICE("");
    buffer_clear(&output->added);
    buffer_clear(&output->removed);
}

static char *describe_rule(const struct rule *rule)
{
    json_t *json = must(json_pack("{ss}", "id", rule->id));

    json_object_update_new(json, rule_to_json(rule));

    char *text = dump(json);

    if (strlen(text) <= PART_MAX)
        return text;
    free(text);
    return dump(json_pack("{ss ss ss sb}", "id", rule->id, "action", rule_action_name(rule->action),
                          rule->pattern->kind == PATTERN_RANGE ? "cidr" : "host",
                          rule->pattern->text, "truncated", true));
}

/* A rule that has expired by `now_ms` went by itself. */
static void log_rules(struct output *output, struct buffer *list, const struct lines *lines,
                      int64_t now_ms)
{
    struct rule rule;

    for (size_t i = 0; i < lines->count; i++) {
        if (!lines->at[i].logged || !parse_rule(lines->at[i].text, &rule))
            continue;
        if (!rule_has_expired(&rule, now_ms)) {
            char *text = describe_rule(&rule);

            if (buffer_length(&output->added) + buffer_length(&output->removed) + strlen(text) >
                PART_MAX)
                flush(output);
            buffer_append_byte(list, buffer_length(list) ? ',' : '[');
            buffer_append(list, slice_of(text));
            free(text);
        }
        rule_clear(&rule);
    }
}

/* The new value of each setting that changed, or null. NULL if none did. */
static char *describe_settings(const struct comparison *comparison)
{
    json_t *changed = must(json_object()), *value;
    const char *key;

    json_object_foreach (comparison->old_settings, key, value)
        if (!json_object_get(comparison->settings, key))
            json_object_set_new(changed, key, json_null());
    json_object_foreach (comparison->settings, key, value)
        if (!json_equal(value, json_object_get(comparison->old_settings, key)))
            json_object_set(changed, key, value);
    if (!fits_record(changed))
        json_object_set_new(changed, "limits", json_pack("{sb}", "truncated", true));
    if (json_object_size(changed) && fits_record(changed))
        return dump(changed);
    json_decref(changed);
    return NULL;
}

static void format_origin(const struct record *change, struct buffer *out)
{
    static const char *const keys[] = {"detail", "user", "login", "note"};
    const struct slice values[] = {slice_take(change->detail, RECORD_WORD_MAX), change->user,
                                   change->login, change->note};
    char time[TIME_TEXT_SIZE];

    buffer_printf(out, "{\"time\":\"%s\"", time_format(clock_wall_ms(), time));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (values[i].length) {
            buffer_printf(out, ",\"%s\":", keys[i]);
            text_json(out, slice_take(values[i], RECORD_PROSE_MAX));
        }
    buffer_append_byte(out, '}');
}

static void format_lines(const struct lines *lines, struct slice own_origin, struct buffer *out)
{
    const char *last = NULL;

    for (size_t i = 0; i < lines->count; i++) {
        const struct line *line = &lines->at[i];
        struct slice origin = line->origin.length ? line->origin : own_origin;

        if (!line->stays)
            continue;
        if (origin.data != last)
            buffer_printf(out, "%.*s\n", SLICE_ARGS(origin));
        last = origin.data;
        buffer_append(out, line->text);
        buffer_append_byte(out, '\n');
    }
}

/* If this fails, the next change tells of these rules again. */
static void save(const struct comparison *comparison, const struct state *state,
                 const char *sandbox, const struct record *change)
{
    char path[SANDBOX_PATH_SIZE];
    char *head = dump(json_pack("{si sO}", "version", 1, "settings", comparison->settings));
    struct buffer text = {0}, origin = {0};

    format_origin(change, &origin);
    buffer_printf(&text, "%s\n", head);
    format_lines(&comparison->old, buffer_slice(&origin), &text);
    format_lines(&comparison->fresh, buffer_slice(&origin), &text);
    state_write(state, sandbox_path(sandbox, HISTORY_FILE, path), buffer_slice(&text),
                STATE_VOLATILE, NULL);
    buffer_free(&origin);
    buffer_free(&text);
    free(head);
}

bool rule_history_update(const struct state *state, const char *sandbox, struct slice policy,
                         const struct record *change, record_sink *write, void *context)
{
    struct output output = {.record = *change, .write = write, .context = context};
    int64_t now_ms = clock_wall_ms();
    struct comparison comparison;

    /* Saving would bring back a folder that has been removed. */
    if (!compare(&comparison, state, sandbox, policy) && sandbox_exists(state, sandbox)) {
        char *settings = describe_settings(&comparison);

        output.record.sandbox = slice_of(sandbox);
        output.record.settings = slice_of(settings);
        follow_respelt_rules(&comparison, now_ms);
        log_rules(&output, &output.removed, &comparison.old, now_ms);
        log_rules(&output, &output.added, &comparison.fresh, 0);
        flush(&output);
        save(&comparison, state, sandbox, &output.record);
        free(settings);
    }
    buffer_free(&output.added);
    buffer_free(&output.removed);
    comparison_free(&comparison);
    return output.wrote;
}

bool rule_history_is_current(const struct state *state, const char *sandbox, struct slice policy)
{
    struct comparison comparison;
    bool same = compare(&comparison, state, sandbox, policy);

    comparison_free(&comparison);
    return same;
}

json_t *rule_history_load(const struct state *state, const char *sandbox)
{
    json_t *history = must(json_object()), *origin = NULL;
    struct comparison comparison = {0};
    struct candidate rule;

    read_history(&comparison, state, sandbox);
    for (size_t i = 0; i < comparison.old.count; i++) {
        struct line *line = &comparison.old.at[i];

        if (i == 0 || line->origin.data != line[-1].origin.data) {
            json_decref(origin);
            origin = parse(line->origin);
        }
        if (read_candidate(line, 0, &rule)) {
            json_object_set(history, rule.key, origin);
            free(rule.key);
        }
    }
    json_decref(origin);
    comparison_free(&comparison);
    return history;
}

json_t *rule_history_origin(const json_t *history, const struct rule *rule)
{
    char *key = key_of(rule);
    json_t *origin = json_object_get(history, key);

    free(key);
    return origin;
}
