/* The signer and a worker's cache, joined by a socket, on a wall clock that the tests move. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>
#include <openssl/x509v3.h>

#include "certs/ca_files.h"
#include "certs/leaf_issuer.h"
#include "certs/signer.h"
#include "common/clock.h"
#include "proxy/sandbox/leaf_cache.h"

static _Atomic int64_t days_ahead;

int64_t clock_wall_ms(void)
{
    return (time(NULL) + days_ahead * DAY_SECONDS) * 1000;
}

int64_t clock_steady_ms(void)
{
    return 1;
}

enum { LEAVES_ALLOWED = 300 };

static struct share_table shares = {.pools[RESOURCE_LEAVES].size = 500};
static struct share greedy = {.table = &shares}, neighbour = {.table = &shares};

static struct {
    struct state state;
    struct loop *loop;
    struct leaf_cache *leaf_cache;
    struct share *share; /* of whoever asks */
    SSL_CTX *context;
    struct signer *signer;
    pthread_t thread;
    int signer_fd;
} rig;

struct waiter {
    struct leaf_wait wait;
    int calls;
    X509 *certificate;
    struct waiter *cancels;
};

static void *serve(void *unused)
{
    signer_serve(rig.signer, &rig.signer_fd, 1);
    return unused;
}

/* Returns the worker's end. */
static int start_signer(void)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    rig.signer = signer_open(&rig.state, NULL);
    assert_non_null(rig.signer);
    rig.signer_fd = pair[0];
    assert_int_equal(pthread_create(&rig.thread, NULL, serve, NULL), 0);
    return pair[1];
}

static void stop_signer(void)
{
    shutdown(rig.signer_fd, SHUT_RDWR);
    pthread_join(rig.thread, NULL);
    close(rig.signer_fd);
    signer_free(rig.signer);
}

static int set_up(void **unused)
{
    char path[] = "/tmp/egress-leaves-XXXXXX";

    (void)unused;
    days_ahead = 0;
    assert_true(state_open(&rig.state, must(mkdtemp(path)), NULL));
    rig.share = &greedy;
    rig.loop = loop_new();
    rig.leaf_cache = leaf_cache_new(rig.loop);
    rig.context = SSL_CTX_new(TLS_server_method());
    leaf_cache_connect(rig.leaf_cache, start_signer());
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    leaf_cache_free(rig.leaf_cache);
    stop_signer();
    loop_free(rig.loop);
    SSL_CTX_free(rig.context);
    state_remove(&rig.state, "ca", NULL);
    rmdir(rig.state.path);
    state_close(&rig.state);
    return 0;
}

static struct host host_of(const char *name)
{
    struct host host;

    assert_true(host_parse(slice_of(name), &host, NULL));
    return host;
}

static X509 *certificate_of(const struct leaf *leaf)
{
    SSL *ssl = SSL_new(rig.context);

    assert_true(leaf_install(leaf, ssl));
    X509 *certificate = SSL_get_certificate(ssl);
    X509_up_ref(certificate);
    SSL_free(ssl);
    return certificate;
}

static void on_done(struct leaf_wait *wait, const struct leaf *leaf)
{
    struct waiter *waiter = CONTAINER_OF(wait, struct waiter, wait);

    waiter->calls++;
    waiter->certificate = leaf ? certificate_of(leaf) : NULL;
    if (waiter->cancels)
        leaf_cache_cancel(rig.leaf_cache, &waiter->cancels->wait);
}

/* Returns whether it was in the cache. */
static bool ask(struct waiter *waiter, const char *name)
{
    struct host host = host_of(name);

    *waiter = (struct waiter){.wait.done = on_done};
    const struct leaf *leaf = leaf_cache_get(rig.leaf_cache, rig.share, &host, &waiter->wait);
    assert_int_equal(waiter->calls, 0);
    if (leaf)
        on_done(&waiter->wait, leaf);
    return leaf != NULL;
}

static X509 *await(struct waiter *waiter)
{
    while (!waiter->calls)
        loop_turn(rig.loop, true);
    assert_int_equal(waiter->calls, 1);
    return waiter->certificate;
}

static X509 *fetch(const char *name)
{
    struct waiter waiter;

    ask(&waiter, name);
    return await(&waiter);
}

static bool is_cached(const char *name)
{
    struct waiter waiter;
    bool cached = ask(&waiter, name);

    leaf_cache_cancel(rig.leaf_cache, &waiter.wait);
    X509_free(waiter.certificate);
    return cached;
}

/* Judges the leaf as a strict client would that had received its bytes. */
static int verify(X509 *leaf, const char *name, int64_t days)
{
    struct authority authority = {0};
    X509 *received = X509_dup(leaf);
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *context = X509_STORE_CTX_new();

    assert_true(ca_load(&rig.state, &authority, NULL));
    X509_STORE_add_cert(store, authority.certificate);
    X509_STORE_CTX_init(context, store, received, NULL);
    X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER);
    X509_STORE_CTX_set_flags(context, X509_V_FLAG_X509_STRICT);
    X509_STORE_CTX_set_time(context, 0, time(NULL) + days * DAY_SECONDS);
    X509_VERIFY_PARAM *checks = X509_STORE_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (host_of(name).address.family)
        X509_VERIFY_PARAM_set1_ip_asc(checks, name);
    else
        X509_VERIFY_PARAM_set1_host(checks, name, 0);

    X509_verify_cert(context);
    int verdict = X509_STORE_CTX_get_error(context);
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    X509_free(received);
    authority_free(&authority);
    return verdict;
}

static void strict_clients_accept_every_kind_of_host(void **unused)
{
    char longest[HOST_MAX + 1] = "";
    const char *names[] = {
        "a.test",       "under_score.test",
        "203.0.113.10", "2001:db8::7",
        longest,        "a-name-of-seventy-characters-which-no-common-name-may-be.examples.test"};

    (void)unused;
    for (size_t i = 0; i < HOST_MAX; i++)
        longest[i] = i % 50 == 49 ? '.' : 'x';
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        X509 *leaf = fetch(names[i]);
        int common = X509_NAME_get_text_by_NID(X509_get_subject_name(leaf), NID_commonName, 0, 0);

        assert_int_equal(verify(leaf, names[i], 0), X509_V_OK);
        assert_int_equal(verify(leaf, "other.test", 0), X509_V_ERR_HOSTNAME_MISMATCH);
        assert_int_equal(common, strlen(names[i]) > 64 ? -1 : (int)strlen(names[i]));
        assert_int_equal(X509_get_key_usage(leaf), KU_DIGITAL_SIGNATURE);
        assert_int_equal(X509_get_extended_key_usage(leaf), XKU_SSL_SERVER);
        assert_non_null(X509_get0_subject_key_id(leaf));
        assert_non_null(X509_get0_authority_key_id(leaf));
        assert_int_equal(X509_check_ca(leaf), 0);
        X509_free(leaf);
    }
}

static void a_client_two_days_behind_accepts_a_new_ca_and_leaf(void **unused)
{
    X509 *leaf = fetch("a.test");

    (void)unused;
    assert_int_equal(verify(leaf, "a.test", -2), X509_V_OK);
    assert_int_equal(verify(leaf, "a.test", 31), X509_V_ERR_CERT_HAS_EXPIRED);
    X509_free(leaf);
}

static void a_leaf_stays_the_same_however_often_it_is_used(void **unused)
{
    X509 *first = fetch("a.test");

    (void)unused;
    for (int i = 0; i < 40; i++) {
        X509 *again = fetch("a.test");

        assert_int_equal(X509_cmp(first, again), 0);
        X509_free(again);
    }
    X509_free(first);
}

static void serials_are_random_and_positive(void **unused)
{
    BIGNUM *serials[200];

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(serials); i++) {
        if (i % 20 == 0) {
            stop_signer();
            leaf_cache_connect(rig.leaf_cache, start_signer());
        }
        char name[] = {(char)('a' + i % 20), 0};
        X509 *leaf = fetch(name);

        serials[i] = ASN1_INTEGER_to_BN(X509_get0_serialNumber(leaf), NULL);
        assert_false(BN_is_negative(serials[i]));
        assert_int_equal(BN_num_bits(serials[i]), 127);
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(BN_cmp(serials[i], serials[j]), 0);
        X509_free(leaf);
    }
    for (size_t i = 0; i < COUNT_OF(serials); i++)
        BN_free(serials[i]);
}

static void a_jump_of_the_clock_either_way_brings_a_new_leaf(void **unused)
{
    static const int64_t jumps[] = {0, 400, 0};

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        struct waiter waiter;

        days_ahead = jumps[i];
        assert_false(ask(&waiter, "a.test"));
        assert_int_equal(verify(await(&waiter), "a.test", jumps[i]), X509_V_OK);
        X509_free(waiter.certificate);
        assert_true(is_cached("a.test"));
    }
}

static void a_leaf_lies_within_the_dates_of_its_ca(void **unused)
{
    struct authority authority = {0};

    (void)unused;
    assert_true(ca_load(&rig.state, &authority, NULL));
    days_ahead = -29;
    X509 *first = fetch("a.test");
    days_ahead = 3649;
    X509 *last = fetch("a.test");
    days_ahead = 3651;
    assert_null(fetch("a.test"));
    assert_int_equal(certificate_start(first), certificate_start(authority.certificate));
    assert_int_equal(certificate_end(last), certificate_end(authority.certificate));
    X509_free(first);
    X509_free(last);
    authority_free(&authority);
}

static void dates_after_2049_keep_their_century(void **unused)
{
    (void)unused;
    days_ahead = (int64_t)30 * 365;
    stop_signer();
    assert_true(state_remove(&rig.state, "ca", NULL));
    leaf_cache_connect(rig.leaf_cache, start_signer());

    X509 *leaf = fetch("a.test");
    assert_int_equal(verify(leaf, "a.test", days_ahead), X509_V_OK);
    X509_free(leaf);
}

static void waiters_share_a_leaf_and_may_cancel_each_other(void **unused)
{
    struct waiter first, second, third;

    (void)unused;
    ask(&first, "a.test");
    ask(&second, "a.test");
    ask(&third, "a.test");
    first.cancels = &second;
    await(&third);
    assert_non_null(third.certificate);
    assert_ptr_equal(first.certificate, third.certificate);
    assert_int_equal(second.calls, 0);
    X509_free(first.certificate);
    X509_free(third.certificate);
}

static void a_flood_neither_delays_nor_evicts_a_neighbours_leaf(void **unused)
{
    enum { COUNT = 2 * LEAVES_ALLOWED };
    struct waiter *waiters = xcalloc(COUNT, sizeof *waiters);
    char name[32];

    (void)unused;
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "h%d.test", i);
        ask(&waiters[i], name);
    }
    rig.share = &neighbour;
    X509_free(fetch("neighbour.test"));
    assert_int_equal(waiters[COUNT / 4].calls, 0);
    for (int i = 0; i < COUNT; i++)
        X509_free(await(&waiters[i]));
    assert_true(is_cached("neighbour.test"));
    assert_false(is_cached("h0.test"));
    free(waiters);
}

static void a_flood_is_served_and_evicts_the_least_recently_used(void **unused)
{
    enum { COUNT = LEAVES_ALLOWED + 10 };
    struct waiter *waiters = xcalloc(COUNT, sizeof *waiters);
    char name[32];

    (void)unused;
    X509_free(fetch("busy.test"));
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "h%d.test", i);
        ask(&waiters[i], name);
    }
    for (int i = 0; i < COUNT; i++) {
        assert_non_null(await(&waiters[i]));
        X509_free(waiters[i].certificate);
        assert_true(is_cached("busy.test"));
    }
    assert_true(is_cached("h11.test"));
    assert_false(is_cached("h10.test"));
    free(waiters);
}

static void a_new_signer_is_asked_for_what_the_old_one_owed(void **unused)
{
    struct waiter asked, queued;
    int pair[2];
    bool bridged;

    (void)unused;
    X509_free(fetch("old.test"));
    stop_signer();
    loop_turn(rig.loop, false);
    assert_true(is_cached("old.test"));
    ask(&queued, "a.test");

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    leaf_cache_connect(rig.leaf_cache, pair[0]);
    ask(&asked, "b.test");
    assert_true(ca_rotate(&rig.state, &bridged, NULL));
    leaf_cache_connect(rig.leaf_cache, start_signer());
    close(pair[1]);

    assert_int_equal(verify(await(&queued), "a.test", 0), X509_V_OK);
    assert_int_equal(verify(await(&asked), "b.test", 0), X509_V_OK);
    assert_false(is_cached("old.test"));
    X509_free(queued.certificate);
    X509_free(asked.certificate);
}

static void the_signer_signs_only_canonical_hosts(void **unused)
{
    static const char overlong[300] = "a";
    const struct slice names[] = {
        SLICE("a.test"),  SLICE("*.test"),         SLICE("A.test"),
        SLICE("a.test."), SLICE("a.test\0b.test"), SLICE("b\xc3\xbc.test"),
        SLICE("127.1"),   SLICE("[::1]"),          {overlong, sizeof overlong},
    };
    static char message[LEAF_MESSAGE_MAX];
    struct leaf_reply reply;

    (void)unused;
    stop_signer();
    int fd = start_signer();
    assert_int_equal(recv(fd, message, sizeof message, 0), sizeof(struct leaf_key));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(send(fd, names[i].data, names[i].length, 0), names[i].length);
        ssize_t length = recv(fd, message, sizeof message, 0);
        memcpy(&reply, message, sizeof reply);
        assert_int_equal((size_t)length > sizeof reply + reply.host_length, i == 0);
    }
    close(fd);
}

static void a_loaded_leaf_has_the_bytes_that_were_signed(void **unused)
{
    struct authority authority = {0};
    struct buffer minted = {0}, loaded = {0};
    struct host host = host_of("a.test");
    struct leaf_term term;

    (void)unused;
    assert_true(authority_generate(&authority, NULL));
    struct leaf_issuer *mint = leaf_issuer_new(&authority, NULL);
    EVP_PKEY *key = leaf_key_load(leaf_issuer_key(mint));

    /* Enough for some signatures to end in a zero byte, which a BIT STRING could lose. */
    for (int i = 0; i < 1500; i++) {
        buffer_clear(&minted);
        buffer_clear(&loaded);
        assert_true(leaf_issuer_issue(mint, &host, &minted, &term));
        X509 *leaf = leaf_load(buffer_slice(&minted), key);
        certificate_to_der(leaf, &loaded);
        assert_true(slice_equals(buffer_slice(&minted), buffer_slice(&loaded)));
        X509_free(leaf);
    }
    for (size_t length = 0; length < buffer_length(&minted); length++)
        assert_null(leaf_load(slice_take(buffer_slice(&minted), length), key));
    assert_null(leaf_key_load(&(struct leaf_key){.point = {4, 1}}));

    EVP_PKEY_free(key);
    leaf_issuer_free(mint);
    authority_free(&authority);
    buffer_free(&minted);
    buffer_free(&loaded);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(strict_clients_accept_every_kind_of_host),
        TEST(a_client_two_days_behind_accepts_a_new_ca_and_leaf),
        TEST(a_leaf_stays_the_same_however_often_it_is_used),
        TEST(serials_are_random_and_positive),
        TEST(a_jump_of_the_clock_either_way_brings_a_new_leaf),
        TEST(a_leaf_lies_within_the_dates_of_its_ca),
        TEST(dates_after_2049_keep_their_century),
        TEST(waiters_share_a_leaf_and_may_cancel_each_other),
        TEST(a_flood_is_served_and_evicts_the_least_recently_used),
        TEST(a_flood_neither_delays_nor_evicts_a_neighbours_leaf),
        TEST(a_new_signer_is_asked_for_what_the_old_one_owed),
        TEST(the_signer_signs_only_canonical_hosts),
        cmocka_unit_test(a_loaded_leaf_has_the_bytes_that_were_signed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
