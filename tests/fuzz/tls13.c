/* TLS 1.3 records from a peer that has the keys: the result is the same however they are split.
 * Each line of the input is a record's type and content; type 0xff is bytes as they are. */
#include "tests/fuzz/fuzz.h"

/* Whole, to set the keys without a handshake. */
#include "proxy/io/tls13_records.c" // NOLINT(bugprone-suspicious-include)

static void start(struct tls13_keys *keys, bool encrypts)
{
    static const SSL_CIPHER *suite;

    if (!suite) {
        SSL_CTX *context = SSL_CTX_new(TLS_method());
        SSL *ssl = SSL_new(context);

        suite = SSL_CIPHER_find(ssl, (const unsigned char *)"\x13\x01");
        SSL_free(ssl);
        SSL_CTX_free(context);
    }
    keys->secret.size = 32;
    REQUIRE(tls13_keys_start(keys, suite, encrypts));
}

static void seal_lines(struct slice input, struct buffer *out)
{
    struct tls13 *peer = xcalloc(1, sizeof(*peer));

    start(&peer->writing, true);
    while (input.length) {
        struct slice line = slice_split(&input, '\n'), content = slice_skip(line, 1);

        if (line.length == 0)
            REQUIRE(tls13_keys_update(&peer->writing));
        else if (line.data[0] == '\xff')
            buffer_append(out, content);
        else
            REQUIRE(seal_record(peer, content, (unsigned char)line.data[0], out));
    }
    tls13_free(peer);
}

static void open_all(struct slice rest, bool is_server, size_t stride, struct buffer *out)
{
    static char opened[TLS13_OPENED_MAX];
    struct tls13 *tls13 = xcalloc(1, sizeof(*tls13));
    struct tls13_record record = {0};

    tls13->is_server = is_server;
    start(&tls13->reading, false);
    for (; rest.length; rest = slice_skip(rest, stride)) {
        for (struct slice part = slice_take(rest, stride);
             part.length && record.kind < TLS13_CLOSED;) {
            record = tls13_open(tls13, &part, opened);
            REQUIRE(record.length <= TLS13_PLAINTEXT_MAX &&
                    !(is_server && record.kind == TLS13_TICKETS));
            if (record.kind != TLS13_INCOMPLETE)
                buffer_printf(out, "%d %d", record.kind, record.alert);
            buffer_append(out, (struct slice){opened, record.length});
            buffer_append(out, record.whole);
        }
    }
    tls13_free(tls13);
}

static void fuzz(struct slice input)
{
    struct buffer records = {0}, whole = {0}, parts = {0};
    bool is_server = input.length % 2;

    seal_lines(input, &records);
    open_all(buffer_slice(&records), is_server, SIZE_MAX, &whole);
    open_all(buffer_slice(&records), is_server, 1 + pick(input, 40), &parts);
    REQUIRE(buffers_equal(&whole, &parts));
    buffer_free(&records);
    buffer_free(&whole);
    buffer_free(&parts);
}
