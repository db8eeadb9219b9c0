#include "proxy/wire/dns.h"

#include <stdio.h>

#include "proxy/wire/cursor.h"

enum {
    HEADER_SIZE = 12,
    RECORD_HEADER_SIZE = 12,
    EDNS_SIZE = 11,
    LABEL_MAX = 63,
    POINTER = 0xc000,

    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    FLAG_CHECKING_DISABLED = 0x0010,
    CODE_BITS = 4,

    CLASS_IN = 1,
    TYPE_A = 1,
    TYPE_OPT = 41,
};

static void refuse(struct dns_query *query, enum dns_code code, const char *error)
{
    query->code = code;
    query->error = error;
}

/* The first name of a message has nothing before it to point to, so compression is an error. */
static bool read_name(struct cursor *cursor, struct dns_query *query)
{
    bool dot_in_label = false;
    size_t length = 0;

    for (struct slice label; (label = cursor_vector(cursor, 1)).length;) {
        if (length)
            query->spelled[length++] = '.';
        if (label.length > LABEL_MAX || length + label.length > HOST_MAX)
            return false;
        memcpy(query->spelled + length, label.data, label.length);
        length += label.length;
        dot_in_label |= memchr(label.data, '.', label.length) != NULL;
    }
    query->spelled_length = (uint8_t)length;
    if (dot_in_label || !host_parse((struct slice){query->spelled, length}, &query->name, NULL) ||
        host_is_address(&query->name))
        query->name = (struct host){0};
    return true;
}

static bool read_question(struct cursor *cursor, struct dns_query *query)
{
    struct slice start = cursor->rest;
    bool named = read_name(cursor, query);
    uint16_t type = cursor_u16(cursor);
    uint16_t class = cursor_u16(cursor);

    if (!named || cursor->overrun) {
        query->name = (struct host){0};
        query->spelled_length = 0;
        return false;
    }
    query->question = slice_take(start, start.length - cursor->rest.length);
    query->type = type;
    query->wants_ipv4 = type == TYPE_A && class == CLASS_IN;
    query->wants_records = (type == DNS_TYPE_SRV || type == DNS_TYPE_TXT) && class == CLASS_IN;
    return true;
}

/* Any other additional record, such as a signature, is passed over. */
static void read_edns(struct cursor *cursor, struct dns_query *query)
{
    if (cursor_u8(cursor) != 0 || cursor_u16(cursor) != TYPE_OPT)
        return;
    cursor_bytes(cursor, 3); /* payload size, extended code */
    uint8_t version = cursor_u8(cursor);
    cursor_u16(cursor);       /* flags */
    cursor_vector(cursor, 2); /* options */

    query->has_edns = true;
    if (cursor->overrun)
        refuse(query, DNS_FORMAT_ERROR, "the query's EDNS record is cut short");
    else if (version != 0)
        refuse(query, DNS_BAD_VERSION, "the query's EDNS version is unknown");
}

bool dns_parse_query(struct slice message, struct dns_query *query)
{
    struct cursor cursor = cursor_of(message);

    *query = (struct dns_query){0};
    query->id = cursor_u16(&cursor);
    query->flags = cursor_u16(&cursor);
    uint16_t questions = cursor_u16(&cursor);
    uint32_t answers_and_authorities = cursor_number(&cursor, 4);
    uint16_t additions = cursor_u16(&cursor);

    if (cursor.overrun || query->flags & FLAG_REPLY)
        return false;
    if (query->flags & FLAG_OPCODE)
        refuse(query, DNS_NOT_IMPLEMENTED, "the DNS message is not a standard query");
    else if (questions != 1)
        refuse(query, DNS_FORMAT_ERROR, "the query does not have exactly one question");
    else if (!read_question(&cursor, query))
        refuse(query, DNS_FORMAT_ERROR, "the query's question is malformed");
    else if (additions && !answers_and_authorities)
        read_edns(&cursor, query);
    return true;
}

enum parse dns_parse_frame(struct slice bytes, struct slice *message, size_t *used)
{
    struct cursor cursor = cursor_of(bytes);
    size_t length = cursor_u16(&cursor);

    if (!cursor.overrun && (length < HEADER_SIZE || length > DNS_QUERY_MAX))
        return PARSE_ERROR;
    *message = cursor_bytes(&cursor, length);
    if (cursor.overrun)
        return PARSE_MORE;
    *used = bytes.length - cursor.rest.length;
    return PARSE_DONE;
}

static void write_number(struct buffer *out, uint32_t number, unsigned width)
{
    while (width--)
        buffer_append_byte(out, (char)(number >> 8 * width));
}

void dns_add_service(struct buffer *records, const struct dns_service *service)
{
    struct buffer data = {0};

    write_number(&data, service->priority, 2);
    write_number(&data, service->weight, 2);
    write_number(&data, service->port, 2);
    for (struct slice labels = host_slice(&service->target); labels.length;) {
        struct slice label = slice_split(&labels, '.');

        write_number(&data, (uint32_t)label.length, 1);
        buffer_append(&data, label);
    }
    write_number(&data, 0, 1);
    dns_write_frame(records, buffer_slice(&data));
    buffer_free(&data);
}

static void write_record(struct buffer *out, const struct dns_query *query, uint32_t ttl_seconds,
                         struct slice data)
{
    write_number(out, POINTER | HEADER_SIZE, 2);
    write_number(out, query->type, 2);
    write_number(out, CLASS_IN, 2);
    write_number(out, ttl_seconds, 4);
    dns_write_frame(out, data);
}

/* Returns false if they do not fit. */
static bool count_records(const struct dns_query *query, const struct dns_reply *reply,
                          uint32_t *count)
{
    size_t size = HEADER_SIZE + query->question.length + EDNS_SIZE;

    *count = 0;
    for (struct cursor records = cursor_of(reply->records); records.rest.length; ++*count) {
        size += RECORD_HEADER_SIZE + cursor_vector(&records, 2).length;
        if (size > reply->size_limit) {
            *count = 0;
            return false;
        }
    }
    return true;
}

void dns_write_reply(struct buffer *out, const struct dns_query *query,
                     const struct dns_reply *reply)
{
    unsigned echoed = FLAG_OPCODE | FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED;
    unsigned flags = FLAG_REPLY | FLAG_RECURSION_AVAILABLE | (query->flags & echoed);
    bool has_answer = query->wants_ipv4 && reply->address.family == AF_INET;
    struct cursor records = cursor_of(reply->records);
    uint32_t count;

    if (!count_records(query, reply, &count))
        flags |= FLAG_TRUNCATED;
    write_number(out, query->id, 2);
    write_number(out, flags | reply->code % (1U << CODE_BITS), 2);
    write_number(out, query->question.length != 0, 2);
    write_number(out, has_answer + count, 2);
    write_number(out, 0, 2);
    write_number(out, query->has_edns, 2);
    buffer_append(out, query->question); /* byte for byte: some clients check its letter case */

    if (has_answer)
        write_record(out, query, reply->ttl_seconds,
                     (struct slice){(const char *)reply->address.bytes, 4});
    while (count--)
        write_record(out, query, reply->ttl_seconds, cursor_vector(&records, 2));
    if (query->has_edns) {
        write_number(out, 0, 1); /* the root name */
        write_number(out, TYPE_OPT, 2);
        write_number(out, DNS_QUERY_MAX, 2);
        write_number(out, reply->code >> CODE_BITS, 1);
        write_number(out, 0, 3); /* version 0, no flags */
        write_number(out, 0, 2); /* no options */
    }
}

void dns_write_frame(struct buffer *out, struct slice message)
{
    write_number(out, (uint32_t)message.length, 2);
    buffer_append(out, message);
}

const char *dns_type_name(uint16_t type, char text[DNS_TYPE_TEXT_SIZE])
{
    static const char *const names[] = {
        [1] = "A",    [2] = "NS",    [5] = "CNAME", [6] = "SOA",    [12] = "PTR",  [15] = "MX",
        [16] = "TXT", [28] = "AAAA", [33] = "SRV",  [44] = "SSHFP", [64] = "SVCB", [65] = "HTTPS",
    };

    if (type < COUNT_OF(names) && names[type])
        return names[type];
    snprintf(text, DNS_TYPE_TEXT_SIZE, "TYPE%u", type);
    return text;
}
