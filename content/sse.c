#include "content/sse.h"

#define BYTE_ORDER_MARK SLICE("\xef\xbb\xbf")

/* Looks ahead by a block, so that neither search makes the lines of a large piece cost its square.
 */
static size_t line_length(struct slice text)
{
    enum { BLOCK = 256 };

    for (size_t at = 0; at < text.length; at += BLOCK) {
        struct slice block = slice_take(slice_skip(text, at), BLOCK);
        const char *lf = memchr(block.data, '\n', block.length);
        const char *cr = memchr(block.data, '\r', lf ? (size_t)(lf - block.data) : block.length);
        if (cr || lf)
            return (size_t)((cr ? cr : lf) - text.data);
    }
    return text.length;
}

static struct slice take_line(struct slice *text)
{
    struct slice line = slice_take(*text, line_length(*text));

    *text = slice_skip(*text, line.length);
    *text = slice_skip(*text, slice_starts_with(*text, SLICE("\r\n")) ? 2 : 1);
    return line;
}

/* Moves past the blank line that ends an event, or else to the end. */
static bool skip_to_end(struct sse_reader *reader, struct slice *piece)
{
    if (piece->length && reader->after_cr) {
        *piece = slice_skip(*piece, piece->data[0] == '\n');
        reader->after_cr = false;
    }
    while (piece->length) {
        struct slice before = *piece, line = take_line(piece);
        bool blank = !line.length && !reader->in_line;
        reader->in_line = line.length == before.length;
        reader->after_cr = !piece->length && before.data[before.length - 1] == '\r';
        if (blank)
            return true;
    }
    return false;
}

static struct slice without_mark(struct slice raw)
{
    return slice_skip(raw, slice_starts_with(raw, BYTE_ORDER_MARK) ? BYTE_ORDER_MARK.length : 0);
}

static void read_fields(struct sse_reader *reader, struct sse_event *event)
{
    size_t data_lines = 0;

    for (struct slice rest = reader->begun ? event->raw : without_mark(event->raw); rest.length;) {
        struct slice value = take_line(&rest), name = slice_split(&value, ':');
        value = slice_skip(value, slice_starts_with(value, SLICE(" ")));
        if (slice_equals(name, SLICE("event")))
            event->type = value;
        if (!slice_equals(name, SLICE("data")))
            continue;
        if (++data_lines == 2) {
            buffer_clear(&reader->data);
            buffer_append(&reader->data, event->data);
        }
        if (data_lines > 1) {
            buffer_append_byte(&reader->data, '\n');
            buffer_append(&reader->data, value);
        }
        event->data = data_lines > 1 ? buffer_slice(&reader->data) : value;
    }
    reader->begun = true;
}

enum sse_step sse_next(struct sse_reader *reader, struct slice *piece, struct sse_event *event)
{
    if (reader->held_is_spent)
        buffer_clear(&reader->held);
    reader->held_is_spent = false;
    if (reader->dropping)
        reader->dropping = !skip_to_end(reader, piece);

    struct slice before = *piece;
    bool ended = skip_to_end(reader, piece);
    struct slice taken = slice_take(before, before.length - piece->length);

    if (buffer_length(&reader->held) + taken.length > reader->limit) {
        buffer_free(&reader->held);
        reader->dropping = !ended;
        reader->begun = true;
        return SSE_TOO_LARGE;
    }
    if (!ended || buffer_length(&reader->held)) {
        buffer_append(&reader->held, taken);
        taken = buffer_slice(&reader->held);
        reader->held_is_spent = ended;
    }
    if (!ended)
        return SSE_MORE;
    *event = (struct sse_event){.raw = taken};
    read_fields(reader, event);
    return SSE_EVENT;
}

void sse_rewrite(const struct sse_event *event, struct slice data, struct buffer *out)
{
    for (struct slice rest = without_mark(event->raw); rest.length;) {
        struct slice line = take_line(&rest), value = line;
        if (line.length && !slice_equals(slice_split(&value, ':'), SLICE("data"))) {
            buffer_append(out, line);
            buffer_append_byte(out, '\n');
        }
    }
    do {
        buffer_append(out, SLICE("data: "));
        buffer_append(out, take_line(&data));
        buffer_append_byte(out, '\n');
    } while (data.length);
    buffer_append_byte(out, '\n');
}

void sse_reader_free(struct sse_reader *reader)
{
    buffer_free(&reader->held);
    buffer_free(&reader->data);
}
