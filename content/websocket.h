/* Reads WebSocket frames into whole messages, and writes a message as one frame (RFC 6455). It
 * knows no extension, so whoever uses it must keep the two ends from agreeing on one. */
#pragma once

#include "common/buffer.h"

enum websocket_opcode {
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

struct websocket_message {
    enum websocket_opcode opcode;
    struct slice payload; /* unmasked */
    bool masked;
    uint8_t key[4];
};

/* Close, ping or pong, which may come between the fragments of another message. */
static inline bool websocket_is_control(const struct websocket_message *message)
{
    return message->opcode >= WEBSOCKET_CLOSE;
}

/* Set `limit` and zero the rest. */
struct websocket_reader {
    size_t limit;                     /* on one message */
    struct websocket_message message; /* after WEBSOCKET_MESSAGE, until the next read */

    struct buffer data, control;
    enum websocket_opcode fragmented; /* that of the unfinished message, or 0 */
    bool in_frame, final;
    uint64_t left, position; /* in the current frame's payload */
};

enum websocket_read {
    WEBSOCKET_MORE,
    WEBSOCKET_MESSAGE,
    WEBSOCKET_MALFORMED,
    WEBSOCKET_TOO_LARGE,
};

/* Takes from `*input` up to the end of the next message. It leaves an incomplete frame header
 * there, to be given again with the bytes after it. */
enum websocket_read websocket_read(struct websocket_reader *reader, struct slice *input);
void websocket_reader_free(struct websocket_reader *reader);

void websocket_write(struct buffer *out, const struct websocket_message *message);
