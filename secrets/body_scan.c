#include "secrets/body_scan.h"

#include <stdio.h>
#include <stdlib.h>

enum { GZIP_FIRST_BYTE = 0x1f, EITHER_HEADER = 32, INFLATE_STEP = 16384, GRPC_PREFIX = 5 };

/* Follows the length prefixes, and tells whether `bytes` end where a message does. */
static bool ends_message(struct body_scan *scan, struct slice bytes)
{
    while (bytes.length) {
        size_t step = 1;

        if (scan->prefix_read < GRPC_PREFIX) {
            if (scan->prefix_read++ > 0)
                scan->frame_left = scan->frame_left << 8 | (uint8_t)bytes.data[0];
        } else {
            step = scan->frame_left < bytes.length ? (size_t)scan->frame_left : bytes.length;
            scan->frame_left -= step;
        }
        if (scan->prefix_read == GRPC_PREFIX && scan->frame_left == 0)
            scan->prefix_read = 0;
        bytes = slice_skip(bytes, step);
    }
    return scan->prefix_read == 0;
}

static bool give_up(struct body_scan *scan)
{
    snprintf(scan->scanner.finding, FINDING_SIZE,
             "a compressed body beyond the bounds of the scan");
    return false;
}

/* Sets `*broken` if the bytes are not what the coding says. */
static bool scan_inflated(struct body_scan *scan, struct slice bytes, bool *broken)
{
    z_stream *inflater = &scan->inflater;
    char step[INFLATE_STEP];
    struct slice clear;

    if (!inflater->state && inflateInit2(inflater, MAX_WBITS + EITHER_HEADER) != Z_OK)
        abort();
    inflater->next_in = (Bytef *)bytes.data;
    inflater->avail_in = (uInt)bytes.length;
    scan->taken += bytes.length;
    do {
        inflater->next_out = (Bytef *)step;
        inflater->avail_out = sizeof step;

        int status = inflate(inflater, Z_SYNC_FLUSH);
        struct slice plain = {step, sizeof step - inflater->avail_out};

        scan->yielded += plain.length;
        if (scan->yielded > BODY_INFLATE_ALLOWANCE + scan->taken * BODY_INFLATE_RATIO)
            return give_up(scan);
        if (!scanner_feed(&scan->scanner, plain, false, &clear))
            return false;
        if (status == Z_STREAM_END) /* another member may follow: RFC 1952 section 2.2 */
            inflateReset(inflater);
        else
            *broken = status != Z_OK && status != Z_BUF_ERROR;
    } while (!*broken && (inflater->avail_in > 0 || inflater->avail_out == 0));
    return true;
}

/* Compressed bytes are let through once all that they inflate to is clear. */
static bool feed_deflated(struct body_scan *scan, struct slice bytes, bool last,
                          struct slice *clear)
{
    struct scanner *scanner = &scan->scanner;
    struct slice unused;
    bool broken = false;

    buffer_consume(&scan->held, scan->released);
    scan->released = 0;
    buffer_append(&scan->held, bytes);
    if (!scan_inflated(scan, bytes, &broken) ||
        ((last || broken) && !scanner_feed(scanner, SLICE(""), true, &unused)))
        return false;
    if (broken) {
        scan->coding = BODY_PLAIN;
        return scanner_feed(scanner, buffer_slice(&scan->held), last, clear);
    }
    if (scan->yielded - scanner->held >= scan->mark) {
        scan->released = scanner->held ? scan->marked : buffer_length(&scan->held);
        scan->marked = buffer_length(&scan->held) - scan->released;
        scan->mark = scan->yielded;
    }
    if (buffer_length(&scan->held) - scan->released > BODY_HELD_MAX + bytes.length)
        return give_up(scan);
    *clear = slice_take(buffer_slice(&scan->held), scan->released);
    return true;
}

bool body_scan_feed(struct body_scan *scan, struct slice bytes, bool last, struct slice *clear)
{
    *clear = SLICE("");
    if (scan->coding == BODY_UNKNOWN && bytes.length)
        scan->coding = bytes.data[0] == GZIP_FIRST_BYTE ? BODY_DEFLATED : BODY_PLAIN;
    if (scan->coding == BODY_DEFLATED)
        return feed_deflated(scan, bytes, last, clear);
    /* A peer that answers each message would wait for ever for the last bytes of one. */
    if (scan->coding == BODY_GRPC && ends_message(scan, bytes))
        last = true;
    return scanner_feed(&scan->scanner, bytes, last, clear);
}

void body_scan_free(struct body_scan *scan)
{
    if (scan->inflater.state)
        inflateEnd(&scan->inflater);
    buffer_free(&scan->held);
    scanner_free(&scan->scanner);
}
