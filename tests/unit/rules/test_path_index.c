/* The index of paths must change what a request costs, and nothing else. */
#include "tests/unit/policies.h"

enum { ROUNDS = 40, RULES = 60, QUESTIONS = 300 };

static uint32_t seed = 1;

static const char *pick(const char *const *choices, size_t count)
{
    seed = seed * 1664525 + 1013904223;
    return choices[(seed >> 16) % count];
}

#define PICK(...) pick((const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

static const char *any_segment(void)
{
    return PICK("a", "b", "c", "d", "e", "f", "g", "A", "ab");
}

static void add_rule(struct buffer *text)
{
    const char *action = PICK("allow", "allow", "allow", "allow", "block", "ask", "grant");

    buffer_printf(text, "& %s HOST %s /%s", action, PICK("GET", "GET,POST"), any_segment());
    buffer_printf(text, "/%s%s", any_segment(), PICK("", "", "/**", "/*", "*", "/%61", "/"));
    if (strcmp(action, "allow") == 0)
        buffer_append(text, slice_of(PICK("", "", " private", " @1970-01-01T00:00:01Z")));
}

/* The rules of a regular expression are never indexed. Allows for it own a host all the same. */
static struct policy *policy_for(const char *text, const char *host)
{
    struct buffer rules = {0};

    for (const char *at; (at = strstr(text, "HOST")); text = at + strlen("HOST"))
        buffer_printf(&rules, "%.*s%s", (int)(at - text), text, host);
    buffer_append(&rules, slice_of(text));

    struct policy *policy = policy_of(slice_skip(buffer_slice(&rules), 1));

    buffer_free(&rules);
    return policy;
}

static struct verdict ask(const struct policy *policy, const struct request_facts *request)
{
    struct destination destination = {.host = host_of("a.test"), .port = 443};

    return judge(&(struct question){.rules = &(struct ruleset){"default", policy, NULL},
                                    .destination = &destination,
                                    .request = request,
                                    .now_ms = NOW_MS});
}

TEST(verdicts_are_those_of_trying_every_rule)
{
    size_t seen[ACTION_ALLOW + 1] = {0};

    for (int round = 0; round < ROUNDS; round++) {
        struct buffer text = {0};

        for (int i = 0; i < RULES; i++)
            add_rule(&text);
        struct policy *indexed = policy_for(buffer_text(&text), "a.test");
        struct policy *plain = policy_for(buffer_text(&text), "~a.test");
        for (int i = 0; i < QUESTIONS; i++) {
            buffer_clear(&text);
            buffer_printf(&text, "/%s", any_segment());
            buffer_printf(&text, "%s%s", PICK("/", "/", "/", "//", "/x/../", "%2f"), any_segment());
            buffer_append(&text, slice_of(PICK("", "", "/", "/a", "/%61", "x")));
            struct request_facts request = {.method = slice_of(PICK("GET", "POST")),
                                            .path = buffer_slice(&text)};
            struct verdict got = ask(indexed, i ? &request : NULL);
            struct verdict wanted = ask(plain, i ? &request : NULL);
            assert_string_equal(verdict_word(&got), verdict_word(&wanted));
            assert_int_equal(got.allow_private, wanted.allow_private);
            seen[got.action]++;
        }
        policy_free(indexed);
        policy_free(plain);
        buffer_free(&text);
    }
    assert_true(seen[ACTION_DENY] && seen[ACTION_ASK] && seen[ACTION_ALLOW]);
}

static void count_rule(const struct rule *rule, void *count)
{
    (void)rule;
    ++*(size_t *)count;
}

TEST(a_request_meets_few_of_many_rules)
{
    struct host host = host_of("a.test");
    struct buffer text = {0};
    size_t count = 0;

    for (int i = 0; i < 2000; i++)
        buffer_printf(&text, "& allow HOST /v1/*/items/%d/**", i);

    struct policy *policy = policy_for(buffer_text(&text), "a.test");

    policy_visit_path(policy, &host, SLICE("/v1/x/items/1234/y"), count_rule, &count);
    assert_in_range(count, 1, 3);
    policy_free(policy);
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts_are_those_of_trying_every_rule),
        cmocka_unit_test(a_request_meets_few_of_many_rules),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
