#include "content/websocket.h"

enum {
    FINAL = 0x80,
    RESERVED = 0x70,
    OPCODE = 0x0f,
    MASKED = 0x80,
    SHORT_LENGTH_MAX = 125,
    TWO_LENGTH_BYTES = 126,
    EIGHT_LENGTH_BYTES = 127,
    KEY_SIZE = 4,
};

/* Appends `bytes`, which stand at `position` in their frame, with the mask applied or removed. */
static void append_payload(struct buffer *out, struct slice bytes,
                           const struct websocket_message *frame, uint64_t position)
{
    char *at = buffer_reserve(out, bytes.length);

    buffer_append(out, bytes);
    for (size_t i = 0; frame->masked && i < bytes.length; i++)
        at[i] = (char)(at[i] ^ frame->key[(position + i) % KEY_SIZE]);
}

static bool is_valid_frame(const struct websocket_reader *reader, uint8_t first)
{
    unsigned opcode = first & OPCODE;

    if (first & RESERVED)
        return false;
    if (opcode >= WEBSOCKET_CLOSE)
        return opcode <= WEBSOCKET_PONG && reader->final && reader->left <= SHORT_LENGTH_MAX;
    return opcode <= WEBSOCKET_BINARY && (opcode == 0) == (reader->fragmented != 0);
}

/* Sets `in_frame` if a whole header was there, and was valid. */
static enum websocket_read read_header(struct websocket_reader *reader, struct slice *input)
{
    const uint8_t *header = (const uint8_t *)input->data;

    if (input->length < 2)
        return WEBSOCKET_MORE;

    struct websocket_message frame = {.opcode = header[0] & OPCODE, .masked = header[1] & MASKED};
    unsigned length = header[1] & ~MASKED;
    size_t length_size = length == EIGHT_LENGTH_BYTES ? 8 : length == TWO_LENGTH_BYTES ? 2 : 0;
    size_t size = 2 + length_size + (frame.masked ? KEY_SIZE : 0);

    if (input->length < size)
        return WEBSOCKET_MORE;
    reader->final = header[0] & FINAL;
    reader->position = 0;
    reader->left = length_size ? 0 : length;
    for (size_t i = 0; i < length_size; i++)
        reader->left = reader->left << 8 | header[2 + i];
    if (frame.masked)
        memcpy(frame.key, header + size - KEY_SIZE, KEY_SIZE);
    if (!is_valid_frame(reader, header[0]))
        return WEBSOCKET_MALFORMED;
    if (!websocket_is_control(&frame)) {
        if (reader->left > reader->limit - buffer_length(&reader->data))
            return WEBSOCKET_TOO_LARGE;
        frame.opcode = reader->fragmented = frame.opcode ? frame.opcode : reader->fragmented;
    }
    reader->message = frame;
    reader->in_frame = true;
    *input = slice_skip(*input, size);
    return WEBSOCKET_MORE;
}

enum websocket_read websocket_read(struct websocket_reader *reader, struct slice *input)
{
    struct websocket_message *message = &reader->message;

    if (!reader->fragmented)
        buffer_free(&reader->data);
    if (!reader->in_frame)
        buffer_free(&reader->control);
    do {
        enum websocket_read result = reader->in_frame ? WEBSOCKET_MORE : read_header(reader, input);

        if (!reader->in_frame)
            return result;

        struct buffer *payload = websocket_is_control(message) ? &reader->control : &reader->data;
        struct slice part = slice_take(*input, (size_t)reader->left);

        append_payload(payload, part, message, reader->position);
        *input = slice_skip(*input, part.length);
        reader->position += part.length;
        reader->left -= part.length;
        if (reader->left)
            return WEBSOCKET_MORE;
        reader->in_frame = false;
        message->payload = buffer_slice(payload);
    } while (!reader->final);

    if (!websocket_is_control(message))
        reader->fragmented = 0;
    return WEBSOCKET_MESSAGE;
}

void websocket_reader_free(struct websocket_reader *reader)
{
    buffer_free(&reader->data);
    buffer_free(&reader->control);
}

void websocket_write(struct buffer *out, const struct websocket_message *message)
{
    uint64_t length = message->payload.length;
    size_t size = length <= SHORT_LENGTH_MAX ? 0 : length <= UINT16_MAX ? 2 : 8;
    uint64_t code = size == 0 ? length : size == 2 ? TWO_LENGTH_BYTES : EIGHT_LENGTH_BYTES;

    buffer_append_byte(out, (char)(FINAL | message->opcode));
    buffer_append_byte(out, (char)(code | (message->masked ? MASKED : 0)));
    for (size_t i = size; i > 0; i--)
        buffer_append_byte(out, (char)(length >> 8 * (i - 1)));
    if (message->masked)
        buffer_append(out, (struct slice){(const char *)message->key, KEY_SIZE});
    append_payload(out, message->payload, message, 0);
}
