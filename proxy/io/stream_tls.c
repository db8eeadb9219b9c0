/* TLS on a stream. OpenSSL never touches the socket: through a BIO of our own it reads from the
 * last recv() and writes to the stream's queue, so one system call carries many records. */
#include "proxy/io/stream_private.h"

#include <openssl/err.h>
#include <pthread.h>

static int bio_read(BIO *bio, char *into, size_t size, size_t *got)
{
    struct stream *stream = BIO_get_data(bio);
    struct slice part = slice_take(stream->ciphertext, size);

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
        io_queue(stream->io, &stream->out, (struct slice){bytes, size});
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

void stream_start_tls(struct stream *stream, SSL *ssl)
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
    stream->tls_starting = stream->handshaking = true;
    loop_defer(stream->io->loop, &stream->wake);
}

void stream_free_tls(struct stream *stream)
{
    if (stream->ssl && !stream->tls_error)
        keep_session(stream->ssl);
    SSL_free(stream->ssl);
    stream->ssl = NULL;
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

static void shake_hands(struct stream *stream)
{
    if (SSL_do_handshake(stream->ssl) != 1) {
        note_stall(stream);
        return;
    }
    stream->handshaking = false;
    if (stream->handler->secured)
        stream->handler->secured(stream);
}

static bool has_more_to_read(const struct stream *stream)
{
    if (stream->handshaking || stream->closing || stream->end != STREAM_OPEN)
        return false;
    /* The outer layer may hold bytes that the inner one has not asked for. */
    return stream->layered ? !stream->starved
                           : stream->ciphertext.length || SSL_pending(stream->ssl);
}

struct slice stream_decrypt(struct stream *stream, struct slice ciphertext)
{
    struct io *io = stream->io;
    size_t length = 0, got;

    stream->ciphertext = ciphertext;
    stream->starved = false;
    if (stream->handshaking && stream->end != STREAM_BROKEN)
        shake_hands(stream);
    while (has_more_to_read(stream) && length < sizeof(io->decrypted)) {
        if (SSL_read_ex(stream->ssl, io->decrypted + length, sizeof(io->decrypted) - length, &got))
            length += got;
        else
            note_stall(stream);
    }
    stream->ciphertext = (struct slice){0};
    if (buffer_length(&stream->out) && !stream->writing)
        loop_defer(io->loop, &stream->flush);
    return (struct slice){io->decrypted, length};
}

bool stream_encrypt(struct stream *stream, struct slice plaintext)
{
    size_t written;

    if (SSL_write_ex(stream->ssl, plaintext.data, plaintext.length, &written))
        return true;
    ERR_clear_error();
    return false;
}

void stream_notify_close(struct stream *stream)
{
    if (SSL_shutdown(stream->ssl) < 0)
        ERR_clear_error();
}
