/* Policies and questions in a few words, for the tests of the rules. */
#pragma once

#include <stdio.h>

#include "rules/rule.h"
#include "tests/unit/bytes.h"

enum { CHAIN_MAX = 3, NOW_MS = 1000000 };

struct chain {
    struct ruleset levels[CHAIN_MAX]; /* the root first */
    size_t count;
};

static inline json_t *string_of(struct slice text)
{
    return json_stringn_nocheck(text.data, text.length);
}

/* "allow a.test GET,HEAD /v1/x private @1970-01-02": the last word is when it expires. */
static inline json_t *rule_of(struct slice words)
{
    json_t *rule = json_object(), *methods = json_array(), *paths = json_array();

    json_object_set_new(rule, "action", string_of(slice_split(&words, ' ')));
    json_object_set_new(rule, "host", string_of(slice_split(&words, ' ')));
    while (words.length) {
        struct slice word = slice_split(&words, ' ');
        if (slice_equals(word, SLICE("private")))
            json_object_set_new(rule, "private", json_true());
        else if (word.data[0] == '@')
            json_object_set_new(rule, "expires", string_of(slice_skip(word, 1)));
        else if (word.data[0] == '/')
            json_array_append_new(paths, string_of(word));
        else
            while (word.length)
                json_array_append_new(methods, string_of(slice_split(&word, ',')));
    }
    if (json_array_size(methods))
        json_object_set(rule, "methods", methods);
    if (json_array_size(paths))
        json_object_set(rule, "paths", paths);
    json_decref(methods);
    json_decref(paths);
    return rule;
}

/* Rules, and "default allow", with & between them. */
static inline struct policy *policy_of(struct slice text)
{
    json_t *json = json_pack("{s[]}", "rules");
    struct diag diag;

    while (slice_trim(text).length) {
        struct slice words = slice_trim(slice_split(&text, '&'));
        if (slice_starts_with(words, SLICE("default ")))
            json_object_set_new(json, "default", string_of(slice_skip(words, 8)));
        else
            json_array_append_new(json_object_get(json, "rules"), rule_of(words));
    }
    struct policy *policy = policy_from_json(json, &diag);
    json_decref(json);
    if (!policy)
        fail_msg("%s", diag.text);
    return policy;
}

/* Policies with > between a parent and its child. Returns the last one's ruleset. */
static inline const struct ruleset *chain_build(struct chain *chain, const char *policies)
{
    static const char *const names[CHAIN_MAX] = {"default", "child", "grandchild"};
    struct slice rest = slice_of(policies);
    const struct ruleset *last = NULL;

    chain->count = 0;
    do {
        chain->levels[chain->count] =
            (struct ruleset){names[chain->count], policy_of(slice_split(&rest, '>')), last};
        last = &chain->levels[chain->count++];
    } while (rest.length);
    return last;
}

static inline void chain_free(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        policy_free((struct policy *)chain->levels[i].policy);
}

static inline struct host host_of(const char *text)
{
    struct host host;

    assert_true(host_parse(slice_of(text), &host, NULL));
    return host;
}

/* "allow", "ask", "tcp", "bypass", "would_block", or the reason for a denial. */
static inline const char *verdict_word(const struct verdict *verdict)
{
    static const char *const words[] = {NULL, "ask", "tcp", "bypass", "allow"};

    if (verdict->action == ACTION_DENY)
        return reason_name(verdict->reason);
    return verdict->would_block ? "would_block" : words[verdict->action];
}

/* Valid until the next call. */
static inline char *command_of(const struct fix *fix)
{
    static char text[4 * sizeof(*fix)];
    struct buffer command = {0};

    fix_format_command(fix, &command);
    snprintf(text, sizeof(text), "%s", buffer_text(&command));
    buffer_free(&command);
    return text;
}
