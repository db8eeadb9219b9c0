#include "tests/unit/policies.h"

/* A question is "a.test:443" for a connection, or "a.test GET /path" for a request, followed by any
 * of +body, +upgrade, +override, =ADDRESS (what it resolves to) and <ADDRESS (what the client gave
 * first). In a fix, ID stands for the id of the rule that decided. */
struct row {
    const char *policies, *question, *verdict, *fix, *message;
};

struct asked {
    struct destination destination;
    struct request_facts request;
    struct address address;
};

static void read_question(struct slice words, struct asked *asked)
{
    struct destination *destination = &asked->destination;

    assert_true(
        authority_parse(slice_split(&words, ' '), &destination->host, &destination->port, NULL));
    if (!destination->port)
        destination->port = 443;
    asked->address = destination->host.address;
    while (words.length) {
        struct slice word = slice_split(&words, ' ');
        if (word.data[0] == '=' || word.data[0] == '<')
            assert_true(address_parse(slice_skip(word, 1),
                                      word.data[0] == '=' ? &asked->address : &destination->given));
        else if (word.data[0] == '/')
            asked->request.path = word;
        else if (word.data[0] != '+')
            asked->request.method = word;
        asked->request.has_body |= slice_equals(word, SLICE("+body"));
        asked->request.has_upgrade |= slice_equals(word, SLICE("+upgrade"));
        asked->request.has_method_override |= slice_equals(word, SLICE("+override"));
    }
}

static void check_words(const struct row *row, const struct verdict *verdict,
                        struct refusal *refusal)
{
    char *command = command_of(&refusal->fix);
    char *id = verdict->rule[0] ? strstr(command, verdict->rule) : NULL;

    if (id) {
        const char *after = id + strlen(verdict->rule);
        memmove(mempcpy(id, "ID", 2), after, strlen(after) + 1);
    }
    const char *fix = command[0] ? command + strlen("egressctl ") : "";
    if (row->fix && strcmp(fix, row->fix) != 0)
        fail_msg("[%s] %s: the fix is '%s', not '%s'", row->policies, row->question, fix, row->fix);
    if (row->message)
        assert_contains(refusal->message, row->message);
}

static void check_row(const struct row *row)
{
    const struct address own[] = {address_of("127.0.0.1"), address_of("192.0.2.1"),
                                  address_of("10.0.0.9"), address_of("fe80::9")};
    const struct endpoint listeners[] = {{address_of("127.0.0.1"), 3128},
                                         {address_of("0.0.0.0"), 3129}};
    const struct machine machine = {
        own, COUNT_OF(own), listeners, COUNT_OF(listeners), {address_of("198.18.0.0"), 15}};
    struct asked asked = {0};
    struct chain chain;
    struct refusal refusal;
    char word[64];

    read_question(slice_of(row->question), &asked);
    struct question question = {chain_build(&chain, row->policies), &asked.destination,
                                asked.request.method.length ? &asked.request : NULL, NOW_MS};
    struct verdict verdict = judge(&question);
    const struct address *address = verdict.dial_given ? &asked.destination.given : &asked.address;
    if (verdict.action == ACTION_DENY || !address->family)
        address = NULL;
    if (address)
        verdict = judge_address(&question, &verdict, address, &machine);
    snprintf(word, sizeof(word), "%s%s", verdict_word(&verdict),
             verdict.dial_given ? " given" : "");
    if (strcmp(word, row->verdict) != 0)
        fail_msg("[%s] %s: %s, not %s", row->policies, row->question, word, row->verdict);
    if (verdict.reason != REASON_NONE) {
        judge_explain(&question, &verdict, address, &machine, &refusal);
        assert_int_equal(refusal.reason, verdict.reason);
        check_words(row, &verdict, &refusal);
    }
    chain_free(&chain);
}

#define ROW(given, ...) check_row(&(struct row){.policies = given, __VA_ARGS__})

TEST(names_match_in_one_spelling)
{
    ROW("allow api.example.test", "API.Example.Test.", "allow");
    ROW("allow API.Example.Test.", "api.example.test", "allow");
    ROW("allow bücher.test", "xn--bcher-kva.test", "allow");
    ROW("allow xn--bcher-kva.test", "bücher.test", "allow");
    ROW("allow *.example.test", "example.test", "not_allowed");
    ROW("allow *.example.test", "a.b.example.test", "allow");
    ROW("allow *.example.test", "badexample.test", "not_allowed");
    ROW("allow ~a+\\.test", "aaa.test", "allow");
    ROW("allow ~a+\\.test", "ba.test", "not_allowed");
    ROW("allow ~a\\.test|b", "a.test.evil.test", "not_allowed");
    ROW("allow ~.*", "203.0.113.1", "not_allowed");
    ROW("allow *", "203.0.113.1", "allow");
}

TEST(ports_default_by_the_kind_of_rule)
{
    ROW("allow a.test", "a.test:80", "allow");
    ROW("allow a.test", "a.test:81", "not_allowed", "allow-host a.test:81",
        "a.test:81 is not allowed");
    ROW("allow a.test:8000-8999", "a.test:8999", "allow");
    ROW("allow a.test:8000-8999", "a.test:443", "not_allowed");
    ROW("default allow & block a.test", "a.test:9", "blocked");
    ROW("allow 203.0.113.0/24", "203.0.113.5:9", "allow");
    ROW("allow 203.0.113.5", "203.0.113.5:9", "not_allowed");
    ROW("", "[2001:db8::1]:8443", "not_allowed", "allow-host '[2001:db8::1]:8443'");
    ROW("", "git.test:22", "not_allowed", "allow-tcp git.test:22");
}

TEST(the_most_specific_rule_owns_and_the_strongest_wins)
{
    ROW("", "evil.test", "not_allowed", "allow-host evil.test", "evil.test is not allowed");
    ROW("block *.test & allow a.test", "a.test", "allow");
    ROW("allow *.test & block *.a.test", "x.a.test", "blocked", "allow-host x.a.test");
    ROW("block * & allow ~a.*", "a.test", "allow");
    ROW("block *.test & allow ~a.*", "a.test", "blocked");
    ROW("allow a.test:443 & block a.test", "a.test", "blocked", "allow-host a.test");
    ROW("allow a.test & block a.test:*", "a.test", "blocked", "remove ID");
    ROW("block a.test:*", "a.test", "blocked", "proxy --remove ID --allow-host a.test");
    ROW("bypass a.test & tcp a.test:443 & allow a.test:*", "a.test", "tcp");
    ROW("bypass a.test & allow a.test:*", "a.test", "bypass");
    ROW("tcp a.test:443 & ask a.test", "a.test", "ask");
    ROW("block 203.0.113.0/24 & allow 203.0.113.8/29", "203.0.113.9", "allow");
    ROW("allow * & block 0.0.0.0/0", "203.0.113.9", "blocked");
}

TEST(filters_come_first)
{
    ROW("allow a.test & block ~a\\..*", "a.test", "blocked", "remove ID");
    ROW("allow a.test & block * DELETE", "a.test", "allow");
    ROW("allow a.test & block * DELETE", "a.test delete /", "blocked", "remove ID");
    ROW("allow a.test & block * DELETE", "a.test GET /", "allow");
    ROW("allow a.test & ask * POST", "a.test POST /", "ask");
    ROW("ask a.test POST", "a.test", "ask");
    ROW("ask a.test POST", "a.test GET /", "not_allowed");
    ROW("ask a.test POST & block *.test", "a.test POST /", "blocked");
    ROW("allow * & allow ~(a+)+\\d", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.test", "blocked",
        "remove ID", "match limit");
}

TEST(narrowed_owners_are_not_rescued)
{
    ROW("default allow & allow * & allow a.test GET", "a.test POST /", "not_allowed",
        "allow-host a.test --method POST", "POST a.test/ is not allowed");
    ROW("default ask & allow a.test GET", "a.test POST /", "not_allowed");
    ROW("allow a.test GET & allow a.test POST /x", "a.test POST /x", "allow");
    ROW("allow a.test GET & allow a.test POST /x", "a.test PUT /$(y)", "not_allowed",
        "allow-host a.test --method PUT --path '/$(y)'");
    ROW("allow *.test GET", "a.test PUT /", "not_allowed", "allow-host a.test --method GET,PUT");
    ROW("allow *.test GET /x", "a.test PUT /y", "not_allowed",
        "proxy --allow-host a.test --method GET --path /x --allow-host a.test --method PUT --path "
        "/y");
    ROW("allow a.test /x", "a.test GET /**", "not_allowed", "");
    ROW("allow a.test GET @1970-01-01T00:26:40Z", "a.test PUT /", "not_allowed",
        "allow-host a.test --method PUT --for 10m");
}

TEST(a_read_cannot_carry_a_write)
{
    ROW("allow a.test GET,HEAD", "a.test GET / +body", "not_allowed",
        "allow-host a.test --method GET,POST", "with a body");
    ROW("allow a.test GET", "a.test GET / +upgrade", "not_allowed", NULL, "with an upgrade");
    ROW("allow a.test GET", "a.test GET /x +override", "not_allowed", "allow-host a.test --path /x",
        "override");
    ROW("allow a.test GET", "a.test get /", "not_allowed", "");
    ROW("allow a.test GET,POST", "a.test GET / +upgrade", "allow");
    ROW("allow a.test GET,POST", "a.test POST / +override", "not_allowed");
    ROW("allow a.test & block a.test POST", "a.test GET / +upgrade", "blocked");
    ROW("allow a.test & block a.test POST", "a.test PUT / +body", "allow");
    ROW("allow a.test & block a.test DELETE", "a.test POST / +override", "blocked");
}

TEST(every_reading_of_a_path_must_pass)
{
    const char *escapes[] = {"/pub/../x",  "/pub/%2e%2e/x",     "/pub/..;a/x", "/pub/..%2fx",
                             "/pub/..\\x", "/pub/%252e%252e/x", "/pub//../x",  "/pub/..%00",
                             "/pub/..#",   "/public",           "/PUB/x"};
    const char *admin[] = {"/admin",     "/ADMIN/x",   "/%61dmin/x", "//admin",  "/x/../admin",
                           "/admin;a/x", "/admin%2fx", "/\\admin",   "/admin%00"};
    const char *harmless[] = {"/pub",      "/pub/",         "/pub/a/../b", "/pub/@scope%2fpkg",
                              "/pub/.git", "/pub/a%20b;c=%"};
    char question[64];

    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        snprintf(question, sizeof(question), "a.test GET %s", escapes[i]);
        ROW("allow a.test /pub/**", question, "not_allowed");
    }
    for (size_t i = 0; i < COUNT_OF(admin); i++) {
        snprintf(question, sizeof(question), "a.test GET %s", admin[i]);
        ROW("allow a.test & block a.test /admin/**", question, "blocked");
    }
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        snprintf(question, sizeof(question), "a.test GET %s", harmless[i]);
        ROW("allow a.test /pub/** & block a.test /admin/**", question, "allow");
    }
    ROW("allow a.test /pub/**", "a.test GET /pub/../x", "not_allowed", "", "may read the path");
    ROW("allow a.test /pub/** & allow a.test /x", "a.test GET /pub/../x", "allow");
    ROW("allow a.test /@s%2fp", "a.test GET /@s%2Fp", "allow");
    ROW("allow a.test /bü/*", "a.test GET /b%c3%bc/x", "allow");
    ROW("allow a.test /a%2a", "a.test GET /ab", "not_allowed");
    ROW("allow a.test & block a.test /admin", "a.test GET /admin/", "blocked");
    ROW("allow a.test /**", "a.test GET /a%2525252525252f;x//b\\c/../%25252e/%5c%3b%2f/./d%41",
        "blocked", "", "too many ways");
}

TEST(nothing_inspected_is_tunnelled)
{
    ROW("bypass a.test & block *.test POST", "a.test", "protocol_not_allowed", "allow-host a.test");
    ROW("bypass a.test & block *.test POST", "a.test:80 GET /", "allow");
    ROW("tcp a.test:22 & ask *:*", "a.test:22", "protocol_not_allowed", "remove ID");
    ROW("bypass a.test & ask ~a.*", "a.test", "protocol_not_allowed");
    ROW("tcp a.test:22 & allow a.test GET", "a.test:22", "tcp");
    ROW("bypass *.test & allow a.test GET", "a.test", "allow");
    ROW("bypass a.test & block 203.0.113.0/24 POST", "a.test =203.0.113.1", "protocol_not_allowed");
}

TEST(defaults_expiry_and_grants)
{
    ROW("default ask", "a.test GET /", "ask");
    ROW("default audit", "a.test", "would_block", "allow-host a.test");
    ROW("default audit & allow a.test GET", "a.test PUT /", "would_block");
    ROW("default audit & block a.test", "a.test", "blocked");
    ROW("default audit", "10.0.0.1", "private_address");
    ROW("allow a.test @1970-01-01T00:16:40Z", "a.test", "not_allowed");
    ROW("allow a.test @1970-01-01T00:16:41Z", "a.test", "allow");
    ROW("allow a.test @1970-01-01T00:00:00Z", "a.test", "not_allowed");
    ROW("ask a.test & grant a.test POST /x", "a.test POST /x", "allow");
    ROW("ask a.test & grant a.test POST /*", "a.test POST /x", "ask");
    ROW("default ask & grant a.test POST /x", "a.test POST /x", "allow");
    ROW("grant a.test POST /x", "a.test POST /x", "not_allowed");
    ROW("block a.test & grant a.test POST /x", "a.test POST /x", "blocked");
}

TEST(private_addresses_stay_shut)
{
    const char *shut[] = {
        "127.0.0.1",  "[::1]",       "[::ffff:127.0.0.1]", "[64:ff9b::7f00:1]", "[2002:a00:1::]",
        "0.0.0.0",    "[::]",        "10.1.1.1",           "172.31.0.1",        "192.168.0.1",
        "100.64.0.1", "169.254.1.1", "224.0.0.1",          "[fd00::1]",         "[fe80::1]",
        "[ff02::1]",  "198.19.0.1",  "192.0.2.1",          "168.63.129.16"};

    for (size_t i = 0; i < COUNT_OF(shut); i++)
        ROW("default allow & allow * & allow 0.0.0.0/0 & allow ::/0", shut[i], "private_address");
    ROW("default allow", "172.32.0.1", "allow");
    ROW("allow a.test", "a.test =10.1.1.1", "private_address", "allow-host a.test --private",
        "a.test resolves to 10.1.1.1, which is a private address");
    ROW("allow *.test GET", "a.test GET / =::1", "private_address",
        "allow-host a.test --method GET --private");
    ROW("tcp db.test:5432", "db.test:5432 =10.1.1.1", "private_address",
        "allow-tcp db.test:5432 --private");
    ROW("default ask", "a.test GET / =10.1.1.1", "private_address", "ask-host a.test --private");
    ROW("allow a.test private", "a.test =192.0.2.1", "allow");
    ROW("allow a.test private", "a.test =fe80::9", "private_address");
    ROW("allow a.test private", "a.test =100.100.100.200", "private_address",
        "allow-host 100.100.100.200", "metadata");
    ROW("allow a.test private", "a.test =224.0.0.1", "private_address", "");
    ROW("allow *.test private & allow a.test", "a.test =10.1.1.1", "private_address");
    ROW("allow localhost:8080", "localhost:8080 =127.0.0.1", "allow");
    ROW("default allow", "localhost =127.0.0.1", "private_address");
}

TEST(the_longest_address_rule_decides)
{
    ROW("allow a.test & allow 10.0.0.0/8", "a.test =10.1.1.1", "allow");
    ROW("allow a.test & allow 10.0.0.0/7", "a.test =10.1.1.1", "private_address");
    ROW("allow a.test & allow 10.0.0.0/8", "a.test =10.0.0.9", "private_address");
    ROW("allow a.test & allow 10.0.0.0/8:80", "a.test =10.1.1.1", "private_address");
    ROW("allow a.test & allow 127.0.0.0/8", "a.test =127.0.0.1", "allow");
    ROW("allow 169.254.0.0/16", "169.254.169.254", "private_address");
    ROW("allow 169.254.169.254", "169.254.169.254", "allow");
    ROW("allow a.test private & block 10.0.0.0/7", "a.test =10.1.1.1", "blocked",
        "allow-host 10.1.1.1");
    ROW("allow a.test & block *", "a.test =203.0.113.1", "allow");
    ROW("allow 203.0.113.0/24", "a.test =203.0.113.1", "not_allowed");
    ROW("allow a.test & block 203.0.113.0/24 /x", "a.test GET /%78 =203.0.113.1", "blocked",
        "remove ID");
    ROW("allow a.test & block 203.0.113.0/24 /x", "a.test GET /%79 =203.0.113.1", "allow");
    ROW("allow a.test & ask 10.1.1.1", "a.test =10.1.1.1", "private_address");
    ROW("ask 10.1.1.1 POST", "10.1.1.1 POST /", "ask");
}

TEST(the_proxy_never_reaches_itself)
{
    ROW("allow 127.0.0.1:* private", "127.0.0.1:3128", "private_address", "", "the proxy itself");
    ROW("allow 0.0.0.0:*", "0.0.0.0:3128", "private_address");
    ROW("allow *:* private", "127.0.0.2:3128", "allow");
    ROW("allow *:* private", "127.0.0.2:3129", "private_address");
    ROW("allow *:* private", "a.test:3129 =::ffff:192.0.2.1", "private_address");
    ROW("allow *:* private", "203.0.113.1:3129", "allow");
}

TEST(an_admitted_address_is_dialled_as_given)
{
    ROW("allow a.test", "a.test <203.0.113.1", "allow");
    ROW("allow *", "a.test <203.0.113.1", "allow");
    ROW("allow 203.0.113.0/24", "a.test <203.0.113.1", "allow given");
    ROW("allow 203.0.113.0/24", "a.test <198.51.100.1", "not_allowed");
    ROW("allow 0.0.0.0/0 & allow a.test", "a.test <10.1.1.1", "allow");
    ROW("allow 203.0.113.0/24 & block a.test", "a.test <203.0.113.1", "blocked");
    ROW("allow 203.0.113.0/24 & ask a.test", "a.test GET / <203.0.113.1", "ask given");
    ROW("allow 203.0.113.0/24 & default ask", "a.test GET / <203.0.113.1", "allow given");
    ROW("allow 203.0.113.0/24 & allow a.test GET", "a.test PUT / <203.0.113.1", "not_allowed");
    ROW("allow 203.0.113.0/24 & bypass a.test", "a.test <203.0.113.1", "bypass");
    ROW("bypass 203.0.113.0/24", "a.test <203.0.113.1", "bypass given");
    ROW("bypass 203.0.113.0/24 & allow a.test", "a.test =203.0.113.1", "allow");
    ROW("bypass 203.0.113.0/24 & ask a.test POST", "a.test <203.0.113.1", "protocol_not_allowed");
}

TEST(a_parent_binds_its_children)
{
    ROW("allow a.test > allow b.test", "a.test", "allow");
    ROW("allow a.test > allow b.test", "c.test", "not_allowed", "-s child allow-host c.test");
    ROW("allow a.test > block a.test", "a.test", "blocked");
    ROW("default allow > allow b.test", "c.test", "allow");
    ROW("default allow > default deny", "c.test", "not_allowed");
    ROW("block *.test > allow b.test > allow a.test", "a.test", "blocked", "remove ID");
    ROW("block *.test & allow a.test > default deny", "a.test", "allow");
    ROW("ask *.test > allow a.test", "a.test GET /", "ask");
    ROW("ask *.test > grant a.test GET /", "a.test GET /", "allow");
    ROW("ask *.test > bypass a.test", "a.test", "protocol_not_allowed");
    ROW("block 10.0.0.0/8 > allow a.test & allow 10.1.1.1", "a.test =10.1.1.1", "blocked");
}

static bool has_ports(const char *policies, const char *name)
{
    struct chain chain;
    struct host host = host_of(name);
    bool has = judge_name_has_ports(chain_build(&chain, policies), &host, NOW_MS);

    chain_free(&chain);
    return has;
}

static bool has_names(const char *policies, uint16_t port)
{
    struct chain chain;
    bool has = judge_port_has_names(chain_build(&chain, policies), port, NOW_MS);

    chain_free(&chain);
    return has;
}

TEST(knows_whether_anything_could_pass)
{
    assert_true(has_ports("tcp a.test:22", "a.test"));
    assert_false(has_ports("tcp a.test:22", "b.test"));
    assert_true(has_ports("default allow & block a.test:1-65534", "a.test"));
    assert_false(has_ports("default allow & block a.test", "a.test"));
    assert_true(has_ports("ask *.test:81 POST > block b.test", "a.test"));
    assert_true(has_names("allow a.test:8000-8999 > block b.test", 8080));
    assert_true(has_names("default audit", 8080));
    assert_false(has_names("allow a.test & block b.test & allow 10.0.0.0/8", 8080));
    assert_false(has_names("allow a.test @1970-01-01T00:00:01Z", 443));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_match_in_one_spelling),
        cmocka_unit_test(ports_default_by_the_kind_of_rule),
        cmocka_unit_test(the_most_specific_rule_owns_and_the_strongest_wins),
        cmocka_unit_test(filters_come_first),
        cmocka_unit_test(narrowed_owners_are_not_rescued),
        cmocka_unit_test(a_read_cannot_carry_a_write),
        cmocka_unit_test(every_reading_of_a_path_must_pass),
        cmocka_unit_test(nothing_inspected_is_tunnelled),
        cmocka_unit_test(defaults_expiry_and_grants),
        cmocka_unit_test(private_addresses_stay_shut),
        cmocka_unit_test(the_longest_address_rule_decides),
        cmocka_unit_test(the_proxy_never_reaches_itself),
        cmocka_unit_test(an_admitted_address_is_dialled_as_given),
        cmocka_unit_test(a_parent_binds_its_children),
        cmocka_unit_test(knows_whether_anything_could_pass),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
