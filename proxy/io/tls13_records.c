#include "proxy/io/tls13_records.h"

#include <openssl/provider.h>
#include <stdlib.h>

#include "proxy/io/tls13_keys.h"

enum {
    RECORDS_PER_KEY = 1 << 24, /* within what AES-GCM allows: RFC 8446, section 5.5 */
    DATALESS_RECORDS_MAX = 64, /* in a row */
    MESSAGE_HEADER_SIZE = 4,
    NO_ALERT = -1,
    TESTED_OPENSSL_MAJOR = 3,
};

struct tls13 {
    struct tls13_keys reading, writing;
    bool is_server, owes_key_update;
    unsigned dataless_records;
    struct buffer partial; /* a record that has not all come */

    /* A handshake message may be split over records. */
    unsigned char message[MESSAGE_HEADER_SIZE];
    size_t message_known, message_left;
};

static bool takes_over;

/* The take-over relies on when OpenSSL reads, writes and discloses its secrets, which no interface
 * promises. Under FIPS, traffic keys must not leave OpenSSL. */
static bool may_take_over(unsigned openssl_major)
{
    return openssl_major == TESTED_OPENSSL_MAJOR && !EVP_default_properties_is_fips_enabled(NULL) &&
           !OSSL_PROVIDER_available(NULL, "fips") && !slice_of(getenv(TLS13_OFF_VARIABLE)).length;
}

void tls13_prepare_context(SSL_CTX *context)
{
    takes_over = may_take_over(OPENSSL_version_major());
    if (takes_over)
        traffic_secrets_prepare_context(context);
}

struct tls13 *tls13_new(const SSL *ssl)
{
    struct tls13 *tls13 = takes_over ? xcalloc(1, sizeof(*tls13)) : NULL;

    if (tls13)
        tls13->is_server = SSL_is_server(ssl);
    return tls13;
}

int tls13_handshake(struct tls13 *tls13, SSL *ssl)
{
    struct traffic_secret *ours = &tls13->writing.secret, *theirs = &tls13->reading.secret;

    return tls13->is_server ? traffic_secrets_handshake(ssl, theirs, ours)
                            : traffic_secrets_handshake(ssl, ours, theirs);
}

bool tls13_take_over(struct tls13 *tls13, SSL *ssl)
{
    const SSL_CIPHER *suite = SSL_get_current_cipher(ssl);
    uint8_t fragments = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl));
    bool small_records =
        fragments >= TLSEXT_max_fragment_length_512 && fragments <= TLSEXT_max_fragment_length_4096;

    /* Both sequence numbers must still be 0: OpenSSL has neither read ahead nor sent tickets. */
    if (SSL_version(ssl) != TLS1_3_VERSION || small_records || SSL_has_pending(ssl) ||
        (tls13->is_server && SSL_get_num_tickets(ssl)) ||
        !tls13_keys_start(&tls13->reading, suite, false) ||
        !tls13_keys_start(&tls13->writing, suite, true))
        return false;
    /* Anything more that OpenSSL wrote, such as an alert, would be under a nonce that we use. */
    SSL_set0_wbio(ssl, must(BIO_new(BIO_s_null())));
    return true;
}

void tls13_free(struct tls13 *tls13)
{
    if (!tls13)
        return;
    tls13_keys_free(&tls13->reading);
    tls13_keys_free(&tls13->writing);
    buffer_free(&tls13->partial);
    free(tls13);
}

static struct tls13_record invalid(int alert)
{
    return (struct tls13_record){.kind = TLS13_INVALID, .alert = alert};
}

/* The size of the record that `bytes` start with, as far as they tell. */
static size_t measure(struct slice bytes)
{
    const unsigned char *header = (const unsigned char *)bytes.data;

    if (bytes.length < TLS13_HEADER_SIZE)
        return TLS13_HEADER_SIZE;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a buffer without memory has no length */
    return TLS13_HEADER_SIZE + ((size_t)header[3] << 8 | header[4]);
}

static int check_header(struct slice bytes)
{
    if (bytes.length < TLS13_HEADER_SIZE)
        return NO_ALERT;
    if (bytes.data[0] != SSL3_RT_APPLICATION_DATA)
        return SSL_AD_UNEXPECTED_MESSAGE;
    if (measure(bytes) - TLS13_HEADER_SIZE > TLS13_OPENED_MAX)
        return SSL_AD_RECORD_OVERFLOW;
    return measure(bytes) - TLS13_HEADER_SIZE <= TLS13_TAG_SIZE ? SSL_AD_BAD_RECORD_MAC : NO_ALERT;
}

/* Returns the next record, or as much of it as there is. It is copied only if it came in parts. */
static struct slice gather(struct tls13 *tls13, struct slice *ciphertext)
{
    struct slice record = buffer_slice(&tls13->partial);

    if (record.length == measure(record))
        buffer_free(&tls13->partial);
    if (buffer_length(&tls13->partial) == 0 && ciphertext->length >= measure(*ciphertext)) {
        record = slice_take(*ciphertext, measure(*ciphertext));
        *ciphertext = slice_skip(*ciphertext, record.length);
        return record;
    }
    for (;;) {
        record = buffer_slice(&tls13->partial);

        struct slice more = slice_take(*ciphertext, measure(record) - record.length);

        if (more.length == 0 || check_header(record) != NO_ALERT)
            return record;
        buffer_append(&tls13->partial, more);
        *ciphertext = slice_skip(*ciphertext, more.length);
    }
}

/* RFC 8446, section 4.6.3. `rest` is what is left of the record, and the message must end it. */
static struct tls13_record read_key_update(struct tls13 *tls13, struct slice rest)
{
    if (rest.length != 1)
        return invalid(SSL_AD_UNEXPECTED_MESSAGE);
    if (rest.data[0] != SSL_KEY_UPDATE_NOT_REQUESTED && rest.data[0] != SSL_KEY_UPDATE_REQUESTED)
        return invalid(SSL_AD_ILLEGAL_PARAMETER);
    tls13->owes_key_update |= rest.data[0] == SSL_KEY_UPDATE_REQUESTED;
    tls13->message_known = tls13->message_left = 0;
    return tls13_keys_update(&tls13->reading) ? (struct tls13_record){.kind = TLS13_DATA}
                                              : invalid(SSL_AD_INTERNAL_ERROR);
}

/* We offer no authentication after the handshake, so only two messages can come. */
static struct tls13_record read_messages(struct tls13 *tls13, struct slice content)
{
    const unsigned char *header = tls13->message;

    while (content.length) {
        if (tls13->message_known < MESSAGE_HEADER_SIZE) {
            tls13->message[tls13->message_known++] = (unsigned char)content.data[0];
            tls13->message_left = (size_t)header[1] << 16 | (size_t)header[2] << 8 | header[3];
            content = slice_skip(content, 1);
        } else if (header[0] == SSL3_MT_KEY_UPDATE && tls13->message_left == 1) {
            return read_key_update(tls13, content);
        } else if (header[0] == SSL3_MT_NEWSESSION_TICKET && !tls13->is_server &&
                   tls13->message_left) {
            size_t skipped = slice_take(content, tls13->message_left).length;

            content = slice_skip(content, skipped);
            tls13->message_left -= skipped;
            if (tls13->message_left == 0)
                tls13->message_known = 0;
        } else {
            return invalid(SSL_AD_UNEXPECTED_MESSAGE);
        }
    }
    return (struct tls13_record){.kind = header[0] == SSL3_MT_NEWSESSION_TICKET && !tls13->is_server
                                             ? TLS13_TICKETS
                                             : TLS13_DATA};
}

static struct tls13_record read_alert(struct slice content)
{
    if (content.length != 2)
        return invalid(SSL_AD_DECODE_ERROR);

    int alert = (unsigned char)content.data[1];

    if (alert == SSL_AD_USER_CANCELLED)
        return (struct tls13_record){.kind = TLS13_DATA};
    return (struct tls13_record){
        .kind = alert == SSL_AD_CLOSE_NOTIFY ? TLS13_CLOSED : TLS13_ALERTED, .alert = alert};
}

/* `inner` is the content, then its type, then zeros. */
static struct tls13_record read_content(struct tls13 *tls13, struct slice inner)
{
    if (inner.length > TLS13_PLAINTEXT_MAX + 1)
        return invalid(SSL_AD_RECORD_OVERFLOW);
    while (inner.length && inner.data[inner.length - 1] == 0)
        inner.length--;

    int type = inner.length ? inner.data[--inner.length] : 0;

    if (type == SSL3_RT_HANDSHAKE && inner.length)
        return read_messages(tls13, inner);
    if (type == SSL3_RT_APPLICATION_DATA && tls13->message_known == 0)
        return (struct tls13_record){.kind = TLS13_DATA, .length = inner.length};
    if (type == SSL3_RT_ALERT && inner.length && tls13->message_known == 0)
        return read_alert(inner);
    return invalid(SSL_AD_UNEXPECTED_MESSAGE);
}

struct tls13_record tls13_open(struct tls13 *tls13, struct slice *ciphertext, char *into)
{
    struct slice whole = gather(tls13, ciphertext);
    int alert = check_header(whole);

    if (alert != NO_ALERT)
        return invalid(alert);
    if (whole.length < measure(whole))
        return (struct tls13_record){.kind = TLS13_INCOMPLETE};
    if (!tls13_keys_open(&tls13->reading, whole, (unsigned char *)into))
        return invalid(SSL_AD_BAD_RECORD_MAC);

    struct tls13_record record = read_content(
        tls13, (struct slice){into, whole.length - TLS13_HEADER_SIZE - TLS13_TAG_SIZE});

    tls13->dataless_records = record.length ? 0 : tls13->dataless_records + 1;
    if (tls13->dataless_records > DATALESS_RECORDS_MAX)
        return invalid(SSL_AD_UNEXPECTED_MESSAGE);
    if (record.kind == TLS13_TICKETS)
        record.whole = whole;
    else if (tls13->partial.data)
        buffer_free(&tls13->partial);
    return record;
}

static bool seal_record(struct tls13 *tls13, struct slice content, unsigned char type,
                        struct buffer *out)
{
    size_t size = TLS13_HEADER_SIZE + content.length + 1 + TLS13_TAG_SIZE;

    if (!tls13_keys_seal(&tls13->writing, content, type,
                         (unsigned char *)buffer_reserve(out, size)))
        return false;
    buffer_commit(out, size);
    return true;
}

static bool seal_key_update(struct tls13 *tls13, struct buffer *out)
{
    static const char message[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, SSL_KEY_UPDATE_NOT_REQUESTED};

    tls13->owes_key_update = false;
    return seal_record(tls13, (struct slice){message, sizeof(message)}, SSL3_RT_HANDSHAKE, out) &&
           tls13_keys_update(&tls13->writing);
}

bool tls13_seal(struct tls13 *tls13, struct slice plaintext, struct buffer *out)
{
    for (; plaintext.length; plaintext = slice_skip(plaintext, TLS13_PLAINTEXT_MAX)) {
        bool updates = tls13->owes_key_update || tls13->writing.sequence >= RECORDS_PER_KEY;

        if ((updates && !seal_key_update(tls13, out)) ||
            !seal_record(tls13, slice_take(plaintext, TLS13_PLAINTEXT_MAX),
                         SSL3_RT_APPLICATION_DATA, out))
            return false;
    }
    return true;
}

bool tls13_seal_alert(struct tls13 *tls13, int alert, struct buffer *out)
{
    const char content[] = {alert == SSL_AD_CLOSE_NOTIFY ? SSL3_AL_WARNING : SSL3_AL_FATAL,
                            (char)alert};

    return seal_record(tls13, (struct slice){content, sizeof(content)}, SSL3_RT_ALERT, out);
}
