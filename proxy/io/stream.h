/* A connected socket, with or without TLS. It pushes what it reads to its handler and queues what
 * it is given to write, and holds memory only while bytes are in flight.
 *
 * Handlers run from the loop, never from inside a call below, and may make any of these calls. */
#pragma once

#include <openssl/ssl.h>

#include "common/net/address.h"
#include "proxy/io/shared_buffers.h"

struct stream;

/* How the peer's bytes ended. */
enum stream_end {
    STREAM_OPEN,
    STREAM_FINISHED, /* cleanly; the peer may still be reading */
    STREAM_CUT,      /* TLS without its close_notify, so something may be missing */
    STREAM_BROKEN,   /* see `error` */
};

struct stream_handler {
    /* Returns how many bytes it took. It is offered the rest at once, unless that was none or it
     * paused the stream. It must not let them pile up without a limit. */
    size_t (*data)(struct stream *stream, struct slice bytes);
    /* Once for each handler, after it has been offered every byte, and not while paused. */
    void (*ended)(struct stream *stream);

    /* The rest are optional. */
    void (*drained)(struct stream *stream);    /* after a write that reported congestion */
    void (*unwritable)(struct stream *stream); /* the peer is gone; reading will end too */
    void (*secured)(struct stream *stream);    /* the TLS handshake is complete */
    /* Offered the socket before each read, to splice from. Returns whether it dealt with it. */
    bool (*readable)(struct stream *stream);
};

enum stream_closing {
    CLOSE_FINISH, /* send what is queued, then close_notify and FIN */
    CLOSE_CUT,    /* the same without close_notify */
    CLOSE_RESET,  /* deliver what is queued, then reset, so that the end cannot look clean */
    CLOSE_DROP,   /* reset now */
};

struct stream {
    void *owner;
    struct share *share; /* pays for its descriptors and its buffers */
    bool secure;         /* it has TLS, or is starting it */
    bool chose_h2;       /* in its handshake */
    SSL *ssl;            /* during the handshake, and later only if OpenSSL is still needed */
    enum stream_end end;
    const char *error; /* static text */
    int tls_error;     /* OpenSSL's SSL_R_ reason, if TLS failed */

    /* The rest is private to stream*.c. */
    struct io *io;
    int fd;
    const struct stream_handler *handler;
    struct event read_event;
    struct event *write_event; /* only while the socket is full, as it is large */
    struct task wake, flush, handshake;
    struct buffer in;        /* read, and not yet taken by the handler */
    struct slice ciphertext; /* what OpenSSL has yet to read, during a call to it */
    struct buffer staged;    /* plaintext that has not filled a record */
    struct buffer out;       /* ready for the socket */
    struct pipe *pipe;       /* the same, for spliced bytes; it goes before `out` */
    struct tls13 *tls13;     /* if set after the handshake, it does the records */
    size_t streak;           /* bytes read since the last write */
    struct bulk *bulk;       /* set while it reads in larger parts */
    struct closing *closing;
    struct address_wait *address_wait; /* set while the machine lacks its address */
    LIST_ENTRY(stream) link;
    bool reading; /* its event is in the base */
    bool paused, end_told, congested, write_failed, write_failure_told;
    bool tls_has_input, handshaking, layered, starved;
    bool fin_wanted, fin_sent;
};

/* Takes over a non-blocking socket. Nothing is read until the stream is given to someone. */
struct stream *stream_new(struct io *io, struct share *share, int fd);
/* From now on another share pays for it. */
void stream_set_share(struct stream *stream, struct share *share);

/* Hands the stream, unpaused and with whatever has not been taken, to a new owner. */
void stream_give(struct stream *stream, const struct stream_handler *handler, void *owner);

void stream_pause(struct stream *stream);
void stream_resume(struct stream *stream);

/* Always takes everything. Returns false if the peer is behind, and then calls `drained` later. */
bool stream_write(struct stream *stream, struct slice bytes);
bool stream_write_parts(struct stream *stream, const struct slice *parts, size_t count);

static inline bool stream_is_congested(const struct stream *stream)
{
    return stream->congested;
}

/* Whether it holds bytes that the handler has not taken. */
static inline bool stream_has_unread(const struct stream *stream)
{
    return buffer_length(&stream->in) > 0;
}

/* Megabytes that come with no write in between are read in larger parts, so the last of them may
 * wait a few milliseconds. This ends such a run, as a write does. */
enum { STREAM_BULK_PART = 512 * 1024 };
void stream_read_promptly(struct stream *stream);

/* Asks the kernel whether the peer has closed its side, even behind bytes that are still unread. */
bool stream_peer_has_left(const struct stream *stream);

/* Ends the writing side after what is queued, with close_notify if `clean`. */
void stream_shutdown(struct stream *stream, bool clean);

/* Takes over `ssl` and starts its handshake, on the bytes not yet taken. */
void stream_start_tls(struct stream *stream, SSL *ssl);
/* The same towards a proxy, so that a later stream_start_tls() can run inside this layer. */
void stream_start_outer_tls(struct stream *stream, SSL *ssl);

/* Splicing, from a `readable` handler: up to `most` bytes into a pipe. Then the first `size` of
 * them on to another stream, which answers as stream_write() does. If there is no pipe and the
 * stream is still open, the handler must leave the socket to an ordinary read. */
bool stream_can_splice(const struct stream *from, const struct stream *to);
struct pipe *stream_splice_in(struct stream *from, size_t most);
bool stream_splice_out(struct stream *to, struct pipe *pipe, size_t size);

/* The machine has lost an address. The streams that use it break, unless it returns in time. */
void stream_address_lost(struct io *io, const struct address *address, int64_t patience_ms);
void stream_address_returned(struct io *io, const struct address *address);

/* The owner must not use the stream again, and gets no more calls. It frees itself in time. */
void stream_close(struct stream *stream, enum stream_closing how);
/* Stops waiting for every stream that is closing. */
void stream_abandon_closing(struct io *io);
