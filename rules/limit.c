#include "rules/limit.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"

static const char *const kind_names[LIMIT_KINDS] = {
    "bytes", "upload", "download", "requests", "duration", "tokens", "cost", "connections", "rate",
};

static const struct {
    const char *name;
    int64_t ms;
} windows[] = {{"", 0}, {"hour", 3600000}, {"day", 86400000}};

struct unit {
    const char *name;
    uint64_t size;
};

/* Largest first, and the last divides everything. */
static const struct unit size_units[] = {
    {"TB", 1000000000000}, {"GiB", 1 << 30}, {"GB", 1000000000}, {"MiB", 1 << 20},
    {"MB", 1000000},       {"kB", 1000},     {"KiB", 1 << 10},   {"B", 1},
};
static const struct unit time_units[] = {
    {"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1},
};

const char *limit_kind_name(enum limit_kind kind)
{
    return kind_names[kind];
}

uint64_t limit_used(enum limit_kind kind, struct usage usage)
{
    const uint64_t used[LIMIT_KINDS] = {
        [LIMIT_BYTES] = usage.upload + usage.download,
        [LIMIT_UPLOAD] = usage.upload,
        [LIMIT_DOWNLOAD] = usage.download,
        [LIMIT_REQUESTS] = usage.requests,
        [LIMIT_TOKENS] = usage.tokens,
        [LIMIT_COST] = usage.cost,
    };

    return used[kind];
}

uint64_t limit_used_at(enum limit_kind kind, const struct limit_scope *scope,
                       const struct tally *tally, int64_t now_ms)
{
    if (!tally || (scope->window && tally->window < now_ms / windows[scope->window].ms))
        return 0;
    if (kind != LIMIT_DURATION)
        return limit_used(kind, tally_usage(tally));

    int64_t started_ms = tally->started_ms;

    return started_ms > 0 && started_ms < now_ms ? (uint64_t)(now_ms - started_ms) : 0;
}

const char *limit_window_name(enum limit_window window)
{
    return windows[window].name;
}

int64_t limit_window_ms(enum limit_window window)
{
    return windows[window].ms;
}

bool limit_window_parse(struct slice text, enum limit_window *window, struct diag *diag)
{
    for (*window = WINDOW_HOUR; *window <= WINDOW_DAY; (*window)++)
        if (slice_equals_nocase(slice_trim(text), slice_of(windows[*window].name)))
            return true;
    *window = WINDOW_NONE;
    return diag_set(diag, "the window is `hour` or `day`");
}

static bool is_count(enum limit_kind kind)
{
    return kind == LIMIT_REQUESTS || kind == LIMIT_CONNECTIONS || kind == LIMIT_TOKENS;
}

static bool drop_suffix(struct slice *text, struct slice suffix)
{
    size_t rest = text->length - suffix.length;

    if (text->length < suffix.length || !slice_equals_nocase(slice_skip(*text, rest), suffix))
        return false;
    text->length = rest;
    return true;
}

/* Networks are sold in Mb/s, meaning bits. In a size, only the capital before it says so. */
static bool check_unit(enum limit_kind kind, struct slice text, struct diag *diag)
{
    struct slice rest = text, size = slice_trim(slice_split(&rest, '/'));
    const char *prefixes = kind == LIMIT_RATE ? "kKmMgGtT" : "KMGT";

    if (size.length < 2 || size.data[size.length - 1] != 'b')
        return true;
    size.length -= size.data[size.length - 2] == 'i' && size.length > 2 ? 2 : 1;
    return !size.data[size.length - 1] || !strchr(prefixes, size.data[size.length - 1]) ||
           diag_quote(diag, text,
                      kind == LIMIT_RATE
                          ? "could be bytes or bits; write the unit as in 10MB/s, or 10Mbit/s"
                          : "could be bytes or bits; write the unit as in 10MB, for bytes");
}

bool limits_check_units(const json_t *limits, struct diag *diag)
{
    const json_t *scoped = json_object_get(limits, "scoped");

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (!check_unit(
                kind, slice_of(json_string_value(json_object_get(limits, kind_names[kind]))), diag))
            return diag_prefix(diag, "\"%s\"", kind_names[kind]);
    for (size_t i = 0; i < json_array_size(scoped); i++)
        if (!limits_check_units(json_array_get(scoped, i), diag))
            return false;
    return true;
}

static bool parse_rate(struct slice text, uint64_t *rate, struct diag *diag)
{
    struct slice size = slice_trim(slice_split(&text, '/'));
    bool bits = drop_suffix(&size, SLICE("bit")) || drop_suffix(&size, SLICE("bits"));

    text = slice_trim(text);
    if (text.length && !slice_equals_nocase(text, SLICE("s")))
        return diag_set(diag, "a rate is a size a second, such as 1MB/s or 8Mbit/s");
    if (drop_suffix(&size, SLICE("bps")))
        return diag_set(diag, "write a rate as in 10MB/s for bytes, or 10Mbit/s for bits");
    if (!size_parse(size, rate, diag))
        return false;
    *rate /= bits ? 8 : 1;
    return *rate > 0 || diag_set(diag, "a rate of 0 would stall every flow; `none` lifts a limit");
}

static bool parse_number(enum limit_kind kind, struct slice text, uint64_t *cap, struct diag *diag)
{
    int64_t ms = 0;

    if (kind == LIMIT_COST)
        return dollars_parse(text, cap, diag);
    if (kind == LIMIT_TOKENS)
        return (text.length && !strchr("bB", text.data[text.length - 1]) &&
                size_parse(text, cap, NULL)) ||
               diag_set(diag,
                        "expected a number of tokens such as 200000, 500k or 1.5M, or `none`");
    if (is_count(kind))
        return slice_to_number(text, cap) ||
               diag_set(diag, "expected a whole number such as 1000, or `none`");
    if (kind == LIMIT_RATE)
        return parse_rate(text, cap, diag);
    if (kind != LIMIT_DURATION)
        return size_parse(text, cap, diag);
    if (!duration_parse(text, &ms, diag))
        return false;
    *cap = (uint64_t)ms;
    return true;
}

static bool parse_cap(enum limit_kind kind, struct slice text, uint64_t *cap, struct diag *diag)
{
    text = slice_trim(text);
    *cap = LIMIT_NONE;
    if (slice_equals_nocase(text, SLICE("none")))
        return true;
    if (!parse_number(kind, text, cap, diag))
        return false;
    return *cap <= LIMIT_LARGEST || diag_set(diag, "that is too large; `none` lifts a limit");
}

bool limit_parse(enum limit_kind kind, struct slice text, uint64_t *cap, struct diag *diag)
{
    return parse_cap(kind, text, cap, diag) && check_unit(kind, text, diag);
}

const char *limit_format(enum limit_kind kind, uint64_t cap, char text[LIMIT_TEXT_SIZE])
{
    const struct unit *unit = kind == LIMIT_DURATION ? time_units : size_units;

    if (cap == LIMIT_NONE)
        return memcpy(text, "none", sizeof "none");
    if (kind == LIMIT_COST)
        return dollars_format(cap, text);
    if (is_count(kind) || cap == 0) {
        snprintf(text, LIMIT_TEXT_SIZE, "%" PRIu64, cap);
        return text;
    }
    while (cap % unit->size != 0)
        unit++;
    snprintf(text, LIMIT_TEXT_SIZE, "%" PRIu64 "%.3s%s", cap / unit->size, unit->name,
             kind == LIMIT_RATE ? "/s" : "");
    return text;
}

/* Usage files store the result, so it may never change. */
uint64_t limit_scope_key(const struct pattern *host, enum limit_window window)
{
    if (!host)
        return window;
    return slice_hash(SLICE_HASH_START, slice_of(pattern_text(host))) << 3 | 4 | window;
}

const struct limit_scope *limit_set_find(const struct limit_set *set, uint64_t key)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->scopes[i].key == key)
            return &set->scopes[i];
    return NULL;
}

static struct limit_scope *add_scope(struct limit_set *set, const struct pattern *host,
                                     enum limit_window window)
{
    set->scopes = xreallocarray(set->scopes, set->count + 1, sizeof *set->scopes);

    struct limit_scope *scope = &set->scopes[set->count++];

    *scope = (struct limit_scope){.window = window, .key = limit_scope_key(host, window)};
    if (host)
        scope->host = must(pattern_parse(slice_of(pattern_text(host)), PATTERN_ALL_PORTS, NULL));
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
        scope->caps[kind] = LIMIT_NONE;
    return scope;
}

void limit_set_put(struct limit_set *set, const struct pattern *host, enum limit_window window,
                   enum limit_kind kind, uint64_t cap)
{
    const struct limit_scope *found = limit_set_find(set, limit_scope_key(host, window));
    struct limit_scope *scope =
        found ? &set->scopes[found - set->scopes] : add_scope(set, host, window);

    scope->caps[kind] = cap;
    for (size_t i = 0; i < LIMIT_KINDS; i++)
        if (scope->caps[i] != LIMIT_NONE)
            return;
    pattern_free(scope->host);
    set->count--;
    memmove(scope, scope + 1, (size_t)(set->scopes + set->count - scope) * sizeof *scope);
}

static struct slice string_of(const json_t *value)
{
    return (struct slice){json_string_value(value), json_string_length(value)};
}

static bool read_cap(enum limit_kind kind, const json_t *value, uint64_t *cap, struct diag *diag)
{
    char digits[LIMIT_TEXT_SIZE];

    if (json_is_string(value))
        return parse_cap(kind, string_of(value), cap, diag);
    if (kind == LIMIT_COST && json_is_real(value) && json_real_value(value) >= 0) {
        *cap = dollars_from_real(json_real_value(value));
        return true;
    }
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return diag_set(diag, "expected a whole number of 0 or more, or a string such as \"10MB\"");
    snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return parse_cap(kind, slice_of(digits), cap, diag);
}

/* Reads the member `key` into `scope`, whose caps must then be put into the set. */
static bool read_member(const char *key, const json_t *value, struct limit_scope *scope,
                        struct diag *diag)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (strcmp(key, kind_names[kind]) == 0)
            return read_cap(kind, value, &scope->caps[kind], diag);
    if (strcmp(key, "per") == 0)
        return limit_window_parse(string_of(value), &scope->window, diag);
    if (strcmp(key, "host") != 0)
        return diag_set(diag, "unknown key; a limit has bytes, upload, download, requests, "
                              "duration, tokens, cost, connections, rate, host and per");
    if (!json_is_string(value))
        return diag_set(diag, "expected a host pattern in quotes");
    scope->host = pattern_parse(string_of(value), PATTERN_ALL_PORTS, diag);
    return scope->host != NULL;
}

static bool merge_scope(struct limit_set *set, const struct limit_scope *scope, struct diag *diag)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        const struct limit_scope *same =
            limit_set_find(set, limit_scope_key(scope->host, scope->window));

        if (scope->caps[kind] == LIMIT_NONE)
            continue;
        if (same && same->caps[kind] != LIMIT_NONE)
            return diag_set(diag, "\"%s\" is set twice for this host and window; keep one",
                            kind_names[kind]);
        limit_set_put(set, scope->host, scope->window, kind, scope->caps[kind]);
    }
    return set->count <= LIMIT_SCOPES_MAX ||
           diag_set(diag, "a sandbox can have limits for at most %d pairs of host and window",
                    LIMIT_SCOPES_MAX);
}

static bool read_scope(struct limit_set *set, const json_t *object, const char *place, bool top,
                       struct diag *diag)
{
    struct limit_scope scope = {0};
    const char *key;
    json_t *value;
    bool ok = true;

    if (!json_is_object(object))
        return diag_set(diag, "%s: expected an object such as {\"upload\": \"10MB\"}", place);
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
        scope.caps[kind] = LIMIT_NONE;
    json_object_foreach ((json_t *)object, key, value)
        if (ok && !(top && strcmp(key, "scoped") == 0) && !read_member(key, value, &scope, diag))
            ok = diag_prefix(diag, "%s.%.40s", place, key);
    if (ok && !merge_scope(set, &scope, diag))
        ok = diag_prefix(diag, "%s", place);
    pattern_free(scope.host);
    return ok;
}

struct limit_set *limit_set_compile(const json_t *limits, struct diag *diag)
{
    struct limit_set *set = xcalloc(1, sizeof *set);
    const json_t *scoped = json_object_get(limits, "scoped");
    bool ok = !limits || read_scope(set, limits, "limits", true, diag);

    if (ok && scoped && !json_is_array(scoped))
        ok = diag_set(diag,
                      "limits.scoped: expected a list of limits, each with a host or a window");
    for (size_t i = 0; ok && i < json_array_size(scoped); i++) {
        char place[48];

        snprintf(place, sizeof place, "limits.scoped[%zu]", i);
        ok = read_scope(set, json_array_get(scoped, i), place, false, diag);
    }
    if (ok)
        return set;
    limit_set_free(set);
    return NULL;
}

void limit_set_free(struct limit_set *set)
{
    if (!set)
        return;
    for (size_t i = 0; i < set->count; i++)
        pattern_free(set->scopes[i].host);
    free(set->scopes);
    free(set);
}

json_t *limit_amount_to_json(enum limit_kind kind, uint64_t amount)
{
    return kind == LIMIT_COST ? json_real((double)amount / NANO_DOLLARS)
                              : json_integer((json_int_t)amount);
}

static json_t *scope_to_json(const struct limit_scope *scope, bool spelled)
{
    json_t *object = must(json_object());
    char text[LIMIT_TEXT_SIZE];

    if (scope->host)
        json_object_set_new(object, "host", must(json_string(pattern_text(scope->host))));
    if (scope->window)
        json_object_set_new(object, "per", json_string(limit_window_name(scope->window)));
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        uint64_t cap = scope->caps[kind];

        if (cap != LIMIT_NONE)
            json_object_set_new(object, kind_names[kind],
                                spelled && !is_count(kind)
                                    ? json_string(limit_format(kind, cap, text))
                                    : limit_amount_to_json(kind, cap));
    }
    return object;
}

json_t *limit_set_to_json(const struct limit_set *set, bool spelled)
{
    const struct limit_scope *whole = limit_set_find(set, 0);
    json_t *limits = whole ? scope_to_json(whole, spelled) : must(json_object());
    json_t *scoped = must(json_array());

    for (size_t i = 0; i < set->count; i++)
        if (&set->scopes[i] != whole)
            json_array_append_new(scoped, scope_to_json(&set->scopes[i], spelled));
    if (json_array_size(scoped))
        json_object_set(limits, "scoped", scoped);
    json_decref(scoped);
    return limits;
}
