#include "content/grpc.h"

enum { PREFIX_SIZE = 5, COMPRESSED = 0x01 };

size_t grpc_read(struct grpc_reader *reader, struct slice bytes)
{
    size_t complete = 0;

    for (size_t at = 0; at < bytes.length;) {
        if (reader->prefix_read == PREFIX_SIZE) {
            size_t step = slice_take(slice_skip(bytes, at), reader->left).length;

            reader->left -= (uint32_t)step;
            at += step;
        } else if (reader->prefix_read++ == 0) {
            reader->compressed |= bytes.data[at++] & COMPRESSED;
        } else {
            reader->left = reader->left << 8 | (uint8_t)bytes.data[at++];
        }
        if (reader->prefix_read == PREFIX_SIZE && reader->left == 0) {
            reader->prefix_read = 0;
            complete = at;
        }
    }
    return complete;
}
