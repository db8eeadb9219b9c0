#include "secrets/leak_patterns.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/store/file.h"
#include "rules/error_location.h"

/* The data file as it was at the build; see scripts/embed. */
extern const struct slice asset_leak_patterns_txt;

#define PREFIX_LINE "@prefix"

/* Where the group or the class that opens at `at` ends, or the escape or character that is there.
 */
static size_t skip_item(struct slice regex, size_t at)
{
    unsigned depth = 0;
    bool in_class = false;

    do {
        char c = regex.data[at++];

        if (c == '\\')
            at++;
        else if (in_class || c == '[')
            in_class = c != ']';
        else if (c == '(')
            depth++;
        else if (c == ')' && depth > 0)
            depth--;
    } while (at < regex.length && (depth > 0 || in_class));
    return at;
}

/* False also where skip_item() could misread the expression. */
static bool has_one_branch(struct slice regex)
{
    static const char *const traps[] = {"\\Q", "\\c", "[]", "[^]", "[:", "(?#", "(?x", "(*"};

    for (size_t i = 0; i < COUNT_OF(traps); i++)
        if (memmem(regex.data, regex.length, traps[i], strlen(traps[i])))
            return false;
    for (size_t at = 0; at < regex.length; at = skip_item(regex, at))
        if (regex.data[at] == '|')
            return false;
    return true;
}

/* Appends text with which every match starts; perhaps none. */
static void find_opening(struct slice regex, struct buffer *out)
{
    if (!has_one_branch(regex))
        return;
    if (slice_starts_with(regex, SLICE("\\b")) || slice_starts_with(regex, SLICE("(?<!")))
        regex = slice_skip(regex, skip_item(regex, 0));
    while (regex.length) {
        size_t escaped =
            regex.length > 1 && regex.data[0] == '\\' && strchr(".+-/$", regex.data[1]);
        char c = regex.data[escaped];

        regex = slice_skip(regex, escaped + 1);
        if ((!escaped && strchr("\\^$.[]|()?*+{}", c)) ||
            (regex.length && strchr("?*{", regex.data[0])))
            break;
        buffer_append_byte(out, c);
    }
}

static void add_prefixes(struct leak_patterns *leak_patterns, struct slice prefixes)
{
    buffer_append(&leak_patterns->prefixes, prefixes);
    buffer_append_byte(&leak_patterns->prefixes, ',');
}

static bool compile_regex(struct leak_patterns *leak_patterns, struct leak_pattern *pattern,
                          struct slice regex, struct diag *diag)
{
    struct buffer opening = {0};
    uint32_t lookbehind = 0, matches_empty = 0;
    PCRE2_UCHAR message[128];
    PCRE2_SIZE offset;
    int error;

    find_opening(regex, &opening);
    pattern->anchored = buffer_length(&opening) >= SEARCH_STRING_MIN;
    if (pattern->anchored)
        multi_search_add(&leak_patterns->openings, buffer_slice(&opening),
                         (unsigned)(pattern - leak_patterns->list));
    if (pattern->anchored && pattern->host_count)
        add_prefixes(leak_patterns, buffer_slice(&opening));
    buffer_free(&opening);
    pattern->code = pcre2_compile((PCRE2_SPTR)regex.data, regex.length,
                                  PCRE2_NEVER_UTF | (pattern->anchored ? PCRE2_ANCHORED : 0),
                                  &error, &offset, NULL);
    if (!pattern->code) {
        pcre2_get_error_message(error, message, sizeof message);
        return diag_set(diag, "at character %zu of the expression: %s", offset + 1, message);
    }
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MAXLOOKBEHIND, &lookbehind);
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (lookbehind > FORMAT_LOOKBEHIND_MAX)
        return diag_set(diag, "the expression looks back more than %d bytes",
                        FORMAT_LOOKBEHIND_MAX);
    if (matches_empty)
        return diag_set(diag, "the expression matches empty text, and so every request");
    return true;
}

static struct slice take_word(struct slice *line)
{
    size_t length = 0;

    while (length < line->length && line->data[length] != ' ' && line->data[length] != '\t')
        length++;

    struct slice word = slice_take(*line, length);

    *line = slice_trim(slice_skip(*line, length));
    return word;
}

static bool compile_line(struct leak_patterns *leak_patterns, struct slice line, struct diag *diag)
{
    struct slice name = take_word(&line);

    if (slice_equals(name, SLICE(PREFIX_LINE))) {
        add_prefixes(leak_patterns, line);
        return true;
    }
    if (leak_patterns->count == LEAK_PATTERNS_MAX)
        return diag_set(diag, "there can be at most %d patterns in all", LEAK_PATTERNS_MAX);

    struct leak_pattern *pattern = &leak_patterns->list[leak_patterns->count++];
    struct slice hosts = take_word(&line);

    if (!line.length)
        return diag_set(diag, "expected NAME HOSTS REGEX, with `-` for no hosts");
    memcpy(pattern->name, name.data, slice_take(name, FORMAT_NAME_MAX).length);
    if (strspn(pattern->name,
               "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") != name.length)
        return diag_set(diag, "a name has up to %d letters, digits and \"-_.\"", FORMAT_NAME_MAX);
    while (hosts.length && !slice_equals(hosts, SLICE("-"))) {
        if (pattern->host_count == FORMAT_HOSTS_MAX)
            return diag_set(diag, "a pattern can have at most %d hosts", FORMAT_HOSTS_MAX);
        pattern->hosts[pattern->host_count] =
            pattern_parse(slice_split(&hosts, ','), PATTERN_ALL_PORTS, diag);
        if (!pattern->hosts[pattern->host_count])
            return false;
        pattern->host_count++;
    }
    return compile_regex(leak_patterns, pattern, line, diag);
}

struct leak_patterns *leak_patterns_compile(struct slice text, struct diag *diag)
{
    struct leak_patterns *leak_patterns = xcalloc(1, sizeof *leak_patterns);

    leak_patterns->holders = 1;
    leak_patterns->list = xcalloc(LEAK_PATTERNS_MAX, sizeof *leak_patterns->list);
    for (size_t number = 1; text.length; number++) {
        struct slice line = slice_trim(slice_split(&text, '\n'));

        if (line.length && line.data[0] != '#' && !compile_line(leak_patterns, line, diag)) {
            diag_prefix(diag, "line %zu", number);
            leak_patterns_free(leak_patterns);
            return NULL;
        }
    }
    multi_search_seal(&leak_patterns->openings);
    return leak_patterns;
}

/* Only the scan reads a user's file, so such a line would do nothing there. */
static bool check_no_prefix_line(struct slice text, struct diag *diag)
{
    for (size_t number = 1; text.length; number++)
        if (slice_starts_with(slice_trim(slice_split(&text, '\n')), SLICE(PREFIX_LINE)))
            return diag_set(diag, "line %zu: only the package's own list takes " PREFIX_LINE,
                            number);
    return true;
}

/* Checked along with what `out` holds, since the limit is on both. */
static bool append_checked(struct slice bytes, struct buffer *out, struct diag *diag)
{
    struct buffer storage = {0};
    struct leak_patterns *alone = NULL, *together = NULL;
    struct slice text;

    if (text_decode(bytes, &storage, &text, diag) && (alone = leak_patterns_compile(text, diag)) &&
        check_no_prefix_line(text, diag)) {
        buffer_append(out, text);
        buffer_append_byte(out, '\n');
        together = leak_patterns_compile(buffer_slice(out), NULL);
        if (!together)
            diag_set(diag, "there can be at most %d patterns in all", LEAK_PATTERNS_MAX);
    }

    bool ok = together != NULL;

    leak_patterns_free(alone);
    leak_patterns_free(together);
    buffer_free(&storage);
    return ok;
}

bool leak_patterns_read(const struct state *state, struct buffer *out, struct diag *diag)
{
    char *path = file_find_data(LEAK_PATTERNS_FILE);
    struct buffer own = {0};
    bool ok = !path || file_read(AT_FDCWD, path, LEAK_PATTERNS_FILE_MAX, out, diag);

    if (!path)
        buffer_append(out, asset_leak_patterns_txt);
    buffer_append_byte(out, '\n');
    if (ok && !state_read(state, LEAK_PATTERNS_FILE, LEAK_PATTERNS_FILE_MAX, &own, diag))
        ok = errno == ENOENT;
    else if (ok && !append_checked(buffer_slice(&own), out, diag))
        ok = diag_prefix(diag, "%s/" LEAK_PATTERNS_FILE, state->path);
    buffer_free(&own);
    free(path);
    return ok;
}

/* Most daemons never scan, and this is a twentieth of a start. Where executable memory is forbidden
 * it fails, and the interpreter does the work. */
static void make_machine_code(struct leak_patterns *leak_patterns)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    for (size_t i = 0; !leak_patterns->prepared && i < leak_patterns->count; i++)
        pcre2_jit_compile(leak_patterns->list[i].code, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
    leak_patterns->prepared = true;
    pthread_mutex_unlock(&lock);
}

struct leak_patterns *leak_patterns_hold(const struct leak_patterns *leak_patterns)
{
    struct leak_patterns *held = (struct leak_patterns *)leak_patterns;

    if (held)
        held->holders++;
    if (held && !held->prepared)
        make_machine_code(held);
    return held;
}

void leak_patterns_free(struct leak_patterns *leak_patterns)
{
    if (!leak_patterns || --leak_patterns->holders > 0)
        return;
    for (size_t i = 0; i < leak_patterns->count; i++) {
        for (size_t j = 0; j < leak_patterns->list[i].host_count; j++)
            pattern_free(leak_patterns->list[i].hosts[j]);
        pcre2_code_free(leak_patterns->list[i].code);
    }
    multi_search_free(&leak_patterns->openings);
    buffer_free(&leak_patterns->prefixes);
    free(leak_patterns->list);
    free(leak_patterns);
}

bool leak_pattern_belongs_to(const struct leak_pattern *pattern, const struct host *host,
                             uint16_t port)
{
    for (size_t i = 0; i < pattern->host_count; i++)
        if (pattern_match(pattern->hosts[i], host, port) == MATCH_YES)
            return true;
    return false;
}

static struct leak_patterns *built_in;

static void compile_built_in(void)
{
    built_in = must(leak_patterns_compile(asset_leak_patterns_txt, NULL));
}

const struct leak_patterns *leak_patterns_built_in(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, compile_built_in);
    return built_in;
}

struct slice leak_patterns_prefix(const struct leak_patterns *leak_patterns, struct slice value)
{
    struct slice longest = SLICE("");

    for (struct slice rest = buffer_slice(&leak_patterns->prefixes); rest.length;) {
        struct slice prefix = slice_split(&rest, ',');

        if (prefix.length > longest.length && slice_starts_with(value, prefix))
            longest = prefix;
    }
    return longest;
}

/* An expression that gives up counts as a match. */
static bool matches_at(const struct leak_pattern *pattern, struct slice text, size_t at)
{
    pcre2_match_data *match = must(pcre2_match_data_create(1, NULL));
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.length, at, 0, match, NULL);

    pcre2_match_data_free(match);
    return result != PCRE2_ERROR_NOMATCH;
}

bool leak_patterns_occur_in(const struct leak_patterns *leak_patterns, struct slice text)
{
    struct search search = {.text = text};
    const struct search_string *opening;

    while ((opening = multi_search_next(&leak_patterns->openings, &search)))
        if (matches_at(&leak_patterns->list[opening->owner], text, search.start))
            return true;
    for (size_t i = 0; text.length && i < leak_patterns->count; i++)
        if (!leak_patterns->list[i].anchored && matches_at(&leak_patterns->list[i], text, 0))
            return true;
    return false;
}
