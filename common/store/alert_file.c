#include "common/store/alert_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/store/json_file.h"
#include "common/units.h"

enum {
    ALERTS_VERSION = 1,
    USUAL_DENIALS = 20,
    MINUTE_MS = 60 * 1000,
    HOUR_MS = 60 * MINUTE_MS,
};

const char *alert_kind_name(enum alert_kind kind)
{
    static const char *const names[] = {"new_host", "denials", "volume", "budget", "approval"};
    return names[kind];
}

static bool read_kind(const char *name, struct alert *alert, struct diag *diag)
{
    if (slice_equals(slice_of(name), SLICE("new-host")))
        name = alert_kind_name(ALERT_NEW_HOST);
    for (alert->kind = ALERT_NEW_HOST; alert->kind <= ALERT_APPROVAL; alert->kind++)
        if (slice_equals(slice_of(name), slice_of(alert_kind_name(alert->kind))))
            return true;
    return diag_quote(diag, slice_of(name),
                      "is no kind of alert; choose new-host, denials, volume, budget or approval");
}

static bool read_number(const json_t *value, uint64_t *number, struct diag *diag)
{
    *number = json_integer_value(value) > 0 ? (uint64_t)json_integer_value(value) : 0;
    if (json_is_string(value) && !slice_to_number(slice_of(json_string_value(value)), number))
        *number = 0;
    return (*number > 0 && *number <= INT64_MAX) ||
           diag_set(diag, "expected a whole number above 0");
}

static bool read_size(const json_t *value, uint64_t *bytes, struct diag *diag)
{
    if (!json_is_string(value))
        return read_number(value, bytes, diag);
    if (!size_parse(slice_of(json_string_value(value)), bytes, diag))
        return false;
    return (*bytes > 0 && *bytes <= INT64_MAX) || diag_set(diag, "expected a size above 0");
}

static bool read_duration(const json_t *value, int64_t *ms, struct diag *diag)
{
    if (json_is_string(value) && !duration_parse(slice_of(json_string_value(value)), ms, diag))
        return false;
    return *ms >= 1000 || diag_set(diag, "expected a duration of at least 1s");
}

static bool read_member(const char *key, const json_t *value, struct alert *alert,
                        struct diag *diag)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    bool denials = alert->kind == ALERT_DENIALS, volume = alert->kind == ALERT_VOLUME;
    struct webhook_url url;

    if (strcmp(key, "on") == 0)
        return true;
    if (strcmp(key, "id") == 0)
        return read_number(value, &alert->id, diag);
    if (strcmp(key, "sandbox") == 0)
        return sandbox_name_check(text, diag) &&
               snprintf(alert->sandbox, sizeof(alert->sandbox), "%s", text) > 0;
    if (strcmp(key, "webhook") == 0)
        return webhook_url_parse(slice_of(text), &url, diag) &&
               snprintf(alert->webhook, sizeof(alert->webhook), "%s", text) > 0;
    if (strcmp(key, "syslog") == 0) {
        alert->syslog = json_is_true(value);
        return json_is_boolean(value) || diag_set(diag, "expected true or false");
    }
    if (denials && strcmp(key, "count") == 0)
        return read_number(value, &alert->count, diag);
    if (volume && strcmp(key, "bytes") == 0)
        return read_size(value, &alert->bytes, diag);
    if (volume && strcmp(key, "upload") == 0)
        return read_size(value, &alert->upload, diag);
    if (volume && strcmp(key, "download") == 0)
        return read_size(value, &alert->download, diag);
    if ((denials || volume) && strcmp(key, "within") == 0)
        return read_duration(value, &alert->within_ms, diag);
    return diag_set(diag, "an alert on %s has no such setting", alert_kind_name(alert->kind));
}

bool alert_from_json(json_t *json, struct alert *alert, struct diag *diag)
{
    const char *key;
    json_t *value;

    *alert = (struct alert){0};
    if (!read_kind(json_string_value(json_object_get(json, "on")), alert, diag))
        return false;
    json_object_foreach (json, key, value)
        if (!read_member(key, value, alert, diag))
            return diag_prefix(diag, "%s", key);
    if (alert->kind == ALERT_DENIALS) {
        alert->count = alert->count ? alert->count : USUAL_DENIALS;
        alert->within_ms = alert->within_ms ? alert->within_ms : MINUTE_MS;
    }
    if (alert->kind == ALERT_VOLUME) {
        alert->within_ms = alert->within_ms ? alert->within_ms : HOUR_MS;
        if (!alert->bytes && !alert->upload && !alert->download)
            return diag_set(diag, "an alert on volume needs --bytes, --upload or --download");
    }
    return true;
}

static void put_number(json_t *json, const char *key, uint64_t number)
{
    if (number)
        json_object_set_new(json, key, json_integer((json_int_t)number));
}

json_t *alert_to_json(const struct alert *alert)
{
    json_t *json = must(json_object());
    char within[DURATION_TEXT_SIZE];

    put_number(json, "id", alert->id);
    json_object_set_new(json, "on", json_string(alert_kind_name(alert->kind)));
    if (alert->sandbox[0])
        json_object_set_new(json, "sandbox", json_string(alert->sandbox));
    put_number(json, "count", alert->count);
    put_number(json, "bytes", alert->bytes);
    put_number(json, "upload", alert->upload);
    put_number(json, "download", alert->download);
    if (alert->within_ms)
        json_object_set_new(json, "within", json_string(duration_format(alert->within_ms, within)));
    if (alert->syslog)
        json_object_set_new(json, "syslog", json_true());
    if (alert->webhook[0])
        json_object_set_new(json, "webhook", json_string(alert->webhook));
    return json;
}

bool alert_is_like(const struct alert *a, const struct alert *b)
{
    return a->kind == b->kind && strcmp(a->sandbox, b->sandbox) == 0 && a->count == b->count &&
           a->bytes == b->bytes && a->upload == b->upload && a->download == b->download &&
           a->within_ms == b->within_ms && a->syslog == b->syslog &&
           strcmp(a->webhook, b->webhook) == 0;
}

static bool read_list(json_t *root, struct alert_list *list, struct diag *diag)
{
    json_t *entries = json_object_get(root, "alerts"), *entry;
    size_t index;

    if (!json_file_check_version(root, diag) ||
        !json_file_check_keys(root, "version, alerts", diag))
        return false;
    if (!json_is_array(entries) || json_array_size(entries) > ALERTS_MAX)
        return diag_set(diag, "\"alerts\" must be an array of at most %d", ALERTS_MAX);
    json_array_foreach (entries, index, entry) {
        struct alert *alert = &list->items[list->count];

        if (!alert_from_json(entry, alert, diag))
            return diag_prefix(diag, "alert %zu", index + 1);

        bool unique = alert->id != 0;

        for (size_t i = 0; i < list->count; i++)
            unique &= list->items[i].id != alert->id;
        if (!unique)
            return diag_set(diag, "alert %zu: it needs an \"id\" of its own", index + 1);
        list->count++;
    }
    return true;
}

bool alert_list_read(const struct state *state, struct alert_list *list, struct diag *diag)
{
    *list = (struct alert_list){.items = xcalloc(ALERTS_MAX, sizeof(*list->items))};

    json_t *root = json_file_load(state, ALERTS_FILE, diag);

    if (!root)
        return errno == ENOENT;

    bool read = read_list(root, list, diag);

    json_decref(root);
    return read || diag_prefix(diag, "%s/" ALERTS_FILE, state->path);
}

bool alert_list_write(const struct state *state, const struct alert_list *list, struct diag *diag)
{
    json_t *root = must(json_pack("{si s[]}", "version", ALERTS_VERSION, "alerts"));

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(json_object_get(root, "alerts"), alert_to_json(&list->items[i]));

    bool written = json_file_save(state, ALERTS_FILE, root, STATE_DURABLE, diag);

    json_decref(root);
    return written;
}

void alert_list_free(struct alert_list *list)
{
    free(list->items);
    *list = (struct alert_list){0};
}

const char *alert_hosts_path(const struct alert *alert, char path[ALERT_PATH_SIZE])
{
    (void)snprintf(path, ALERT_PATH_SIZE, "log/hosts-%" PRIu64, alert->id);
    return path;
}

bool webhook_url_parse(struct slice text, struct webhook_url *url, struct diag *diag)
{
    *url = (struct webhook_url){.tls = slice_equals_nocase(slice_take(text, 8), SLICE("https://"))};
    if (!url->tls && !slice_equals_nocase(slice_take(text, 7), SLICE("http://")))
        return diag_set(diag, "expected a URL that starts with https:// or http://");
    if (text.length > WEBHOOK_URL_MAX)
        return diag_set(diag, "the URL is longer than %d bytes", WEBHOOK_URL_MAX);
    for (size_t i = 0; i < text.length; i++)
        if ((unsigned char)text.data[i] <= ' ' || (unsigned char)text.data[i] > '~')
            return diag_set(diag, "character %zu of the URL must be percent-encoded", i + 1);

    struct slice rest = slice_skip(text, url->tls ? 8 : 7);
    size_t end = 0;

    rest = slice_split(&rest, '#');
    while (end < rest.length && rest.data[end] != '/' && rest.data[end] != '?')
        end++;

    struct slice authority = slice_take(rest, end);

    url->target = slice_skip(rest, end);
    if (end && memchr(authority.data, '@', end))
        url->userinfo = slice_split(&authority, '@');
    if (!authority_parse(authority, &url->host, &url->port, diag))
        return false;
    if (url->port == 0)
        url->port = url->tls ? 443 : 80;
    return true;
}
