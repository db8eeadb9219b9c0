/* Nearly every line is a flat object of plain ASCII strings and whole numbers, which a short scan
 * reads many times faster than a general parser. Every other line goes to jansson. */
#include "log/line_parser.h"

#include "common/units.h"

enum type { TEXT, NUMBER, SMALL_NUMBER, ARGUMENTS, ACTIONS, USAGE, LABELS };

#define MEMBER(name, type, member)                                                                 \
    {                                                                                              \
        name, sizeof(name) - 1, type, offsetof(struct log_entry, member)                           \
    }

/* In the order in which they are written. */
static const struct member {
    const char *name;
    size_t length;
    enum type type;
    size_t offset;
} members[] = {
    MEMBER("v", NUMBER, version),
    MEMBER("seq", NUMBER, seq),
    MEMBER("time", TEXT, time),
    MEMBER("event", TEXT, event),
    MEMBER("sandbox", TEXT, record.sandbox),
    MEMBER("run_of", TEXT, record.run_of),
    MEMBER("instance", TEXT, record.instance),
    MEMBER("parent", TEXT, record.parent),
    MEMBER("ancestors", TEXT, record.ancestors),
    MEMBER("labels", LABELS, record.labels),
    MEMBER("conn", NUMBER, record.conn),
    MEMBER("client", TEXT, client),
    MEMBER("pid", NUMBER, record.pid),
    MEMBER("program", TEXT, record.program),
    MEMBER("cwd", TEXT, record.cwd),
    MEMBER("via", TEXT, via),
    MEMBER("host", TEXT, record.host),
    MEMBER("port", SMALL_NUMBER, record.port),
    MEMBER("address", TEXT, address),
    MEMBER("mode", TEXT, mode),
    MEMBER("verdict", TEXT, verdict),
    MEMBER("reason", TEXT, reason),
    MEMBER("rule", TEXT, record.rule),
    MEMBER("method", TEXT, record.method),
    MEMBER("path", TEXT, record.path),
    MEMBER("api", TEXT, record.api),
    MEMBER("actions", ACTIONS, record.actions),
    MEMBER("actions_omitted", NUMBER, record.actions_omitted),
    MEMBER("usage", USAGE, record.usage),
    MEMBER("tools_removed", TEXT, record.tools_removed),
    MEMBER("status", SMALL_NUMBER, record.status),
    MEMBER("bytes_up", NUMBER, record.bytes_up),
    MEMBER("bytes_down", NUMBER, record.bytes_down),
    MEMBER("ms", NUMBER, record.ms),
    MEMBER("capture", TEXT, record.capture),
    MEMBER("command", TEXT, record.command),
    MEMBER("exit_status", SMALL_NUMBER, record.exit_status),
    MEMBER("kind", TEXT, record.kind),
    MEMBER("detail", TEXT, record.detail),
    MEMBER("fix", TEXT, fix_command),
    MEMBER("fix_args", ARGUMENTS, record.fix),
    MEMBER("user", TEXT, record.user),
    MEMBER("login", TEXT, record.login),
    MEMBER("note", TEXT, record.note),
    MEMBER("machine", TEXT, record.machine),
    MEMBER("count", NUMBER, record.count),
    MEMBER("prev", TEXT, prev),
};

static bool set_text(struct log_entry *entry, const struct member *member, struct slice text)
{
    if (member->type == TEXT)
        memcpy((char *)entry + member->offset, &text, sizeof(text));
    return member->type == TEXT;
}

static bool set_number(struct log_entry *entry, const struct member *member, uint64_t number)
{
    uint16_t small = (uint16_t)number;

    if (member->type == NUMBER)
        memcpy((char *)entry + member->offset, &number, sizeof(number));
    else if (member->type == SMALL_NUMBER && small == number)
        memcpy((char *)entry + member->offset, &small, sizeof(small));
    else
        return false;
    return true;
}

/* True if every byte is printable ASCII and none is a backslash. Looks at eight at a time. */
static bool is_plain(struct slice line)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t odd = 0, word;

    if (line.length < sizeof(word))
        return false;
    for (size_t i = 0; i < line.length; i += sizeof(word)) {
        size_t last = line.length - sizeof(word);

        memcpy(&word, line.data + (i < last ? i : last), sizeof(word));
        /* Each term sets the top bit of a byte: above '~', below ' ', a backslash. */
        odd |= word | (word + ones) | (word - ones * ' ') | ((word ^ (ones * '\\')) - ones);
    }
    return (odd & (ones * 0x80)) == 0;
}

static void skip_space(const char **at)
{
    if (**at == ' ')
        ++*at;
}

/* The scanners below stop at `end`, the closing brace, which may be looked at. */
static bool scan_string(const char **at, const char *end, struct slice *text)
{
    if (**at != '"')
        return false;
    const char *start = *at + 1;
    const char *quote = memchr(start, '"', (size_t)(end - start));

    if (!quote)
        return false;
    *text = (struct slice){start, (size_t)(quote - start)};
    *at = quote + 1;
    return true;
}

static bool scan_number(const char **at, uint64_t *number)
{
    const char *start = *at;

    for (*number = 0; **at >= '0' && **at <= '9' && *at - start < 18; ++*at)
        *number = *number * 10 + (uint64_t)(**at - '0');
    return *at > start && (*start != '0' || *at == start + 1);
}

static bool scan_arguments(const char **at, const char *end, struct fix *fix)
{
    struct slice text;

    fix_clear(fix);
    if (**at != '[')
        return false;
    do {
        ++*at;
        if (!scan_string(at, end, &text) || !fix_append(fix, text))
            return false;
    } while (**at == ',');
    return *(*at)++ == ']';
}

/* The two have no place in the form that records carry. */
static bool append_fact(struct buffer *out, struct slice name, struct slice value, bool first)
{
    size_t start = buffer_length(out) + !first;

    buffer_printf(out, "%s%.*s=", first ? "" : "\t", SLICE_ARGS(name));
    buffer_append(out, value);

    struct slice added = slice_skip(buffer_slice(out), start);

    return !memchr(added.data, '\t', added.length) && !memchr(added.data, '\n', added.length);
}

/* Appends an object of strings as a line. Its names come in a fixed order, so none is there twice
 * unless someone has edited the log, and that is left to jansson. */
static bool scan_object(const char **at, const char *end, struct buffer *out)
{
    const char *start = *at;
    struct slice name, value;

    if (**at != '{')
        return false;
    for (bool first = true; first ? (*at)[1] != '}' : **at == ','; first = false) {
        ++*at;
        if (!scan_string(at, end, &name) || *(*at)++ != ':' || *at > end ||
            memmem(start, (size_t)(name.data - 1 - start), name.data - 1, name.length + 3) ||
            !scan_string(at, end, &value))
            return false;
        append_fact(out, name, value, first);
    }
    *at += *at == start;
    buffer_append_byte(out, '\n');
    return *at < end && *(*at)++ == '}';
}

static bool scan_actions(const char **at, const char *end, struct buffer *out)
{
    buffer_clear(out);
    if (**at != '[')
        return false;
    do {
        ++*at;
        if (!scan_object(at, end, out))
            return false;
    } while (**at == ',');
    return *(*at)++ == ']';
}

static bool scan_text(const char **at, const char *end, struct slice text)
{
    bool found = slice_starts_with((struct slice){*at, (size_t)(end - *at)}, text);

    *at += found ? text.length : 0;
    return found;
}

/* Below a million dollars, where a double is still exact to the last place. */
static bool scan_cost(const char **at, const char *end, uint64_t *cost)
{
    uint64_t place = NANO_DOLLARS;

    if (!scan_number(at, cost) || *cost >= 1000000)
        return false;
    *cost *= place;
    if (!scan_text(at, end, SLICE(".")))
        return true;
    for (; place > 1 && **at >= '0' && **at <= '9'; ++*at)
        *cost += (uint64_t)(**at - '0') * (place /= 10);
    return place < NANO_DOLLARS;
}

static bool scan_usage(const char **at, const char *end, struct model_usage *usage)
{
    *usage = (struct model_usage){0};
    if (!scan_text(at, end, SLICE("{\"model\":")) || !scan_string(at, end, &usage->model) ||
        !scan_text(at, end, SLICE(",\"input\":")) || !scan_number(at, &usage->input) ||
        !scan_text(at, end, SLICE(",\"output\":")) || !scan_number(at, &usage->output) ||
        !scan_text(at, end, SLICE(",\"cache_read\":")) || !scan_number(at, &usage->cache_read) ||
        !scan_text(at, end, SLICE(",\"cache_write\":")) || !scan_number(at, &usage->cache_write))
        return false;
    usage->priced = scan_text(at, end, SLICE(",\"cost\":"));
    if (usage->priced && !scan_cost(at, end, &usage->cost))
        return false;
    usage->estimated = scan_text(at, end, SLICE(",\"estimated\":true"));
    return scan_text(at, end, SLICE("}"));
}

static bool scan_value(const char **at, const char *end, const struct member *member,
                       struct log_parser *parser, struct log_entry *entry)
{
    struct slice text;
    uint64_t number;

    if (member->type == ARGUMENTS)
        return scan_arguments(at, end, &parser->fix);
    if (member->type == ACTIONS)
        return scan_actions(at, end, &parser->actions);
    if (member->type == LABELS) {
        buffer_clear(&parser->labels);
        return scan_object(at, end, &parser->labels);
    }
    if (member->type == USAGE)
        return scan_usage(at, end, &entry->record.usage);
    return member->type == TEXT ? scan_string(at, end, &text) && set_text(entry, member, text)
                                : scan_number(at, &number) && set_number(entry, member, number);
}

/* Tries the members from `*next` on first, which is where a line of ours has the name. */
static const struct member *find_member(struct slice name, size_t *next)
{
    for (size_t tried = 0, i = *next; tried < COUNT_OF(members); tried++, i++) {
        if (i == COUNT_OF(members))
            i = 0;
        if (slice_equals(name, (struct slice){members[i].name, members[i].length})) {
            *next = i + 1;
            return &members[i];
        }
    }
    return NULL;
}

static bool scan_line(struct log_parser *parser, struct slice line, struct log_entry *entry)
{
    if (!is_plain(line) || line.data[0] != '{' || line.data[line.length - 1] != '}')
        return false;
    const char *at = line.data, *end = line.data + line.length - 1;
    size_t next = 0;

    do {
        struct slice name;

        at++;
        skip_space(&at);
        if (!scan_string(&at, end, &name) || *at++ != ':')
            return false;
        skip_space(&at);

        const struct member *member = find_member(name, &next);

        if (!member || !scan_value(&at, end, member, parser, entry))
            return false;
    } while (*at == ',');
    return at == end;
}

static void load_arguments(const json_t *list, struct fix *fix)
{
    const json_t *value;
    size_t i;

    fix_clear(fix);
    json_array_foreach (list, i, value)
        if (!fix_append(fix, (struct slice){json_string_value(value), json_string_length(value)}))
            break;
}

static struct slice text_of(const json_t *value)
{
    return (struct slice){json_string_value(value), json_string_length(value)};
}

static bool load_object(json_t *object, struct buffer *out)
{
    const char *name;
    json_t *value;
    bool first = true, ok = true;

    json_object_foreach (object, name, value) {
        ok &= append_fact(out, slice_of(name), text_of(value), first);
        first = false;
    }
    buffer_append_byte(out, '\n');
    return ok;
}

static bool load_actions(const json_t *list, struct buffer *out)
{
    bool ok = true;

    buffer_clear(out);
    for (size_t i = 0; i < json_array_size(list); i++)
        ok &= load_object(json_array_get(list, i), out);
    return ok;
}

static uint64_t count_at(const json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));

    return count < 0 ? 0 : (uint64_t)count;
}

static struct model_usage load_usage(const json_t *usage)
{
    const json_t *cost = json_object_get(usage, "cost");

    return (struct model_usage){text_of(json_object_get(usage, "model")),
                                count_at(usage, "input"),
                                count_at(usage, "output"),
                                count_at(usage, "cache_read"),
                                count_at(usage, "cache_write"),
                                dollars_from_real(json_number_value(cost)),
                                json_is_number(cost),
                                json_is_true(json_object_get(usage, "estimated"))};
}

static bool load_line(struct log_parser *parser, struct slice line, struct log_entry *entry)
{
    json_decref(parser->tree);
    parser->tree = line.length ? json_loadb(line.data, line.length, JSON_ALLOW_NUL, NULL) : NULL;
    entry->added = json_object_get(parser->tree, "added");
    entry->removed = json_object_get(parser->tree, "removed");
    entry->settings = json_object_get(parser->tree, "settings");
    buffer_clear(&parser->labels);
    if (!load_object(json_object_get(parser->tree, "labels"), &parser->labels))
        return false;
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const json_t *value = json_object_get(parser->tree, members[i].name);
        struct slice text = text_of(value);
        json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;

        if (members[i].type == ARGUMENTS)
            load_arguments(value, &parser->fix);
        if (members[i].type == USAGE)
            entry->record.usage = load_usage(value);
        if (members[i].type == ACTIONS && !load_actions(value, &parser->actions))
            return false;
        if (!value || json_is_null(value) || members[i].type >= ARGUMENTS)
            continue;
        if (text.data ? !set_text(entry, &members[i], text)
                      : number < 0 || !set_number(entry, &members[i], (uint64_t)number))
            return false;
    }
    return true;
}

static bool read_time(struct log_parser *parser, struct slice text, int64_t *ms)
{
    const size_t minute = sizeof(parser->minute);
    uint64_t seconds, thousandths;

    if (text.length != TIME_TEXT_SIZE - 1 || text.data[16] != ':' || text.data[19] != '.' ||
        text.data[23] != 'Z' || !slice_to_number((struct slice){text.data + 17, 2}, &seconds) ||
        !slice_to_number((struct slice){text.data + 20, 3}, &thousandths) || seconds > 59)
        return time_parse(text, ms, NULL);

    int64_t within = (int64_t)(seconds * 1000 + thousandths);

    if (!parser->minute[0] || memcmp(parser->minute, text.data, minute) != 0) {
        if (!time_parse(text, ms, NULL))
            return false;
        memcpy(parser->minute, text.data, minute);
        parser->minute_ms = *ms - within;
    }
    *ms = parser->minute_ms + within;
    return true;
}

static bool is_named(struct slice text, const char *name)
{
    return text.length && text.data[0] == name[0] && slice_equals(text, slice_of(name));
}

/* A name that is not known reads as none, but a record must have a known event. */
static bool read_names(struct log_entry *entry)
{
    struct record *record = &entry->record;

    for (enum via via = VIA_HTTP; via <= VIA_PUBLISHED; via++)
        if (is_named(entry->via, via_name(via)))
            record->via = via;
    for (enum mode mode = MODE_INTERCEPT; mode <= MODE_PLAIN; mode++)
        if (is_named(entry->mode, mode_name(mode)))
            record->mode = mode;
    for (enum outcome outcome = OUTCOME_ALLOW; outcome <= OUTCOME_WOULD_BLOCK; outcome++)
        if (is_named(entry->verdict, outcome_name(outcome)))
            record->verdict = outcome;
    if (entry->reason.length)
        record->reason = reason_from_name(entry->reason);
    for (enum record_event event = EVENT_CONNECT; event <= EVENT_DAEMON; event++) {
        if (is_named(entry->event, event_name(event))) {
            record->event = event;
            return true;
        }
    }
    return false;
}

enum log_line log_line_parse(struct log_parser *parser, struct slice line, struct log_entry *entry)
{
    *entry = (struct log_entry){0};
    fix_clear(&parser->fix);
    buffer_clear(&parser->actions);
    buffer_clear(&parser->labels);
    bool read = scan_line(parser, line, entry);

    if (!read) {
        *entry = (struct log_entry){0};
        read = load_line(parser, line, entry);
    }
    entry->record.fix = fix_pack(&parser->fix);
    entry->record.actions = buffer_slice(&parser->actions);
    struct slice labels = buffer_slice(&parser->labels);

    entry->record.labels = slice_split(&labels, '\n');
    if (entry->version > RECORD_VERSION)
        return LOG_LINE_NEWER;
    if (!read || entry->version == 0 || !read_names(entry) ||
        !read_time(parser, entry->time, &entry->record.time_ms))
        return LOG_LINE_DAMAGED;
    return LOG_LINE_OK;
}

void log_parser_free(struct log_parser *parser)
{
    json_decref(parser->tree);
    parser->tree = NULL;
    buffer_free(&parser->actions);
    buffer_free(&parser->labels);
}
