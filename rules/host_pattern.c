#include "rules/host_pattern.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "rules/error_location.h"
#include "rules/regex.h"

enum { SUFFIX_SIZE = sizeof(":65535-65535"), MAPPED_PREFIX = 96 };

/* A pattern while it is being read. */
struct parts {
    enum pattern_kind kind;
    char host[PATTERN_MAX + 1];
    char suffix[SUFFIX_SIZE];
    struct port_set ports;
    struct cidr range;
    struct regex *regex;
};

static bool has_byte(struct slice text, char byte)
{
    return text.length && memchr(text.data, byte, text.length);
}

/* The length of the longest start of `text` that has none of `stops`. */
static size_t span_until(struct slice text, const char *stops)
{
    size_t length = 0;

    while (length < text.length && !strchr(stops, text.data[length]))
        length++;
    return length;
}

static bool parse_ports(struct slice text, struct parts *parts, struct diag *diag)
{
    struct slice high = text, low = slice_split(&high, '-');
    struct port_set *ports = &parts->ports;

    *ports = (struct port_set){1, UINT16_MAX, false};
    if (slice_equals(text, SLICE("*"))) {
        snprintf(parts->suffix, SUFFIX_SIZE, ":*");
        return true;
    }
    if (!port_parse(low, &ports->low) ||
        !port_parse(low.length == text.length ? low : high, &ports->high) ||
        ports->low > ports->high)
        return diag_set(diag,
                        "'%s' is not a port; write one from 1 to 65535, a rising range such as "
                        "8000-8999, or *",
                        source_excerpt(text).text);
    if (ports->low == ports->high)
        snprintf(parts->suffix, SUFFIX_SIZE, ":%u", ports->low);
    else
        snprintf(parts->suffix, SUFFIX_SIZE, ":%u-%u", ports->low, ports->high);
    return true;
}

/* A name holds no colon, so a last one with only ports after it is not the expression's. */
static bool parse_regex(struct slice text, struct parts *parts, struct diag *diag)
{
    size_t end = text.length;

    while (end > 0 && strchr("0123456789-*", text.data[end - 1]))
        end--;
    if (end < text.length && text.data[end - 1] == ':') {
        if (!parse_ports(slice_skip(text, end), parts, diag))
            return false;
        text.length = end - 1;
    }
    if (text.length == 1)
        return diag_set(diag, "a regular expression must follow the ~");
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.data[i] > '~')
            return diag_set(diag, "a regular expression sees names in their xn-- form, so it must "
                                  "be ASCII");
    parts->kind = PATTERN_REGEX;
    snprintf(parts->host, sizeof(parts->host), "%.*s", SLICE_ARGS(text));
    parts->regex = regex_compile(slice_skip(text, 1), diag);
    return parts->regex != NULL;
}

/* Addresses that embed IPv4 ones are judged as those, so a range of them means the IPv4 range. */
static struct cidr range_unwrap(const struct cidr *range)
{
    struct address inner = address_unwrap(&range->base);

    if (inner.family == range->base.family)
        return *range;
    bool is_6to4 = range->base.bytes[0] == 0x20;
    unsigned start = is_6to4 ? 16 : MAPPED_PREFIX;
    if (range->prefix < start)
        return *range;
    unsigned prefix = range->prefix - start;
    return cidr_around(&inner, prefix < 32 ? prefix : 32);
}

static bool parse_range(struct slice text, struct parts *parts, struct diag *diag)
{
    char base[ADDRESS_TEXT_SIZE];

    if (!cidr_parse(text, &parts->range, diag))
        return false;
    parts->kind = PATTERN_RANGE;
    parts->range = range_unwrap(&parts->range);
    snprintf(parts->host, sizeof(parts->host), "%s/%u", address_format(&parts->range.base, base),
             parts->range.prefix);
    return true;
}

static bool parse_host(struct slice text, struct parts *parts, struct diag *diag)
{
    struct host host;

    if (slice_equals(text, SLICE("*")) || slice_equals(text, SLICE("**"))) {
        parts->kind = PATTERN_EVERYTHING;
        snprintf(parts->host, sizeof(parts->host), "*");
        return true;
    }
    bool wild = slice_starts_with(text, SLICE("*.")) || slice_starts_with(text, SLICE("**."));
    if (wild)
        slice_split(&text, '.');
    if (has_byte(text, '*'))
        return diag_set(diag, "a * can only be the whole first label, as in *.example.com; for "
                              "other shapes use ~REGEX, or a range such as 10.1.0.0/16");
    if (!wild && text.length > 1 && text.data[0] == '.')
        return diag_set(diag, "a name cannot start with a dot; for its subdomains write *%s",
                        source_excerpt(text).text);
    if (!host_parse(text, &host, diag))
        return false;
    parts->kind = wild ? PATTERN_WILDCARD : PATTERN_NAME;
    if (host_is_address(&host)) {
        if (wild)
            return diag_set(diag,
                            "an address has no subdomains; write a range such as 10.1.0.0/16");
        struct address address = address_unwrap(&host.address);
        parts->kind = PATTERN_ADDRESS;
        parts->range = cidr_around(&address, address_bits(&address));
        host_from_address(&address, &host);
    }
    snprintf(parts->host, sizeof(parts->host), "%s%s", wild ? "*." : "", host.text);
    return true;
}

static bool parse_authority(struct slice text, struct parts *parts, struct diag *diag)
{
    struct slice rest = text, host;

    if (slice_starts_with(text, SLICE("["))) {
        rest = slice_skip(text, 1);
        host = slice_split(&rest, ']');
        if (!has_byte(text, ']') || !has_byte(host, ':') || (rest.length && rest.data[0] != ':'))
            return diag_set(diag, "brackets go round IPv6 alone, as in [2001:db8::7]:443");
    } else {
        host = slice_split(&rest, ':');
        if (has_byte(rest, ':'))
            host = text;
        rest = slice_skip(text, host.length);
    }
    if (rest.length && !parse_ports(slice_skip(rest, 1), parts, diag))
        return false;
    return has_byte(host, '/') ? parse_range(host, parts, diag) : parse_host(host, parts, diag);
}

static bool imply_port(struct slice scheme, struct parts *parts, struct diag *diag)
{
    static const char *const schemes[][2] = {
        {"https", "443"}, {"http", "80"}, {"wss", "443"}, {"ws", "80"}, {"ssh", "22"},
    };

    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (slice_equals_nocase(scheme, slice_of(schemes[i][0])))
            return parse_ports(slice_of(schemes[i][1]), parts, diag);
    return diag_set(diag, "the port of %s:// is not known; write %s:PORT",
                    source_excerpt(scheme).text, parts->host);
}

static bool refuse_path(const struct parts *parts, struct slice rest, struct diag *diag)
{
    struct slice path = slice_take(rest, span_until(rest, "?#"));
    struct buffer glob = {0}, form = {0};
    bool bracket = parts->range.base.family == AF_INET6 && parts->suffix[0];

    buffer_printf(&glob, "%s%s%s%s", bracket ? "[" : "", parts->host, bracket ? "]" : "",
                  parts->suffix);
    text_shell_word(&form, buffer_slice(&glob));
    buffer_clear(&glob);
    buffer_printf(&glob, "%s%s", path.length ? source_excerpt(path).text : "/",
                  path.length > 1 && path.data[path.length - 1] == '/' ? "**" : "");
    buffer_append(&form, SLICE(" --path "));
    text_shell_word(&form, buffer_slice(&glob));
    diag_set(diag, "a pattern has no path or query; to narrow the rule, write: %s",
             buffer_text(&form));
    buffer_free(&glob);
    buffer_free(&form);
    return false;
}

/* True if the first slash is followed by a prefix length, and so starts no path. */
static bool looks_like_range(struct slice text)
{
    struct slice base = slice_split(&text, '/');
    struct address address;

    if (slice_starts_with(base, SLICE("[")))
        base = slice_skip(base, 1);
    return text.length && strchr("0123456789-", text.data[0]) && address_parse(base, &address);
}

/* Everything but a regular expression: an authority, perhaps pasted with the rest of its URL. */
static bool parse_location(struct slice text, struct parts *parts, struct diag *diag)
{
    struct slice scheme = slice_take(text, span_until(text, ":/"));
    bool is_url = slice_starts_with(slice_skip(text, scheme.length), SLICE("://"));

    if (is_url)
        text = slice_skip(text, scheme.length + 3);
    else if (looks_like_range(text))
        return parse_authority(text, parts, diag);

    struct slice authority = slice_take(text, span_until(text, "/?#"));
    struct slice rest = slice_skip(text, authority.length);
    if (has_byte(authority, '@'))
        return diag_set(diag, "a pattern has no user or password; write only what follows the @");
    if (!parse_authority(authority, parts, diag))
        return false;
    if (is_url && !parts->suffix[0] && !imply_port(scheme, parts, diag))
        return false;
    if (rest.length && !slice_equals(rest, SLICE("/")))
        return refuse_path(parts, rest, diag);
    return true;
}

static struct pattern *assemble(const struct parts *parts, enum pattern_ports ports)
{
    size_t host_length = strlen(parts->host), suffix_length = strlen(parts->suffix);
    bool bracket = parts->range.base.family == AF_INET6 && suffix_length;
    size_t size = host_length + suffix_length + sizeof("[]");
    struct pattern *pattern = xmalloc(sizeof(*pattern) + size);
    char *end = stpcpy(stpcpy(pattern->text, bracket ? "[" : ""), parts->host);

    end = stpcpy(end, bracket ? "]" : "");
    memcpy(end, parts->suffix, suffix_length + 1);
    pattern->kind = parts->kind;
    pattern->range = parts->range;
    pattern->host = (struct slice){pattern->text + bracket, host_length};
    pattern->suffix = (struct slice){end, suffix_length};
    pattern->regex = parts->regex;
    if (suffix_length)
        pattern->ports = parts->ports;
    else if (ports == PATTERN_ALL_PORTS || parts->kind == PATTERN_RANGE)
        pattern->ports = (struct port_set){1, UINT16_MAX, false};
    else
        pattern->ports = (struct port_set){80, 443, true};
    return pattern;
}

static bool check_text(struct slice text, struct diag *diag)
{
    if (!text.length)
        return diag_set(diag, "the pattern is empty; write one such as example.com");
    if (text.length > PATTERN_MAX)
        return diag_set(diag, "a pattern may be at most %d bytes long", PATTERN_MAX);
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.data[i] < ' ')
            return diag_set(diag, "'%s' holds a control character", source_excerpt(text).text);
    return true;
}

static bool diag_opens_with(const struct diag *diag, struct slice text)
{
    struct slice quoted = slice_skip(slice_of(diag->text), 1);

    return slice_equals(slice_split(&quoted, '\''), text);
}

struct pattern *pattern_parse(struct slice text, enum pattern_ports ports, struct diag *diag)
{
    struct parts parts = {0};

    text = slice_trim(text);
    if (!check_text(text, diag))
        return NULL;
    if (text.data[0] == '~' ? parse_regex(text, &parts, diag) : parse_location(text, &parts, diag))
        return assemble(&parts, ports);
    /* What precedes an @ may be a password. */
    if (diag && !has_byte(text, '@') && !diag_opens_with(diag, text))
        diag_prefix(diag, "bad pattern '%s'", source_excerpt(text).text);
    return NULL;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        regex_free(pattern->regex);
    free(pattern);
}

const char *pattern_text(const struct pattern *pattern)
{
    return pattern->text;
}

bool pattern_is_everything(const struct pattern *pattern)
{
    return pattern->kind == PATTERN_EVERYTHING;
}

unsigned pattern_rank(const struct pattern *pattern)
{
    switch (pattern->kind) {
    case PATTERN_EVERYTHING:
        return 1;
    case PATTERN_REGEX:
        return 2;
    case PATTERN_WILDCARD:
        return 2 + (unsigned)pattern->host.length;
    case PATTERN_NAME:
        return 2 + PATTERN_MAX;
    default:
        return 2 + pattern->range.prefix;
    }
}

static enum match match_name(const struct pattern *pattern, struct slice name)
{
    struct slice tail = slice_skip(pattern->host, 1);

    if (pattern->kind == PATTERN_REGEX)
        return regex_match(pattern->regex, name);
    if (pattern->kind == PATTERN_NAME)
        return slice_equals(pattern->host, name) ? MATCH_YES : MATCH_NO;
    if (pattern->kind == PATTERN_WILDCARD && name.length > tail.length &&
        slice_equals(slice_skip(name, name.length - tail.length), tail))
        return MATCH_YES;
    return MATCH_NO;
}

enum match pattern_match_host(const struct pattern *pattern, const struct host *host)
{
    if (pattern->kind == PATTERN_EVERYTHING)
        return MATCH_YES;
    if (!host_is_address(host))
        return match_name(pattern, host_slice(host));

    struct address address = address_unwrap(&host->address);
    return pattern_is_numeric(pattern) && cidr_contains(&pattern->range, &address) ? MATCH_YES
                                                                                   : MATCH_NO;
}

enum match pattern_match(const struct pattern *pattern, const struct host *host, uint16_t port)
{
    return port_set_has(&pattern->ports, port) ? pattern_match_host(pattern, host) : MATCH_NO;
}

bool pattern_contains_hosts(const struct pattern *outer, const struct pattern *inner)
{
    if (outer->kind == PATTERN_EVERYTHING || slice_equals(outer->host, inner->host))
        return true;
    if (pattern_is_numeric(inner))
        return pattern_is_numeric(outer) && outer->range.prefix <= inner->range.prefix &&
               cidr_contains(&outer->range, &inner->range.base);
    if (inner->kind == PATTERN_NAME ||
        (inner->kind == PATTERN_WILDCARD && outer->kind == PATTERN_WILDCARD))
        return match_name(outer, inner->host) == MATCH_YES;
    return false;
}

uint16_t port_set_shared(const struct port_set *a, const struct port_set *b)
{
    const uint16_t ends[] = {a->high, b->high, a->low, b->low};

    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (port_set_has(a, ends[i]) && port_set_has(b, ends[i]))
            return ends[i];
    return 0;
}

bool pattern_overlaps(const struct pattern *a, const struct pattern *b)
{
    return port_set_shared(&a->ports, &b->ports) &&
           (pattern_contains_hosts(a, b) || pattern_contains_hosts(b, a));
}

bool port_set_contains(const struct port_set *outer, const struct port_set *inner)
{
    if (outer->only_ends && !inner->only_ends && inner->low != inner->high)
        return false;
    return port_set_has(outer, inner->low) && port_set_has(outer, inner->high);
}
