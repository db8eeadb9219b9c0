/* Speaking to a parent proxy: whether a destination goes through it, and its CONNECT. */
#pragma once

#include "proxy/io/stream.h"
#include "proxy/sandbox/settings.h"
#include "proxy/wire/parse_result.h"
#include "rules/judge.h"

/* NULL if the destination is dialled directly. */
const struct parent_proxy *parent_for(const struct settings *settings,
                                      const struct destination *destination);

void parent_write_connect(struct stream *stream, const struct parent_proxy *parent,
                          const struct host *host, uint16_t port);

struct parent_answer {
    enum parse state; /* PARSE_DONE: the tunnel is open */
    size_t length;    /* of the bytes used */
    unsigned status;
    char problem[192];
};

/* `scanned` is as for http1_measure_head(). */
struct parent_answer parent_read_answer(struct slice bytes, size_t *scanned);
