#include "tests/unit/policies.h"

TEST(patterns_have_one_spelling)
{
    const char *const cases[][2] = {
        {" Example.COM. ", "example.com"},
        {"**.Bücher.test:*", "*.xn--bcher-kva.test:*"},
        {"_a.test:80-80", "_a.test:80"},
        {"https://Example.com/", "example.com:443"},
        {"http://a.test:8080", "a.test:8080"},
        {"a.test/", "a.test"},
        {"[2001:DB8::7]", "2001:db8::7"},
        {"https://[2001:db8::7]", "[2001:db8::7]:443"},
        {"[2001:db8::/32]:1-2", "[2001:db8::/32]:1-2"},
        {"192.0.2.0/24:5432", "192.0.2.0/24:5432"},
        {"::ffff:192.0.2.7", "192.0.2.7"},
        {"64:ff9b::c000:200/120", "192.0.2.0/24"},
        {"2002:c000:200::/40", "192.0.2.0/24"},
        {"~(?:a|b)\\.test:8443", "~(?:a|b)\\.test:8443"},
        {"**", "*"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pattern *pattern =
            pattern_parse(fenced(slice_of(cases[i][0])), PATTERN_WEB_PORTS, NULL);
        assert_non_null(pattern);
        assert_string_equal(pattern_text(pattern), cases[i][1]);
        pattern_free(pattern);
    }
}

TEST(bad_patterns_say_why)
{
    const char *const cases[][2] = {
        {"", "empty"},
        {"a\x01.test", "control"},
        {"127.1", "numeric"},
        {"2130706433", "numeric"},
        {"0x7f000001", "numeric"},
        {"a.*.test", "first label"},
        {".a.test", "*.a.test"},
        {"*.192.0.2.1", "no subdomains"},
        {"a.test:0", "not a port"},
        {"a.test:", "not a port"},
        {"a.test:9-8", "not a port"},
        {"a.test:80-", "not a port"},
        {"[a.test]:80", "brackets"},
        {"[::1", "brackets"},
        {"10.0.0.1/8", "10.0.0.0/8"},
        {"10.0.0.0/33", "prefix"},
        {"https://a.test/v1/?q", "a.test:443 --path '/v1/**'"},
        {"a.test/x", "a.test --path /x"},
        {"ftp://a.test", "a.test:PORT"},
        {"~", "must follow"},
        {"~(", "regular expression"},
        {"~ü", "ASCII"},
        {"~a:0", "not a port"},
        {"https://u:hunter2@a.test", "password"},
    };
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(pattern_parse(fenced(slice_of(cases[i][0])), PATTERN_WEB_PORTS, &diag));
        assert_contains(diag.text, cases[i][1]);
        assert_null(strstr(diag.text, "hunter2"));
    }
    assert_null(pattern_parse(SLICE("a.test\0.b.test"), PATTERN_WEB_PORTS, &diag));
}

TEST(patterns_overlap_where_it_is_certain)
{
    const struct {
        const char *a, *b;
        bool overlap;
    } cases[] = {
        {"*", "a.test:80", true},
        {"*.test", "*.a.test", true},
        {"*.a.test", "a.test", false},
        {"a.test", "a.test:81-442", false},
        {"a.test", "a.test:400-500", true},
        {"~a.*", "a.test", true},
        {"~.*", "*.test", false},
        {"10.0.0.0/8", "10.1.1.1", true},
        {"10.0.0.0/8", "11.0.0.0/8", false},
        {"10.0.0.0/8", "a.test", false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pattern *a = pattern_parse(slice_of(cases[i].a), PATTERN_WEB_PORTS, NULL);
        struct pattern *b = pattern_parse(slice_of(cases[i].b), PATTERN_WEB_PORTS, NULL);
        assert_int_equal(pattern_overlaps(a, b), cases[i].overlap);
        assert_int_equal(pattern_overlaps(b, a), cases[i].overlap);
        pattern_free(a);
        pattern_free(b);
    }
}

/* Single quotes stand for double ones. */
static struct policy *compile(const char *text, struct diag *diag)
{
    char *json = xstrdup(text);

    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    struct policy *policy = policy_compile(fenced(slice_of(json)), diag);
    free(json);
    return policy;
}

#define RULES(members)                                                                             \
    "{'rules': [{'action': 'allow', 'host': 'a.test', 'note': '\\'}],'},\n {" members "}]}"

TEST(a_fault_is_given_its_place)
{
    const char *const cases[][2] = {
        {" \n", "empty"},
        {"[]", "JSON object"},
        {"{\n'rules': [,]}", "line 2, column 11"},
        {"{'rules': [], 'rules': []}", "duplicate"},
        {"{'future': 1,\n 'version': 2}", "line 2, column 2: version 2 is newer"},
        {"{'version': '1'}", "number 1"},
        {"{'rules': [],\n  'defualt': 'deny'}", "line 2, column 3: unknown key 'defualt'"},
        {"{'default': 'open'}", "deny, allow, ask or audit"},
        {"{'rules': ','}", "must be a list"},
        {"{'scan': true}", "\"off\""},
        {"{'deny_at': 'dns'}", "\"connect\""},
        {"{\n'limits': {'upload': 'lots'}}", "line 2, column 1"},
        {RULES("'action': 'allow', 'hots': 'b'"), "line 2, column 22: rule 2: unknown key 'hots'"},
        {RULES("'host': 'b'"), "line 2, column 2: rule 2: a rule needs an action"},
        {RULES("'action': 'deny'"), "unknown action"},
        {RULES("'action': 'allow'"), "needs a \"host\""},
        {RULES("'action': 'allow', 'host': 1"), "expected a string"},
        {RULES("'action': 'allow', 'host': 'b', 'cidr': '::/0'"), "either"},
        {RULES("'action': 'allow', 'cidr': 'b'"), "not an address"},
        {RULES("'action': 'tcp', 'host': 'b'"), "needs a port"},
        {RULES("'action': 'allow', 'host': 'b', 'methods': []"), "1 to 32"},
        {RULES("'action': 'allow', 'host': 'b', 'methods': ['GET POST']"), "not a method"},
        {RULES("'action': 'bypass', 'host': 'b', 'methods': ['GET']"), "not decrypted"},
        {RULES("'action': 'allow', 'host': 'b', 'paths': ['v1']"), "start with /"},
        {RULES("'action': 'allow', 'host': 'b', 'paths': ['/a?b']"), "query"},
        {RULES("'action': 'allow', 'host': 'b', 'paths': ['/a/%2e%2e']"), ".. segment"},
        {RULES("'action': 'block', 'host': 'b', 'private': true"), "cannot be private"},
        {RULES("'action': 'allow', 'host': 'b', 'private': 'yes'"), "true or false"},
        {RULES("'action': 'allow', 'host': 'b', 'expires': 'soon'"), "soon"},
        {RULES("'action': 'grant', 'host': 'b'"), "a grant needs"},
    };
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(compile(cases[i][0], &diag));
        assert_contains(diag.text, cases[i][1]);
    }
}

TEST(reads_utf16_and_byte_order_marks)
{
    static const uint16_t units[] =
        u"\ufeff{\"rules\":[{\"action\":\"Allow\",\"host\":\"ü.test\",\"note\":\"€\U0001f600\"}]}";
    char bytes[sizeof(units) - 2];
    struct diag diag;
    size_t count;

    for (size_t variant = 0; variant < 4; variant++) {
        size_t big = variant & 1, mark = variant & 2;
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = (char)(units[i / 2] >> (i % 2 == big ? 0 : 8));
        struct policy *policy =
            policy_compile(slice_skip((struct slice){bytes, sizeof(bytes)}, mark), &diag);
        assert_non_null(policy);
        assert_string_equal(policy_rules(policy, &count)->pattern->text, "xn--tda.test");
        assert_string_equal(policy_rules(policy, &count)->note, "€\U0001f600");
        policy_free(policy);
    }
    assert_null(policy_compile(SLICE("\xff\xfe{\0\0\xd8"), &diag));
    assert_contains(diag.text, "damaged");
    assert_null(policy_compile(SLICE("{\n}\0"), &diag));
    assert_contains(diag.text, "line 2: a NUL");
}

TEST(settings_pass_down_the_chain)
{
    struct policy *top =
        compile("\xef\xbb\xbf{'deny_at': 'connect', 'scan': 'block', 'default': 'ask'}", NULL);
    struct policy *quiet = policy_empty(),
                  *loud = compile("{'deny_at': 'request', 'scan': 'log'}", NULL);
    struct ruleset parent = {"p", top, NULL}, child = {"c", quiet, &parent},
                   other = {"o", loud, &parent};

    assert_true(ruleset_denies_at_connect(&child));
    assert_false(ruleset_denies_at_connect(&other));
    assert_int_equal(ruleset_scan_mode(&other), SCAN_BLOCK);
    assert_int_equal(policy_scan_mode(loud), SCAN_LOG);
    assert_int_equal(ruleset_fallback(&child), FALLBACK_ASK);
    assert_int_equal(ruleset_fallback(&(struct ruleset){"q", quiet, NULL}), FALLBACK_DENY);
    policy_free(top);
    policy_free(quiet);
    policy_free(loud);
}

TEST(finds_the_next_expiry)
{
    struct policy *policy =
        policy_of(SLICE("allow a @1970-01-01T00:00:09Z & allow b & block c @1970-01-01T00:00:03Z"));

    assert_int_equal(policy_next_expiry(policy, 0), 3000);
    assert_int_equal(policy_next_expiry(policy, 3000), 9000);
    assert_int_equal(policy_next_expiry(policy, 9000), 0);
    policy_free(policy);
}

TEST(an_id_follows_the_meaning_and_not_the_spelling)
{
    struct policy *policy =
        policy_of(SLICE("allow a.test GET,PUT /x /y & allow A.test. put,get,GET /y /x private & "
                        "block a.test GET,PUT /x /y"));
    size_t count;
    const struct rule *rules = policy_rules(policy, &count);

    assert_string_equal(rules[0].id, rules[1].id);
    assert_string_not_equal(rules[0].id, rules[2].id);
    policy_free(policy);
}

TEST(refuses_what_is_past_its_limits)
{
    json_t *rules = json_array(), *json = json_pack("{so}", "rules", rules),
           *rule = rule_of(SLICE("allow ~a"));
    struct diag diag;

    while (json_array_size(rules) <= POLICY_MAX_REGEXES)
        json_array_append(rules, rule);
    assert_null(policy_from_json(json, &diag));
    assert_contains(diag.text, "at most 1000 regular expressions");
    while (json_array_size(rules) <= POLICY_MAX_RULES)
        json_array_append(rules, rule);
    assert_null(policy_from_json(json, &diag));
    assert_contains(diag.text, "more than the 250000");
    json_decref(rule);
    json_decref(json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_have_one_spelling),
        cmocka_unit_test(bad_patterns_say_why),
        cmocka_unit_test(patterns_overlap_where_it_is_certain),
        cmocka_unit_test(a_fault_is_given_its_place),
        cmocka_unit_test(reads_utf16_and_byte_order_marks),
        cmocka_unit_test(settings_pass_down_the_chain),
        cmocka_unit_test(finds_the_next_expiry),
        cmocka_unit_test(an_id_follows_the_meaning_and_not_the_spelling),
        cmocka_unit_test(refuses_what_is_past_its_limits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
