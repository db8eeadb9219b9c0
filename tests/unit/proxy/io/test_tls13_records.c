/* Our TLS 1.3 records against OpenSSL's, as the client and as the server. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/err.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/io/openssl_algorithms.h"

/* For the sequence numbers, which would take minutes to count up. */
#include "proxy/io/tls13_records.c" // NOLINT(bugprone-suspicious-include)

static const char *const suites[] = {"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384",
                                     "TLS_CHACHA20_POLY1305_SHA256"};

struct pair {
    SSL *ours, *peer;
    BIO *wire; /* where `ours` wrote its handshake */
    struct tls13 *tls13;
    bool took_over;
    struct buffer received;
    size_t ticket_records;
};

static SSL *new_ssl(bool server, const char *suite)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1);
    SSL_CTX_set_ciphersuites(context, suite);
    tls13_prepare_context(context);

    SSL *ssl = SSL_new(context);

    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (server ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
    X509_free(certificate);
    EVP_PKEY_free(key);
    SSL_CTX_free(context);
    return ssl;
}

static struct pair new_pair(bool we_serve, const char *suite)
{
    struct pair pair = {.ours = new_ssl(we_serve, suite), .peer = new_ssl(!we_serve, suite)};

    SSL_set_num_tickets(pair.ours, 0);
    return pair;
}

static struct slice output_of(SSL *ssl)
{
    char *bytes;
    long length = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);

    return (struct slice){bytes, (size_t)length};
}

static void step(SSL *from, SSL *to, struct tls13 *tls13)
{
    if (tls13)
        tls13_handshake(tls13, from);
    else
        SSL_do_handshake(from);
    BIO_write(SSL_get_rbio(to), output_of(from).data, (int)output_of(from).length);
    assert_int_equal(BIO_reset(SSL_get_wbio(from)), 1);
}

static void shake_hands(struct pair *pair)
{
    pair->tls13 = tls13_new(pair->ours);
    for (int round = 0; round < 5 && !SSL_is_init_finished(pair->ours); round++) {
        step(pair->peer, pair->ours, NULL);
        step(pair->ours, pair->peer, pair->tls13);
    }
    assert_int_equal(SSL_do_handshake(pair->peer), 1);
    pair->wire = SSL_get_wbio(pair->ours);
    BIO_up_ref(pair->wire);
    pair->took_over = pair->tls13 && tls13_take_over(pair->tls13, pair->ours);
}

static void free_pair(struct pair *pair)
{
    BIO_free(pair->wire);
    SSL_free(pair->ours);
    SSL_free(pair->peer);
    tls13_free(pair->tls13);
    buffer_free(&pair->received);
}

/* Opens what the peer has sent, `stride` bytes at a time, and returns the last record. */
static struct tls13_record receive(struct pair *pair, size_t stride)
{
    static char opened[TLS13_OPENED_MAX];
    struct tls13_record record = {0};

    for (struct slice rest = output_of(pair->peer); rest.length; rest = slice_skip(rest, stride)) {
        for (struct slice part = slice_take(rest, stride);
             part.length && record.kind < TLS13_CLOSED;) {
            record = tls13_open(pair->tls13, &part, opened);
            buffer_append(&pair->received, (struct slice){opened, record.length});
            pair->ticket_records += record.kind == TLS13_TICKETS;
        }
    }
    assert_int_equal(BIO_reset(SSL_get_wbio(pair->peer)), 1);
    return record;
}

static struct slice payload(size_t size)
{
    static char bytes[40000];

    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(i % 7 ? i * 31 : 0);
    return (struct slice){bytes, size};
}

static void expect_from_peer(struct pair *pair, size_t size, size_t stride)
{
    buffer_clear(&pair->received);
    assert_int_equal(SSL_write(pair->peer, payload(size).data, (int)size), size);
    assert_int_equal(receive(pair, stride).kind, TLS13_DATA);
    assert_true(slice_equals(buffer_slice(&pair->received), payload(size)));
}

/* Returns the size of the records. */
static size_t expect_at_peer(struct pair *pair, size_t size)
{
    struct buffer sealed = {0}, opened = {0};

    assert_true(tls13_seal(pair->tls13, payload(size), &sealed));

    size_t sent = buffer_length(&sealed);

    BIO_write(SSL_get_rbio(pair->peer), sealed.data, (int)sent);
    for (int got; (got = SSL_read(pair->peer, buffer_reserve(&opened, size), (int)size)) > 0;)
        buffer_commit(&opened, (size_t)got);
    assert_true(slice_equals(buffer_slice(&opened), payload(size)));
    buffer_free(&sealed);
    buffer_free(&opened);
    return sent;
}

static void for_each_role_and_suite(void (*check)(struct pair *pair))
{
    for (size_t i = 0; i < 2 * COUNT_OF(suites); i++) {
        struct pair pair = new_pair(i % 2, suites[i / 2]);

        shake_hands(&pair);
        assert_true(pair.took_over);
        check(&pair);
        free_pair(&pair);
    }
}

static void carry_data(struct pair *pair)
{
    static const size_t sizes[] = {1, 15, 16, 16383, 16384, 16385, 40000},
                        strides[] = {1, 3, 1500, 99999};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < COUNT_OF(strides); j++)
            expect_from_peer(pair, sizes[i], strides[j]);
        expect_at_peer(pair, sizes[i]);
    }
    assert_int_equal(pair->ticket_records, SSL_is_server(pair->peer) ? 2 : 0);
    SSL_set_block_padding(pair->peer, 512);
    expect_from_peer(pair, 8, 100);
}

static void update_keys(struct pair *pair)
{
    size_t usual = expect_at_peer(pair, 100);

    for (int round = 0; round < 3; round++) {
        SSL_key_update(pair->peer, SSL_KEY_UPDATE_NOT_REQUESTED);
        expect_from_peer(pair, 100, 7);
        assert_int_equal(expect_at_peer(pair, 100), usual);
        SSL_key_update(pair->peer, SSL_KEY_UPDATE_REQUESTED);
        expect_from_peer(pair, 100, 7);
        assert_true(expect_at_peer(pair, 100) > usual);
    }
    for (int i = 0; i < 70; i++) {
        SSL_key_update(pair->peer, SSL_KEY_UPDATE_NOT_REQUESTED);
        SSL_do_handshake(pair->peer);
    }
    assert_int_equal(receive(pair, 1000).kind, TLS13_INVALID);
}

static void close_both_ways(struct pair *pair)
{
    struct buffer alert = {0};
    char none;

    SSL_shutdown(pair->peer);
    assert_int_equal(receive(pair, 2).kind, TLS13_CLOSED);
    expect_at_peer(pair, 100);
    assert_true(tls13_seal_alert(pair->tls13, SSL_AD_CLOSE_NOTIFY, &alert));
    BIO_write(SSL_get_rbio(pair->peer), alert.data, (int)buffer_length(&alert));
    assert_int_equal(SSL_get_error(pair->peer, SSL_read(pair->peer, &none, 1)),
                     SSL_ERROR_ZERO_RETURN);
    buffer_free(&alert);
}

static void refuse_a_replay(struct pair *pair)
{
    expect_from_peer(pair, 10, 100);
    SSL_write(pair->peer, "pay", 3);

    size_t length = output_of(pair->peer).length;
    char copy[64];

    memcpy(copy, output_of(pair->peer).data, length);
    BIO_write(SSL_get_wbio(pair->peer), copy, (int)length);
    assert_int_equal(receive(pair, 100).alert, SSL_AD_BAD_RECORD_MAC);
    assert_int_equal(buffer_length(&pair->received), 13);
}

static const char forged[22] = {23, 3, 3, 0, 17};

static void hear_an_alert(struct pair *pair)
{
    char none;

    BIO_write(SSL_get_rbio(pair->peer), forged, sizeof(forged));
    SSL_read(pair->peer, &none, 1);

    struct tls13_record record = receive(pair, 100);

    assert_int_equal(record.kind, TLS13_ALERTED);
    assert_int_equal(record.alert, SSL_AD_BAD_RECORD_MAC);
}

static void keep_openssl_silent(struct pair *pair)
{
    char none;

    assert_int_equal(SSL_write(pair->ours, "data", 4), 4);
    BIO_write(SSL_get_rbio(pair->ours), forged, sizeof(forged));
    assert_int_equal(SSL_get_error(pair->ours, SSL_read(pair->ours, &none, 1)), SSL_ERROR_SSL);
    ERR_clear_error();
    assert_int_equal(BIO_ctrl_pending(pair->wire), 0);
    expect_at_peer(pair, 100);
}

/* OpenSSL's sequence number cannot be set, so the reader is ours. update_keys() shows that OpenSSL
 * reads the same message. */
static void update_a_worn_key(struct pair *pair)
{
    static char opened[TLS13_OPENED_MAX];
    static const size_t lengths[] = {1, 0, 1, 1}; /* the key update carries no data */
    struct tls13_keys *writing = &pair->tls13->writing;
    struct tls13 *reader = xcalloc(1, sizeof(*reader));
    struct buffer sealed = {0};

    reader->reading.secret = writing->secret;
    assert_true(tls13_keys_start(&reader->reading, SSL_get_current_cipher(pair->ours), false));
    reader->reading.sequence = writing->sequence = (1 << 24) - 1;
    for (int i = 0; i < 3; i++)
        assert_true(tls13_seal(pair->tls13, SLICE("x"), &sealed));
    assert_int_equal(writing->sequence, 2);
    assert_memory_not_equal(writing->secret.bytes, reader->reading.secret.bytes,
                            writing->secret.size);

    struct slice rest = buffer_slice(&sealed);

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct tls13_record record = tls13_open(reader, &rest, opened);

        assert_int_equal(record.kind, TLS13_DATA);
        assert_int_equal(record.length, lengths[i]);
    }
    assert_int_equal(rest.length, 0);
    buffer_free(&sealed);
    tls13_free(reader);
}

#define FOR_EACH(check)                                                                            \
    static void test_##check(void **state)                                                         \
    {                                                                                              \
        (void)state;                                                                               \
        for_each_role_and_suite(check);                                                            \
    }

FOR_EACH(carry_data)
FOR_EACH(update_keys)
FOR_EACH(close_both_ways)
FOR_EACH(refuse_a_replay)
FOR_EACH(hear_an_alert)
FOR_EACH(keep_openssl_silent)
FOR_EACH(update_a_worn_key)

static void test_no_altered_byte_is_accepted(void **state)
{
    (void)state;
    for (size_t place = 0; place < 5 + 3 + 1 + 16; place++) {
        struct pair pair = new_pair(true, suites[place % COUNT_OF(suites)]);

        shake_hands(&pair);
        SSL_write(pair.peer, "pay", 3);
        SSL_write(pair.peer, payload(400).data, 400);
        ((char *)output_of(pair.peer).data)[place] ^= 1;
        assert_int_equal(receive(&pair, 1000).kind, TLS13_INVALID);
        assert_int_equal(buffer_length(&pair.received), 0);
        free_pair(&pair);
    }
}

static void test_openssl_keeps_what_we_cannot_do(void **state)
{
    struct pair pairs[] = {new_pair(true, suites[0]), new_pair(true, suites[0]),
                           new_pair(true, suites[0]), new_pair(true, "TLS_AES_128_CCM_SHA256")};

    (void)state;
    SSL_set_max_proto_version(pairs[0].peer, TLS1_2_VERSION);
    SSL_set_tlsext_max_fragment_length(pairs[1].peer, TLSEXT_max_fragment_length_512);
    SSL_set_num_tickets(pairs[2].ours, 1);
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        shake_hands(&pairs[i]);
        assert_false(pairs[i].took_over);
        free_pair(&pairs[i]);
    }
}

static void test_openssl_keeps_all_under_fips_or_when_told_to(void **state)
{
    struct pair pairs[] = {new_pair(true, suites[0]), new_pair(false, suites[0])};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        SSL_CTX *context = SSL_get_SSL_CTX(pairs[i].ours);

        /* Only for this call, since no handshake would work without a FIPS provider. */
        if (i == 0)
            EVP_default_properties_enable_fips(NULL, 1);
        else
            setenv(TLS13_OFF_VARIABLE, "1", 1);
        tls13_prepare_context(context);
        EVP_default_properties_enable_fips(NULL, 0);
        unsetenv(TLS13_OFF_VARIABLE);

        shake_hands(&pairs[i]);
        assert_false(pairs[i].took_over);
        assert_int_equal(SSL_write(pairs[i].ours, "data", 4), 4);
        assert_true(BIO_ctrl_pending(pairs[i].wire) > 4);
        free_pair(&pairs[i]);
    }
}

static void test_openssl_keeps_all_in_an_untested_major_version(void **state)
{
    (void)state;
    assert_true(may_take_over(3));
    assert_false(may_take_over(4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_carry_data),
        cmocka_unit_test(test_update_keys),
        cmocka_unit_test(test_close_both_ways),
        cmocka_unit_test(test_refuse_a_replay),
        cmocka_unit_test(test_hear_an_alert),
        cmocka_unit_test(test_keep_openssl_silent),
        cmocka_unit_test(test_update_a_worn_key),
        cmocka_unit_test(test_openssl_keeps_all_under_fips_or_when_told_to),
        cmocka_unit_test(test_openssl_keeps_all_in_an_untested_major_version),
        cmocka_unit_test(test_no_altered_byte_is_accepted),
        cmocka_unit_test(test_openssl_keeps_what_we_cannot_do),
    };

    /* The secrets come by another way once the provider is ours, so a child tries that. */
    pid_t child = fork();
    int status = 0;

    if (child == 0)
        openssl_narrow_algorithms();
    else if (waitpid(child, &status, 0) != child)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL) || status;
}
