/* Messages between egressctl and the daemon's processes, over a Unix stream socket: a JSON object,
 * and with it any raw bytes and descriptors.
 *
 * A frame starts with four big-endian 32-bit numbers: the version, the length of the JSON, the
 * length of the bytes, and the number of descriptors, which travel with its first byte. A request
 * has an "op". Each gets one reply, in order, which has an "error" if it failed. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/buffer.h"
#include "common/diag.h"

enum {
    MESSAGE_VERSION = 1,
    MESSAGE_HEAD_SIZE = 16,
    MESSAGE_PART_MAX = 64 << 20, /* for the JSON, and again for the bytes */
    MESSAGE_FDS_MAX = 64,
};

/* Owns all of its members. A zeroed one is empty. */
struct message {
    json_t *json;
    struct buffer bytes;
    int fds[MESSAGE_FDS_MAX]; /* -1 where there is none, or it has been taken */
    size_t fd_count;
};

enum message_status { MESSAGE_READY, MESSAGE_PARTIAL, MESSAGE_CLOSED, MESSAGE_BROKEN };

/* Appends a frame. */
void message_encode(struct buffer *out, const json_t *json, struct slice bytes, size_t fd_count);

/* Reads the frame that `input` starts with, and does no I/O. If that gives MESSAGE_READY, `*size`
 * is the frame's and the caller frees the message, whose descriptors are all -1. If it gives
 * MESSAGE_PARTIAL, `*size` is how much input it takes to get further. */
enum message_status message_decode(struct slice input, struct message *message, size_t *size,
                                   struct diag *diag);

void message_free(struct message *message);
/* The descriptor becomes the caller's. -1 if there is none at `index`. */
int message_take_fd(struct message *message, size_t index);

/* The string at `key`, or "" if there is none. */
const char *message_text(const json_t *json, const char *key);
/* A JSON string for any text: invalid UTF-8 becomes U+FFFD. */
json_t *message_string(const char *text);
/* The reply {"error": ...}. */
json_t *message_error(const char *format, ...) PRINTF_LIKE(1, 2);

/* The part of a frame that has arrived. A zeroed one is empty. */
struct message_reader {
    struct buffer input;
    int fds[MESSAGE_FDS_MAX];
    size_t fd_count;
};

/* Reads one message and nothing beyond it. Only a socket that does not block, or that has a time
 * limit, gives MESSAGE_PARTIAL. */
enum message_status message_read(int socket, struct message_reader *reader, struct message *message,
                                 struct diag *diag);
void message_reader_free(struct message_reader *reader);

/* One send() of some of a frame, with copies of these descriptors. */
ssize_t message_send_part(int socket, struct slice part, const int *fds, size_t fd_count);
/* One recv() that does not wait, with room for `fd_count` descriptors. Those that did not come are
 * -1. */
ssize_t message_receive_part(int socket, void *out, size_t size, int *fds, size_t fd_count);
/* Sends a whole message, without bytes, over a blocking socket. On failure errno tells why. */
bool message_send(int socket, const json_t *json, const int *fds, size_t fd_count);
