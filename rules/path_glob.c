#include "rules/path_glob.h"

#include "common/text.h"
#include "rules/error_location.h"

bool path_is_plain(struct slice path)
{
    for (size_t i = 0; i < path.length; i++) {
        char c = path.data[i], before = i ? path.data[i - 1] : '\0';
        if (c == '%' || c == ';' || c == '\\' || c == '#' || c == '\0')
            return false;
        if (before == '/' && (c == '/' || c == '.'))
            return false;
    }
    return true;
}

/* The byte that an escape at `at` stands for, or -1. */
static int escape_at(struct slice path, size_t at)
{
    if (path.data[at] != '%' || at + 2 >= path.length)
        return -1;
    int high = text_hex_digit(path.data[at + 1]), low = text_hex_digit(path.data[at + 2]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

/* Decodes the escapes of all bytes but those in `kept`, whose escapes get upper-case digits. NULL
 * keeps them all. Each rewrite writes no more than it reads, and returns how much. */
static size_t decode_except(struct slice path, const char *kept, char *out)
{
    static const char digits[] = "0123456789ABCDEF";
    size_t length = 0;

    for (size_t i = 0; i < path.length; i++) {
        int byte = escape_at(path, i);
        if (byte < 0) {
            out[length++] = path.data[i];
            continue;
        }
        if (!kept || (byte && strchr(kept, byte))) {
            out[length++] = '%';
            out[length++] = digits[byte >> 4];
            out[length++] = digits[byte & 15];
        } else {
            out[length++] = (char)byte;
        }
        i += 2;
    }
    return length;
}

static size_t turn_backslashes(struct slice path, char *out)
{
    for (size_t i = 0; i < path.length; i++)
        out[i] = (char)(path.data[i] == '\\' ? '/' : path.data[i]);
    return path.length;
}

static size_t drop_parameters(struct slice path, char *out)
{
    size_t length = 0;
    bool dropping = false;

    for (size_t i = 0; i < path.length; i++) {
        dropping = path.data[i] == ';' || (dropping && path.data[i] != '/');
        if (!dropping)
            out[length++] = path.data[i];
    }
    return length;
}

static size_t merge_slashes(struct slice path, char *out)
{
    size_t length = 0;

    for (size_t i = 0; i < path.length; i++)
        if (path.data[i] != '/' || !length || out[length - 1] != '/')
            out[length++] = path.data[i];
    return length;
}

/* RFC 3986, section 5.2.4. */
static size_t resolve_dots(struct slice path, char *out)
{
    size_t length = 0;

    for (size_t start = 0, end; start < path.length; start = end) {
        for (end = start + 1; end < path.length && path.data[end] != '/';)
            end++;
        struct slice segment = {path.data + start, end - start};
        bool up = slice_equals(segment, SLICE("/.."));
        if (!up && !slice_equals(segment, SLICE("/."))) {
            memcpy(out + length, segment.data, segment.length);
            length += segment.length;
            continue;
        }
        while (up && length && out[--length] != '/')
            continue;
        if (end == path.length)
            out[length++] = '/';
    }
    return length;
}

/* A server written in C stops at a decoded NUL. */
static size_t stop_at_nul(struct slice path, char *out)
{
    size_t length = strnlen(path.data, path.length);

    memcpy(out, path.data, length);
    return length;
}

struct slice readings_at(const struct readings *readings, size_t index)
{
    size_t start = index ? readings->ends[index - 1] : 0;

    return slice_skip(slice_take(buffer_slice(&readings->text), readings->ends[index]), start);
}

void readings_free(struct readings *readings)
{
    buffer_free(&readings->text);
}

static bool readings_add(struct readings *readings, struct slice reading)
{
    for (size_t i = 0; i < readings->count; i++)
        if (slice_equals(readings_at(readings, i), reading))
            return true;
    if (readings->count == READINGS_MAX ||
        buffer_length(&readings->text) + reading.length > READINGS_BYTES_MAX)
        return false;
    buffer_append(&readings->text, reading);
    readings->ends[readings->count++] = (uint32_t)buffer_length(&readings->text);
    return true;
}

/* Proxies and frameworks stack, so any rewrite may follow any other: this finds the closure. Some
 * decode separators and some do not, hence the two lists of bytes that stay encoded. */
static bool readings_find(struct readings *readings, struct slice path, const char *const kept[2])
{
    static size_t (*const rewrites[])(struct slice, char *) = {
        turn_backslashes, drop_parameters, merge_slashes, resolve_dots, stop_at_nul,
    };
    struct buffer scratch = {0};
    char *out = buffer_reserve(&scratch, path.length + 1);
    struct slice sent = {out, decode_except(path, NULL, out)}, fragment = sent;
    bool ok = readings_add(readings, sent) && readings_add(readings, slice_split(&fragment, '#'));

    for (size_t i = 0; ok && i < readings->count; i++) {
        for (size_t j = 0; ok && j < 2 + COUNT_OF(rewrites); j++) {
            struct slice from = readings_at(readings, i);
            if (!from.length)
                break;
            size_t length = j < 2 ? decode_except(from, kept[j], out) : rewrites[j - 2](from, out);
            ok = readings_add(readings, (struct slice){out, length});
        }
    }
    buffer_free(&scratch);
    return ok;
}

bool readings_of_path(struct readings *readings, struct slice path)
{
    return readings_find(readings, path, (const char *const[]){"", "/\\;%"});
}

static bool has_dot_segment(struct slice path)
{
    while (path.length) {
        struct slice segment = slice_split(&path, '/');
        if (slice_equals(segment, SLICE(".")) || slice_equals(segment, SLICE("..")))
            return true;
    }
    return false;
}

bool readings_of_glob(struct readings *readings, struct slice glob, struct diag *diag)
{
    /* An encoded star must not turn into a wildcard. */
    if (!readings_find(readings, glob, (const char *const[]){"*", "*/\\;%"}))
        return diag_set(diag, "the path '%s' can be read in too many ways; simplify it",
                        source_excerpt(glob).text);
    for (size_t i = 0; i < readings->count; i++) {
        struct slice reading = readings_at(readings, i);
        if (has_dot_segment(reading) || memchr(reading.data, '\0', reading.length))
            return diag_set(diag,
                            "the path '%s' holds a . or .. segment, or %%00; write the path "
                            "that it leads to",
                            source_excerpt(glob).text);
    }
    return true;
}

bool glob_spell(struct slice text, struct buffer *out, struct diag *diag)
{
    size_t start = buffer_length(out);

    text = slice_trim(text);
    if (!slice_starts_with(text, SLICE("/")) && !slice_starts_with(text, SLICE("**")))
        return diag_set(diag, "the path '%s' must start with /, as in /v1/**",
                        source_excerpt(text).text);
    if (text.data[0] != '/')
        buffer_append_byte(out, '/');
    for (size_t i = 0; i < text.length; i++) {
        int byte = (uint8_t)text.data[i], escaped = escape_at(text, i);
        if (byte == '?' || byte == '#')
            return diag_set(diag, "paths are matched without the query; end '%s' before the %c",
                            source_excerpt(text).text, byte);
        if (escaped >= 0)
            i += 2;
        if (escaped >= 0 || byte <= ' ' || byte > '~')
            buffer_printf(out, "%%%02X", (unsigned)(escaped >= 0 ? escaped : byte));
        else
            buffer_append_byte(out, (char)byte);
    }
    if (buffer_length(out) - start > GLOB_MAX)
        return diag_set(diag, "a path may be at most %d bytes long", GLOB_MAX);
    return true;
}

static bool same_byte(char a, char b, bool ignore_case)
{
    return a == b || (ignore_case && ascii_lower(a) == ascii_lower(b));
}

static bool is_deep_star(struct slice glob, size_t at)
{
    return slice_starts_with(slice_skip(glob, at), SLICE("**"));
}

/* Adds the places in the glob that can be reached without reading a byte. */
static void skip_stars(struct slice glob, bool *reached)
{
    for (size_t i = 0; i < glob.length; i++) {
        if (!reached[i])
            continue;
        if (glob.data[i] == '*')
            reached[i + 1] = true;
        else if (glob.data[i] == '/' && is_deep_star(glob, i + 1) &&
                 (i + 3 == glob.length || glob.data[i + 3] == '/'))
            reached[i + 3] = true;
    }
}

/* Follows every way to match at once, so that no path makes it backtrack. */
static bool match_stars(struct slice glob, struct slice path, bool ignore_case)
{
    bool reached[GLOB_MAX + 1];

    memset(reached, 0, glob.length + 1);
    reached[0] = true;
    skip_stars(glob, reached);
    for (size_t at = 0; at < path.length; at++) {
        char c = path.data[at];
        bool alive = false;
        reached[glob.length] = false;
        for (size_t i = glob.length; i-- > 0;) {
            if (!reached[i])
                continue;
            if (glob.data[i] == '*') {
                reached[i] = c != '/' || is_deep_star(glob, i);
            } else {
                reached[i + 1] |= same_byte(glob.data[i], c, ignore_case);
                reached[i] = false;
            }
            alive |= reached[i] || reached[i + 1];
        }
        if (!alive)
            return false;
        skip_stars(glob, reached);
    }
    return reached[glob.length];
}

bool glob_match(struct slice glob, struct slice path, bool ignore_case)
{
    size_t same = 0;

    while (same < glob.length && same < path.length && glob.data[same] != '*' &&
           !is_deep_star(glob, same + 1) &&
           same_byte(glob.data[same], path.data[same], ignore_case))
        same++;
    glob = slice_skip(glob, same);
    path = slice_skip(path, same);
    if (slice_equals(glob, SLICE("/**")))
        return !path.length || path.data[0] == '/';
    return glob.length <= GLOB_MAX && match_stars(glob, path, ignore_case);
}
