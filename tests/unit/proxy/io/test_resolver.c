/* The test plays the name server, on a loopback socket, and answers when and how it chooses. */
#include "tests/unit/bytes.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/net/resolver_files.h"
#include "proxy/io/resolver_cache.h"
#include "proxy/wire/dns.h"

enum { TYPE_A = 1, TYPE_AAAA = 28, SERVFAIL = 2, NXDOMAIN = 3, PATIENCE_MS = 60000 };

struct server {
    int fd;
    struct endpoint endpoint;
};

struct asked {
    char bytes[512];
    struct dns_query query;
    struct sockaddr_storage peer;
    socklen_t peer_size;
};

struct probe {
    struct lookup lookup;
    int calls;
};

static struct loop *loop;
static struct resolver *resolver;
static struct server server;
static struct asked a, aaaa; /* the latest questions */

static struct server server_open(void)
{
    struct server opened = {socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0),
                            {address_of("127.0.0.1"), 0}};
    struct sockaddr_storage name;
    socklen_t size = endpoint_to_sockaddr(&opened.endpoint, &name);

    assert_int_equal(bind(opened.fd, (struct sockaddr *)&name, size), 0);
    getsockname(opened.fd, (struct sockaddr *)&name, &size);
    opened.endpoint = endpoint_from_sockaddr((struct sockaddr *)&name);
    return opened;
}

static void configure(int64_t timeout_ms, const char *hosts)
{
    resolver_configure(resolver,
                       &(struct resolver_config){&server.endpoint, 1, SLICE("search corp.test\n"),
                                                 slice_of(hosts), timeout_ms});
}

static int set_up(void **state)
{
    (void)state;
    loop = loop_new();
    resolver = resolver_new(loop);
    server = server_open();
    configure(PATIENCE_MS, "");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    resolver_free(resolver);
    loop_free(loop);
    close(server.fd);
    return 0;
}

enum { LOOKUPS_ALLOWED = 600 };

static struct share_table shares = {.pools[RESOURCE_LOOKUPS].size = 1000};
static struct share share = {.table = &shares};

static void count_call(struct lookup *lookup)
{
    CONTAINER_OF(lookup, struct probe, lookup)->calls++;
}

static void start(struct probe *probe, const char *name)
{
    struct host host;

    assert_true(host_parse(slice_of(name), &host, NULL));
    *probe = (struct probe){.lookup.done = count_call};
    resolver_lookup(resolver, &share, &host, &probe->lookup);
    assert_int_equal(probe->calls, 0);
}

/* The addresses with spaces between them, or the error. */
static const char *result(struct probe *probe)
{
    static char text[1024];
    char address[ADDRESS_TEXT_SIZE];
    int length = 0;

    while (!probe->calls)
        loop_turn(loop, true);
    assert_int_equal(probe->calls, 1);
    for (size_t i = 0; i < probe->lookup.count; i++)
        length +=
            sprintf(text + length, " %s", address_format(&probe->lookup.addresses[i], address));
    return length ? text + 1 : probe->lookup.error;
}

static bool receive(struct asked *asked)
{
    asked->peer_size = sizeof(asked->peer);

    ssize_t length = recvfrom(server.fd, asked->bytes, sizeof(asked->bytes), 0,
                              (struct sockaddr *)&asked->peer, &asked->peer_size);

    return length > 0 &&
           dns_parse_query((struct slice){asked->bytes, (size_t)length}, &asked->query);
}

static void expect_questions(const char *name)
{
    for (int64_t end = clock_steady_ms() + PATIENCE_MS; !receive(&a); usleep(1000)) {
        assert_true(clock_steady_ms() < end);
        loop_turn(loop, false);
    }
    for (int64_t end = clock_steady_ms() + PATIENCE_MS; !receive(&aaaa); usleep(1000)) {
        assert_true(clock_steady_ms() < end);
        loop_turn(loop, false);
    }
    if (a.query.type != TYPE_A) {
        struct asked first = a;

        a = aaaa;
        aaaa = first;
    }
    assert_true(a.query.type == TYPE_A && aaaa.query.type == TYPE_AAAA);
    assert_string_equal(a.query.name.text, name);
    assert_string_equal(aaaa.query.name.text, name);
}

/* Starts a lookup that must reach the server. */
static void ask(struct probe *probe, const char *name)
{
    while (receive(&a)) /* second tries for earlier lookups */
        continue;
    start(probe, name);
    expect_questions(name);
}

/* The result of a lookup that must not. */
static const char *known(const char *name)
{
    static struct probe probe;

    start(&probe, name);
    assert_null(probe.lookup.query);
    return result(&probe);
}

static void send_reply(const struct asked *asked, int code, int count, struct slice records)
{
    struct buffer out = {0};

    buffer_append(&out, (struct slice){asked->bytes, 12 + asked->query.question.length});
    out.data[2] = (char)0x81;
    out.data[3] = (char)(0x80 | code);
    out.data[7] = (char)count;
    buffer_append(&out, records);
    sendto(server.fd, out.data, buffer_length(&out), 0, (const struct sockaddr *)&asked->peer,
           asked->peer_size);
    buffer_free(&out);
}

#define A_RECORD(ttl, last) "\xc0\x0c\0\1\0\1\0\0" ttl "\0\4\xc0\0\2" last
#define AAAA_RECORD "\xc0\x0c\0\x1c\0\1\0\0\1\0\0\x10\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\7"

static void answer_a(void)
{
    send_reply(&a, 0, 1, SLICE(A_RECORD("\1\0", "\7")));
}

static void answer_aaaa(void)
{
    send_reply(&aaaa, 0, 1, SLICE(AAAA_RECORD));
}

static void answer_empty(const struct asked *asked, int code)
{
    send_reply(asked, code, 0, SLICE(""));
}

TEST(lookups_share_one_query_and_its_answer_is_kept)
{
    struct probe first, second, cancelled;
    struct asked extra;

    ask(&first, "a.test");
    start(&cancelled, "a.test");
    start(&second, "A.test.");
    assert_false(receive(&extra));
    resolver_cancel(resolver, &cancelled.lookup);
    answer_a();
    answer_aaaa();
    assert_string_equal(result(&first), "192.0.2.7 2001:db8::7");
    assert_string_equal(result(&second), "192.0.2.7 2001:db8::7");
    assert_string_equal(known("a.test"), "192.0.2.7 2001:db8::7");
    assert_int_equal(cancelled.calls, 0);

    start(&cancelled, "a.test");
    resolver_cancel(resolver, &cancelled.lookup);
    resolver_cancel(resolver, &first.lookup);
    loop_turn(loop, false);
    assert_int_equal(cancelled.calls, 0);
}

TEST(the_shortest_ttl_counts_also_that_of_an_alias)
{
    struct probe probe;

    ask(&probe, "a.test");
    send_reply(&a, 0, 2, SLICE(A_RECORD("\1\0", "\7") A_RECORD("\0\0", "\x08")));
    answer_empty(&aaaa, 0);
    assert_string_equal(result(&probe), "192.0.2.7 192.0.2.8");

    ask(&probe, "a.test");
    send_reply(&a, 0, 2,
               SLICE("\xc0\x0c\0\5\0\1\0\0\0\0\0\3\1b\0"
                     "\1b\0\0\1\0\1\0\0\1\0\0\4\xc0\0\2\x09"));
    answer_empty(&aaaa, 0);
    assert_string_equal(result(&probe), "192.0.2.9");

    ask(&probe, "a.test");
    resolver_cancel(resolver, &probe.lookup);
}

TEST(one_family_cannot_crowd_out_the_other)
{
    struct buffer records = {0};
    struct probe probe;

    ask(&probe, "a.test");
    for (char i = 1; i <= 20; i++) {
        buffer_append(&records, SLICE(A_RECORD("\1\0", "")));
        buffer_append_byte(&records, i);
    }
    send_reply(&a, 0, 20, buffer_slice(&records));
    answer_aaaa();
    assert_contains(result(&probe), "192.0.2.8 2001:db8::7");
    buffer_free(&records);
}

TEST(a_missing_name_is_remembered_and_no_search_domain_is_tried)
{
    struct probe probe;

    ask(&probe, "intranet");
    answer_empty(&a, NXDOMAIN);
    answer_empty(&aaaa, NXDOMAIN);
    assert_contains(result(&probe), "does not exist");
    assert_false(receive(&a));
    assert_contains(known("intranet"), "does not exist");
}

TEST(a_dead_aaaa_does_not_hold_up_a_live_a)
{
    struct probe probe;

    ask(&probe, "a.test");
    answer_a();
    assert_string_equal(result(&probe), "192.0.2.7");
    assert_string_equal(known("a.test"), "192.0.2.7");

    answer_aaaa();
    loop_turn(loop, true);
    assert_string_equal(known("a.test"), "192.0.2.7 2001:db8::7");
}

TEST(a_lost_question_is_asked_again)
{
    struct probe probe;

    ask(&probe, "a.test");
    /* With a recent c-ares, each comes again from two channels, and in any order. */
    for (; !probe.calls; loop_turn(loop, true)) {
        while (receive(&a)) {
            if (a.query.type == TYPE_A)
                answer_a();
            else
                answer_empty(&a, 0);
        }
    }
    assert_string_equal(result(&probe), "192.0.2.7");
}

TEST(a_silent_server_is_a_timeout_that_is_not_remembered)
{
    struct probe probe;

    configure(20, "");
    ask(&probe, "a.test");
    assert_contains(result(&probe), "did not answer in time");

    configure(PATIENCE_MS, "");
    ask(&probe, "a.test");
    resolver_cancel(resolver, &probe.lookup);
}

TEST(a_failing_server_is_an_error)
{
    struct probe probe;

    for (start(&probe, "a.test"); !probe.calls; loop_turn(loop, true))
        while (receive(&a))
            answer_empty(&a, SERVFAIL);
    assert_contains(result(&probe), "would not answer");
}

TEST(a_lack_of_descriptors_is_not_blamed_on_the_server)
{
    struct rlimit before;
    struct probe probe;

    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max});
    start(&probe, "a.test");
    setrlimit(RLIMIT_NOFILE, &before);
    assert_contains(result(&probe), "too many open files");

    ask(&probe, "a.test");
    resolver_cancel(resolver, &probe.lookup);
}

TEST(open_questions_move_to_a_new_server)
{
    struct server old = server;
    struct probe probe;

    ask(&probe, "a.test");
    server = server_open();
    configure(PATIENCE_MS, "");
    expect_questions("a.test");
    answer_a();
    answer_empty(&aaaa, 0);
    assert_string_equal(result(&probe), "192.0.2.7");
    close(old.fd);
}

TEST(names_in_flight_are_bounded)
{
    struct probe *probes = xcalloc(LOOKUPS_ALLOWED, sizeof(*probes));
    char name[32];

    for (int i = 0; i < LOOKUPS_ALLOWED; i++) {
        snprintf(name, sizeof(name), "n%d.test", i);
        start(&probes[i], name);
        assert_non_null(probes[i].lookup.query);
        resolver_cancel(resolver, &probes[i].lookup);
    }
    assert_contains(known("one-more.test"), "its share of name lookups");
    assert_string_equal(known("localhost"), "127.0.0.1 ::1");
    free(probes);
}

TEST(localhost_addresses_and_the_hosts_file_need_no_server)
{
    configure(PATIENCE_MS, "# 192.0.2.1 db.test\n"
                           "192.0.2.2\tother  DB.test. # a comment\r\n"
                           "nonsense db.test\n"
                           "192.0.2.3 adb.test db.tests # db.test\n"
                           "2001:db8::2 db.test");
    assert_string_equal(known("db.test"), "192.0.2.2 2001:db8::2");
    assert_string_equal(known("app.localhost"), "127.0.0.1 ::1");
    assert_string_equal(known("192.0.2.9"), "192.0.2.9");

    configure(PATIENCE_MS, "192.0.2.4 db.test notlocalhost\n");
    assert_string_equal(known("db.test"), "192.0.2.4");
    assert_string_equal(known("notlocalhost"), "192.0.2.4");
}

TEST(reads_the_servers_of_resolv_conf)
{
    struct slice text = SLICE("; nameserver 192.0.2.1\n"
                              "options ndots:5\n"
                              "nameserver\t192.0.2.2 # the first\r\n"
                              "nameserver ns.test\n"
                              "nameserver 2001:db8::2\n"
                              "nameserver 192.0.2.3\n");
    struct endpoint servers[2];
    char shown[ENDPOINT_TEXT_SIZE];

    assert_int_equal(resolver_files_servers(text, servers, COUNT_OF(servers)), 2);
    assert_string_equal(endpoint_format(&servers[0], shown), "192.0.2.2:53");
    assert_string_equal(endpoint_format(&servers[1], shown), "[2001:db8::2]:53");
}

TEST(the_cache_drops_what_expired_or_was_used_longest_ago)
{
    struct resolver_cache cache;
    struct resolution resolution = {.count = 1};
    char name[32];

    resolver_cache_init(&cache);
    for (int i = 0; i < 20000; i++) {
        snprintf(name, sizeof(name), "n%d", i);
        resolver_cache_put(&cache, slice_of(name), &resolution, 100);
        assert_non_null(resolver_cache_get(&cache, SLICE("n0"), 99));
    }
    assert_int_equal(cache.by_name.count, RESOLVER_CACHE_MAX);
    assert_null(resolver_cache_get(&cache, SLICE("n1"), 0));
    assert_null(resolver_cache_get(&cache, SLICE("n0"), 100));
    resolver_cache_clear(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(lookups_share_one_query_and_its_answer_is_kept, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_shortest_ttl_counts_also_that_of_an_alias, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(one_family_cannot_crowd_out_the_other, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_missing_name_is_remembered_and_no_search_domain_is_tried,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_dead_aaaa_does_not_hold_up_a_live_a, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lost_question_is_asked_again, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_silent_server_is_a_timeout_that_is_not_remembered, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_failing_server_is_an_error, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lack_of_descriptors_is_not_blamed_on_the_server, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(open_questions_move_to_a_new_server, set_up, tear_down),
        cmocka_unit_test_setup_teardown(names_in_flight_are_bounded, set_up, tear_down),
        cmocka_unit_test_setup_teardown(localhost_addresses_and_the_hosts_file_need_no_server,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(reads_the_servers_of_resolv_conf, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_cache_drops_what_expired_or_was_used_longest_ago,
                                        set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
