/* TLS on a stream. OpenSSL never touches the socket: through a BIO of our own it reads from the
 * last recv() and writes to the stream's queue, so one system call carries many records. After a
 * TLS 1.3 handshake, tls13_records.c does the records. */
#include "proxy/io/stream_private.h"

#include <openssl/err.h>
#include <pthread.h>

#include "proxy/io/tls13_records.h"
#include "proxy/io/tls_context.h"

/* An origin's first flight makes a millisecond of work, which is done in three steps: the key
 * exchange, the certificates, and the rest. */
static bool ends_step(const struct stream *stream)
{
    OSSL_HANDSHAKE_STATE state = SSL_get_state(stream->ssl);

    return !stream->layered && state != stream->io->step_began_in &&
           (state == TLS_ST_CR_SRVR_HELLO || state == TLS_ST_CR_CERT);
}

static int bio_read(BIO *bio, char *into, size_t size, size_t *got)
{
    struct stream *stream = BIO_get_data(bio);
    struct slice part =
        slice_take(stream->ciphertext, stream->handshaking && ends_step(stream) ? 0 : size);

    BIO_clear_retry_flags(bio);
    *got = part.length;
    if (part.length == 0) {
        stream->starved = true;
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(into, part.data, part.length);
    stream->ciphertext = slice_skip(stream->ciphertext, part.length);
    return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    struct stream *stream = BIO_get_data(bio);

    if (!stream->write_failed && !stream->fin_wanted)
        io_queue(stream->share, &stream->out, (struct slice){bytes, size});
    *written = size;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *method;

static void make_method(void)
{
    method = must(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream"));
    BIO_meth_set_read_ex(method, bio_read);
    BIO_meth_set_write_ex(method, bio_write);
    BIO_meth_set_ctrl(method, bio_control);
}

/* OpenSSL will not resume a session whose connection ended without a close_notify, though TLS has
 * allowed that since 1.1. */
static void keep_session(SSL *ssl)
{
    SSL_set_quiet_shutdown(ssl, 1);
    SSL_set_shutdown(ssl, SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN);
}

void stream_start_outer_tls(struct stream *stream, SSL *ssl)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_method);
    stream->layered = stream->ssl != NULL;

    BIO *bio = must(BIO_new(stream->layered ? BIO_f_ssl() : method));

    if (stream->layered)
        BIO_set_ssl(bio, stream->ssl, BIO_CLOSE);
    else
        BIO_set_data(bio, stream);
    SSL_set_bio(ssl, bio, bio);
    stream->ssl = ssl;
    stream->secure = stream->tls_has_input = stream->handshaking = true;
    loop_defer_slow_fairly(stream->io->loop, &stream->handshake, &stream->share->slow_round);
}

void stream_start_tls(struct stream *stream, SSL *ssl)
{
    stream_start_outer_tls(stream, ssl);
    if (!stream->layered)
        stream->tls13 = tls13_new(ssl);
}

static void free_ssl(struct stream *stream)
{
    if (stream->ssl && !stream->tls_error)
        keep_session(stream->ssl);
    SSL_free(stream->ssl);
    stream->ssl = NULL;
}

static void free_tls13(struct stream *stream)
{
    tls13_free(stream->tls13);
    stream->tls13 = NULL;
}

void stream_free_tls(struct stream *stream)
{
    free_ssl(stream);
    free_tls13(stream);
}

/* An OpenSSL call made no progress: it wants more bytes, or this is the end. */
static void note_stall(struct stream *stream)
{
    if (stream->starved)
        return;

    unsigned long error = ERR_peek_last_error();
    const char *text = ERR_reason_error_string(error);

    if (!error && !stream->handshaking) {
        bool notified = SSL_get_shutdown(stream->ssl) & SSL_RECEIVED_SHUTDOWN;

        stream_note_end(stream, notified ? STREAM_FINISHED : STREAM_CUT,
                        "the connection was closed");
        return;
    }
    stream->tls_error = error ? ERR_GET_REASON(error) : SSL_R_UNEXPECTED_EOF_WHILE_READING;
    stream_note_end(stream, STREAM_BROKEN, text ? text : "the TLS handshake was abandoned");
    ERR_clear_error();
}

static void continue_later(struct stream *stream)
{
    io_queue(stream->share, &stream->in, stream->ciphertext);
    stream->tls_has_input = true;
    loop_defer_slow_fairly(stream->io->loop, &stream->handshake, &stream->share->slow_round);
}

static void shake_hands(struct stream *stream)
{
    stream->io->step_began_in = SSL_get_state(stream->ssl);
    if ((stream->tls13 ? tls13_handshake(stream->tls13, stream->ssl)
                       : SSL_do_handshake(stream->ssl)) != 1) {
        note_stall(stream);
        if (stream->starved && stream->ciphertext.length)
            continue_later(stream);
        return;
    }
    stream->handshaking = false;
    stream->chose_h2 = tls_chose_h2(stream->ssl);
    if (stream->tls13 && !tls13_take_over(stream->tls13, stream->ssl))
        free_tls13(stream);
    else if (stream->tls13 && SSL_is_server(stream->ssl))
        free_ssl(stream);
    if (stream->handler->secured)
        stream->handler->secured(stream);
}

static bool has_more_to_read(const struct stream *stream)
{
    if (stream->handshaking || stream->closing || stream->end != STREAM_OPEN)
        return false;
    /* The outer layer may hold bytes that the inner one has not asked for. */
    if (stream->layered)
        return !stream->starved;
    return stream->ciphertext.length || (!stream->tls13 && SSL_pending(stream->ssl));
}

/* Servers send their tickets first. OpenSSL can read a record only if it has read all before it.
 * One ticket is all that is kept, and each gives it a new session. */
static void show_tickets_to_openssl(struct stream *stream, struct slice record)
{
    const SSL_SESSION *before = SSL_get_session(stream->ssl);
    struct slice rest = stream->ciphertext;
    char none;

    stream->ciphertext = record;
    stream->starved = false;
    SSL_read(stream->ssl, &none, sizeof(none));
    stream->ciphertext = rest;
    if (!stream->starved || SSL_get_session(stream->ssl) != before) {
        ERR_clear_error();
        free_ssl(stream);
    }
}

static void seal_alert(struct stream *stream, int alert)
{
    size_t before = buffer_length(&stream->out);

    if (!stream->write_failed && !stream->fin_wanted)
        tls13_seal_alert(stream->tls13, alert, &stream->out);
    share_add(stream->share, RESOURCE_MEMORY, buffer_length(&stream->out) - before);
}

/* SSL_alert_desc_string_long() does not know the alerts that came with TLS 1.3. */
static const char *describe_alert(const struct tls13_record *record)
{
    const char *text =
        ERR_reason_error_string(ERR_PACK(ERR_LIB_SSL, 0, SSL_AD_REASON_OFFSET + record->alert));

    return text && record->kind == TLS13_ALERTED ? text : SSL_alert_desc_string_long(record->alert);
}

/* Each of these two returns how much plaintext it got. */
static size_t read_record(struct stream *stream, char *into)
{
    struct tls13_record record = tls13_open(stream->tls13, &stream->ciphertext, into);

    if (record.kind == TLS13_CLOSED) {
        stream_note_end(stream, STREAM_FINISHED, "the connection was closed");
    } else if (record.kind == TLS13_ALERTED || record.kind == TLS13_INVALID) {
        stream->tls_error = record.kind == TLS13_ALERTED
                                ? SSL_AD_REASON_OFFSET + record.alert
                                : SSL_R_DECRYPTION_FAILED_OR_BAD_RECORD_MAC;
        stream_note_end(stream, STREAM_BROKEN, describe_alert(&record));
        ERR_clear_error();
        if (record.kind == TLS13_INVALID)
            seal_alert(stream, record.alert);
    }
    if (stream->ssl && record.kind == TLS13_TICKETS)
        show_tickets_to_openssl(stream, record.whole);
    else if (stream->ssl && record.kind != TLS13_INCOMPLETE)
        free_ssl(stream);
    return record.length;
}

static size_t read_through_openssl(struct stream *stream, char *into)
{
    size_t got = 0;

    if (!SSL_read_ex(stream->ssl, into, TLS13_OPENED_MAX, &got))
        note_stall(stream);
    tls_limit_renegotiation(stream->ssl);
    return got;
}

struct slice stream_decrypt(struct stream *stream, struct slice ciphertext)
{
    struct io *io = stream->io;
    size_t length = 0;

    stream->ciphertext = ciphertext;
    stream->starved = false;
    if (stream->handshaking && stream->end != STREAM_BROKEN)
        shake_hands(stream);
    while (has_more_to_read(stream) && length + TLS13_OPENED_MAX <= sizeof(io->decrypted))
        length +=
            (stream->tls13 ? read_record : read_through_openssl)(stream, io->decrypted + length);
    stream->ciphertext = (struct slice){0};
    if (stream_backlog(stream) && !stream->write_event)
        loop_defer(io->loop, &stream->flush);
    return (struct slice){io->decrypted, length};
}

bool stream_encrypt(struct stream *stream, struct slice plaintext)
{
    size_t before = buffer_length(&stream->out), written;
    bool ok = false;

    if (stream->tls13 && !stream->handshaking && !stream->tls_error) {
        ok = tls13_seal(stream->tls13, plaintext, &stream->out);
        share_add(stream->share, RESOURCE_MEMORY, buffer_length(&stream->out) - before);
    } else if (!stream->tls13 && stream->ssl) {
        ok = SSL_write_ex(stream->ssl, plaintext.data, plaintext.length, &written);
    }
    if (!ok)
        ERR_clear_error();
    return ok;
}

void stream_notify_close(struct stream *stream)
{
    if (stream->tls13)
        seal_alert(stream, SSL_AD_CLOSE_NOTIFY);
    else if (SSL_shutdown(stream->ssl) < 0)
        ERR_clear_error();
}
