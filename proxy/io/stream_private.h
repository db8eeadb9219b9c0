/* What the files of the stream share. */
#pragma once

#include "proxy/io/stream.h"

enum { PIPE_ENDS = 2 };

/* stream.c */
void stream_watch_reads(struct stream *stream, bool wanted);
/* Reads without being told that there is something, unless it is paused. */
void stream_read_more(struct stream *stream);
/* Records the end, unless there is one. The handler is told at the next delivery. */
void stream_note_end(struct stream *stream, enum stream_end end, const char *error);
/* The same for a read that returned `result`, 0 or less, unless it only has to be tried again. */
void stream_note_failed_read(struct stream *stream, ssize_t result);

/* stream_bulk.c: a read got `size` of the bytes that it `asked` for. */
void stream_note_read(struct stream *stream, size_t size, size_t asked);
/* For the rest of a part, which is too little to wake the loop. */
void stream_read_on_later(struct stream *stream);

/* stream_write.c */
size_t stream_backlog(const struct stream *stream);
/* Sends what the socket will take now, and waits for room for the rest. */
void stream_send(struct stream *stream);
void stream_drop_output(struct stream *stream);
void stream_fail_writes(struct stream *stream, const char *error);
/* Sends, then tells the handler what came of it. */
void stream_flush(struct stream *stream);

/* stream_tls.c: these append what they have to send to `out`. */
struct slice stream_decrypt(struct stream *stream, struct slice ciphertext);
bool stream_encrypt(struct stream *stream, struct slice plaintext);
void stream_notify_close(struct stream *stream);
void stream_free_tls(struct stream *stream);

/* OpenSSL takes no plaintext meanwhile, so that stays in `staged`. */
static inline bool stream_is_renegotiating(const struct stream *stream)
{
    return !stream->tls13 && stream->ssl && !stream->handshaking && !stream->tls_error &&
           SSL_in_init(stream->ssl);
}

/* stream_address.c */
void stream_stop_awaiting_address(struct stream *stream);

/* stream_close.c: the events of a stream that is closing. */
void stream_closing_read(struct stream *stream);
void stream_closing_flushed(struct stream *stream);

void stream_on_writable(evutil_socket_t fd, short what, void *argument);
