#include "log/settings.h"

#include <grp.h>
#include <stdlib.h>

#include "common/units.h"

enum { ROTATE_MIN = 4096, MIB = 1024 * 1024, DAY_MS = 24 * 3600 * 1000 };

static bool is_none(const json_t *value)
{
    return json_is_null(value) || slice_equals(slice_of(json_string_value(value)), SLICE("none"));
}

static bool read_size(const json_t *value, uint64_t *bytes, struct diag *diag)
{
    if (is_none(value))
        *bytes = 0;
    else if (json_is_integer(value) && json_integer_value(value) >= 0)
        *bytes = (uint64_t)json_integer_value(value);
    else if (!json_is_string(value))
        return diag_set(diag, "expected a size such as \"64MB\", or \"none\"");
    else if (!size_parse(slice_of(json_string_value(value)), bytes, diag))
        return false;
    return *bytes == 0 || *bytes >= ROTATE_MIN || diag_set(diag, "the least is 4KiB");
}

static bool read_duration(const json_t *value, int64_t *ms, struct diag *diag)
{
    *ms = 0;
    if (is_none(value))
        return true;
    if (!json_is_string(value))
        return diag_set(diag, "expected a duration such as \"30d\", or \"none\"");
    return duration_parse(slice_of(json_string_value(value)), ms, diag);
}

static bool read_switch(const json_t *value, bool *on, struct diag *diag)
{
    *on = json_is_true(value);
    return json_is_boolean(value) || diag_set(diag, "expected true or false");
}

static bool read_file(const json_t *value, char **file, struct diag *diag)
{
    if (json_string_length(value) == 0)
        return diag_set(diag, "expected a path, or \"-\" for standard output");
    *file = xstrdup(json_string_value(value));
    return true;
}

static bool read_member(const char *key, const json_t *value, struct log_settings *settings,
                        struct diag *diag)
{
    if (strcmp(key, "file") == 0)
        return read_file(value, &settings->file, diag);
    if (strcmp(key, "rotate_size") == 0)
        return read_size(value, &settings->rotate_bytes, diag);
    if (strcmp(key, "keep_size") == 0)
        return read_size(value, &settings->keep_bytes, diag);
    if (strcmp(key, "keep_for") == 0)
        return read_duration(value, &settings->keep_ms, diag);
    if (strcmp(key, "capture_size") == 0)
        return read_size(value, &settings->capture_bytes, diag) &&
               (settings->capture_bytes ||
                diag_set(diag, "captures need a bound, such as \"1GB\""));
    if (strcmp(key, "capture_for") == 0)
        return read_duration(value, &settings->capture_ms, diag);
    if (strcmp(key, "allow_gaps") == 0)
        return read_switch(value, &settings->allow_gaps, diag);
    if (strcmp(key, "queries") == 0)
        return read_switch(value, &settings->queries, diag);
    return diag_set(diag, "unknown key; the keys are file, rotate_size, keep_size, keep_for, "
                          "capture_size, capture_for, "
                          "allow_gaps and queries");
}

bool log_settings_parse(const json_t *value, struct log_settings *settings, struct diag *diag)
{
    const char *key;
    json_t *member;

    *settings = (struct log_settings){
        .rotate_bytes = (uint64_t)64 * MIB,
        .keep_bytes = (uint64_t)1024 * MIB,
        .keep_ms = (int64_t)90 * DAY_MS,
        .capture_bytes = (uint64_t)256 * MIB,
        .capture_ms = (int64_t)7 * DAY_MS,
    };
    if (!value)
        return true;
    if (!json_is_object(value))
        return read_file(value, &settings->file, diag) || diag_prefix(diag, "log");
    json_object_foreach ((json_t *)value, key, member)
        if (!read_member(key, member, settings, diag))
            return diag_prefix(diag, "log.%s", key);

    /* Only whole files are removed, so several must fit into what is kept. */
    if (settings->keep_bytes && !json_object_get(value, "rotate_size") &&
        settings->rotate_bytes > settings->keep_bytes / 4)
        settings->rotate_bytes = settings->keep_bytes / 4;
    if (settings->keep_bytes && settings->rotate_bytes > settings->keep_bytes)
        return diag_set(diag, "log.rotate_size: larger than log.keep_size; raise that too");
    return true;
}

bool log_settings_set_group(void *log_settings, const char *group, struct diag *diag)
{
    struct log_settings *settings = log_settings;
    const struct group *known = getgrnam(group);
    uint64_t number = known ? known->gr_gid : UINT32_MAX;

    if (!known && (!slice_to_number(slice_of(group), &number) || number >= UINT32_MAX))
        return diag_quote(diag, slice_of(group), "is no group; make it with groupadd");
    settings->shared = true;
    settings->group = (gid_t)number;
    return true;
}

void log_settings_free(struct log_settings *settings)
{
    free(settings->file);
    settings->file = NULL;
}
