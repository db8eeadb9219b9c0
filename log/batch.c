#include "log/batch.h"

static const struct {
    const char *name;
    size_t offset, limit;
} texts[] = {
    {"sandbox", offsetof(struct record, sandbox), RECORD_WORD_MAX},
    {"host", offsetof(struct record, host), RECORD_WORD_MAX},
    {"rule", offsetof(struct record, rule), RECORD_WORD_MAX},
    {"method", offsetof(struct record, method), RECORD_WORD_MAX},
    {"path", offsetof(struct record, path), RECORD_PATH_MAX},
    {"kind", offsetof(struct record, kind), RECORD_WORD_MAX},
    {"detail", offsetof(struct record, detail), RECORD_PROSE_MAX},
    {"fix", offsetof(struct record, fix), RECORD_PROSE_MAX},
    {"user", offsetof(struct record, user), RECORD_WORD_MAX},
    {"api", offsetof(struct record, api), RECORD_WORD_MAX},
    {"actions", offsetof(struct record, actions), RECORD_ACTIONS_MAX},
    {"usage.model", offsetof(struct record, usage.model), RECORD_WORD_MAX},
    {"program", offsetof(struct record, program), RECORD_FILE_MAX},
    {"cwd", offsetof(struct record, cwd), RECORD_FILE_MAX},
    {"capture", offsetof(struct record, capture), RECORD_WORD_MAX},
    {"tools_removed", offsetof(struct record, tools_removed), RECORD_WORD_MAX},
};

/* The texts follow, in the order of the table. */
struct packed {
    uint64_t conn, bytes_up, bytes_down, ms, count;
    uint64_t input, output, cache_read, cache_write, cost;
    uint32_t pid;
    uint16_t actions_omitted;
    uint16_t lengths[COUNT_OF(texts)];
    uint16_t client_port, port, status;
    struct address client, address;
    uint8_t event, via, mode, verdict, reason, priced, estimated;
};

#define MEMBER(name)                                                                               \
    {                                                                                              \
#name, offsetof(struct packed, name), sizeof(((struct packed *)0)->name)                   \
    }

/* All but the lengths. */
static const struct {
    const char *name;
    size_t offset, size;
} members[] = {MEMBER(conn),        MEMBER(bytes_up), MEMBER(bytes_down), MEMBER(ms),
               MEMBER(count),       MEMBER(input),    MEMBER(output),     MEMBER(cache_read),
               MEMBER(cache_write), MEMBER(cost),     MEMBER(pid),        MEMBER(actions_omitted),
               MEMBER(client_port), MEMBER(port),     MEMBER(status),     MEMBER(client),
               MEMBER(address),     MEMBER(event),    MEMBER(via),        MEMBER(mode),
               MEMBER(verdict),     MEMBER(reason),   MEMBER(priced),     MEMBER(estimated)};

json_t *log_batch_layout(void)
{
    static json_t *layout;

    if (layout)
        return layout;
    layout = must(json_pack("{si si s{} s[] s[]}", "size", (int)sizeof(struct packed), "lengths",
                            (int)offsetof(struct packed, lengths), "members", "texts", "reasons"));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_set_new(json_object_get(layout, "members"), members[i].name,
                            json_pack("[ii]", (int)members[i].offset, (int)members[i].size));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        json_array_append_new(json_object_get(layout, "texts"), json_string(texts[i].name));
    for (enum reason reason = 0; reason < REASON_COUNT; reason++)
        json_array_append_new(json_object_get(layout, "reasons"), json_string(reason_name(reason)));
    return layout;
}

void log_batch_pack(const struct record *record, struct buffer *out)
{
    struct packed packed;

    memset(&packed, 0, sizeof(packed)); /* its padding is sent too */
    packed.conn = record->conn;
    packed.pid = (uint32_t)record->pid;
    packed.bytes_up = record->bytes_up;
    packed.bytes_down = record->bytes_down;
    packed.ms = record->ms;
    packed.count = record->count;
    packed.input = record->usage.input;
    packed.output = record->usage.output;
    packed.cache_read = record->usage.cache_read;
    packed.cache_write = record->usage.cache_write;
    packed.cost = record->usage.cost;
    packed.priced = record->usage.priced;
    packed.estimated = record->usage.estimated;
    packed.actions_omitted = (uint16_t)record->actions_omitted;
    packed.client_port = record->client.port;
    packed.port = record->port;
    packed.status = record->status;
    packed.client = record->client.address;
    packed.address = record->address;
    packed.event = (uint8_t)record->event;
    packed.via = (uint8_t)record->via;
    packed.mode = (uint8_t)record->mode;
    packed.verdict = (uint8_t)record->verdict;
    packed.reason = (uint8_t)record->reason;

    char *start = buffer_reserve(out, LOG_PACKED_MAX);
    char *at = start + sizeof(packed);

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const struct slice *whole = (const void *)((const char *)record + texts[i].offset);
        struct slice text = slice_take(*whole, texts[i].limit);

        packed.lengths[i] = (uint16_t)text.length;
        if (text.length)
            at = mempcpy(at, text.data, text.length);
    }
    memcpy(start, &packed, sizeof(packed));
    buffer_commit(out, (size_t)(at - start));
}

static bool family_is_known(const struct address *address)
{
    return address->family == 0 || address->family == AF_INET || address->family == AF_INET6;
}

static bool is_acceptable(const struct packed *packed)
{
    return packed->event < EVENT_COUNT && packed->event != EVENT_CHANGE &&
           packed->event != EVENT_DAEMON && packed->via <= VIA_PUBLISHED &&
           packed->mode <= MODE_PLAIN && packed->verdict < OUTCOME_COUNT &&
           packed->reason < REASON_COUNT && family_is_known(&packed->client) &&
           family_is_known(&packed->address);
}

bool log_batch_unpack(struct slice *bytes, struct record *record)
{
    struct packed packed;

    if (bytes->length < sizeof(packed))
        return false;
    memcpy(&packed, bytes->data, sizeof(packed));
    if (!is_acceptable(&packed))
        return false;
    *record = (struct record){
        .event = packed.event,
        .conn = packed.conn,
        .client = {packed.client, packed.client_port},
        .pid = packed.pid,
        .via = packed.via,
        .port = packed.port,
        .address = packed.address,
        .mode = packed.mode,
        .verdict = packed.verdict,
        .reason = packed.reason,
        .status = packed.status,
        .bytes_up = packed.bytes_up,
        .bytes_down = packed.bytes_down,
        .ms = packed.ms,
        .count = packed.count,
        .actions_omitted = packed.actions_omitted,
        .usage = {{0},
                  packed.input,
                  packed.output,
                  packed.cache_read,
                  packed.cache_write,
                  packed.cost,
                  packed.priced,
                  packed.estimated},
    };

    struct slice rest = slice_skip(*bytes, sizeof(packed));

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct slice *text = (void *)((char *)record + texts[i].offset);

        if (packed.lengths[i] > texts[i].limit || packed.lengths[i] > rest.length)
            return false;
        *text = slice_take(rest, packed.lengths[i]);
        rest = slice_skip(rest, packed.lengths[i]);
    }
    *bytes = rest;
    return true;
}
