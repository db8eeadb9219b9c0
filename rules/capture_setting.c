#include "rules/capture_setting.h"

#include <stdlib.h>

#include "common/units.h"

static bool read_hosts(const json_t *list, struct capture_setting *setting, struct diag *diag)
{
    if (json_array_size(list) == 0 || json_array_size(list) > CAPTURE_HOSTS_MAX)
        return diag_set(diag, "\"hosts\" must be a list of 1 to %d patterns", CAPTURE_HOSTS_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        setting->hosts[i] = pattern_parse(slice_of(json_string_value(json_array_get(list, i))),
                                          PATTERN_ALL_PORTS, diag);
        if (!setting->hosts[i])
            return false;
        setting->host_count++;
    }
    return true;
}

static bool read_body_bytes(const json_t *value, struct capture_setting *setting, struct diag *diag)
{
    uint64_t bytes = (uint64_t)json_integer_value(value);

    if (!json_is_integer(value) && !size_parse(slice_of(json_string_value(value)), &bytes, diag))
        return false;
    setting->body_bytes = (size_t)bytes;
    return bytes <= CAPTURE_BODY_MAX ||
           diag_set(diag, "at most %dMiB of a body can be captured", CAPTURE_BODY_MAX >> 20);
}

bool capture_setting_read(const json_t *json, struct capture_setting **setting, struct diag *diag)
{
    const json_t *hosts = json_object_get(json, "hosts");
    const json_t *bytes = json_object_get(json, "body_bytes");

    *setting = NULL;
    if (json_is_false(json))
        return true;
    if (!json_is_true(json) &&
        (!json_is_object(json) || json_object_size(json) != (size_t) !!hosts + !!bytes))
        return diag_set(diag,
                        "expected true, false, or an object with \"hosts\" and \"body_bytes\"");
    *setting = xcalloc(1, sizeof(**setting));
    (*setting)->body_bytes = CAPTURE_BODY_DEFAULT;
    return (!hosts || read_hosts(hosts, *setting, diag)) &&
           (!bytes || read_body_bytes(bytes, *setting, diag));
}

void capture_setting_free(struct capture_setting *setting)
{
    for (size_t i = 0; setting && i < setting->host_count; i++)
        pattern_free(setting->hosts[i]);
    free(setting);
}

bool ruleset_captures(const struct ruleset *rules)
{
    while (rules && !policy_capture(rules->policy))
        rules = rules->parent;
    return rules;
}

static bool covers(const struct capture_setting *setting, const struct host *host, uint16_t port)
{
    for (size_t i = 0; i < setting->host_count; i++)
        if (pattern_match(setting->hosts[i], host, port) != MATCH_NO)
            return true;
    return setting->host_count == 0;
}

bool ruleset_captures_host(const struct ruleset *rules, const struct host *host, uint16_t port,
                           size_t *body_bytes)
{
    bool captures = false;

    for (*body_bytes = 0; rules; rules = rules->parent) {
        const struct capture_setting *setting = policy_capture(rules->policy);

        if (!setting || !covers(setting, host, port))
            continue;
        captures = true;
        if (setting->body_bytes > *body_bytes)
            *body_bytes = setting->body_bytes;
    }
    return captures;
}
