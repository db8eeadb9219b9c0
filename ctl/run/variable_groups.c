#include "ctl/run/variable_groups.h"

#include <stdio.h>
#include <stdlib.h>

static bool flag_names(const struct invocation *flags, const char *flag, const char *name)
{
    for (size_t i = 0; i < flags->argument_count; i++) {
        struct slice value = slice_of(flags->arguments[i].value);

        if (argument_is(&flags->arguments[i], flag) &&
            slice_equals(slice_split(&value, '='), slice_of(name)))
            return true;
    }
    return false;
}

static bool is_dropped(const json_t *changes, const struct invocation *flags, const char *name)
{
    return json_is_null(json_object_get(changes, name)) && !flag_names(flags, "secret", name);
}

/* Flags name these by their numbers, so none is renumbered. The count is lowered past the dropped
 * pairs at the end, and one before a pair that stays becomes a setting that git ignores. */
static void drop_git_settings(json_t *changes, const struct invocation *flags)
{
    uint64_t count, kept = 0;
    char key[48], value[48];

    if (json_object_get(changes, "GIT_CONFIG_COUNT") ||
        !slice_to_number(slice_of(getenv("GIT_CONFIG_COUNT")), &count) || count > UINT16_MAX)
        return;
    for (unsigned i = (unsigned)count; i-- > 0;) {
        snprintf(key, sizeof key, "GIT_CONFIG_KEY_%u", i);
        snprintf(value, sizeof value, "GIT_CONFIG_VALUE_%u", i);
        if (!is_dropped(changes, flags, key) && !is_dropped(changes, flags, value)) {
            kept = kept ? kept : i + 1;
            continue;
        }
        json_object_set_new(changes, key, kept ? json_string("egress.dropped") : json_null());
        json_object_set_new(changes, value, kept ? json_string("") : json_null());
    }
    if (kept < count)
        json_object_set_new(changes, "GIT_CONFIG_COUNT",
                            kept ? json_sprintf("%u", (unsigned)kept) : json_null());
}

void variable_groups_drop(json_t *changes, const struct invocation *flags)
{
    if (is_dropped(changes, flags, "AWS_SECRET_ACCESS_KEY") &&
        !flag_names(flags, "env", "AWS_ACCESS_KEY_ID"))
        json_object_set_new(changes, "AWS_ACCESS_KEY_ID", json_null());
    drop_git_settings(changes, flags);
}
