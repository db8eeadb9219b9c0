/* A worker's way to the supervisor's store of captures. It has a socket of its own, so that no
 * capture can delay a record. */
#pragma once

#include "log/capture.h"
#include "proxy/io/loop.h"
#include "proxy/io/resource_share.h"

struct capture_queue;

/* Takes over `fd`, a SOCK_SEQPACKET socket. */
struct capture_queue *capture_queue_new(struct loop *loop, int fd);
/* Sends what is queued first, for a bounded time. Harmless on NULL. */
void capture_queue_free(struct capture_queue *queue);

/* Takes the contents of `file`, charges them to `share` until they are sent, and gives their hash.
 * False, and the capture is dropped, if the share has no room or `queue` is NULL. */
bool capture_queue_add(struct capture_queue *queue, struct share *share, struct buffer *file,
                       struct log_hash *hash);
