#include "secrets/scanner.h"

#include <stdio.h>

enum { MATCH_LIMIT = 100000, HEAP_LIMIT_KIB = 1024 };

/* One look at the window. */
struct pass {
    struct scanner *scanner;
    struct slice text;
    size_t from;      /* what comes before this was clear already */
    size_t undecided; /* the first byte that more bytes could make part of a match */
    bool last;
};

void watchlist_init(struct watchlist *list, const struct leak_patterns *leak_patterns,
                    const struct host *host, uint16_t port)
{
    *list = (struct watchlist){
        .host = *host, .port = port, .leak_patterns = leak_patterns_hold(leak_patterns)};
}

void watchlist_add(struct watchlist *list, const struct secrets *secrets)
{
    if (!secrets || list->set_count == COUNT_OF(list->sets))
        return;

    uint64_t all = secrets->count < SECRETS_MAX ? (UINT64_C(1) << secrets->count) - 1 : UINT64_MAX;

    list->sets[list->set_count].secrets = secrets_hold(secrets);
    list->sets[list->set_count++].strangers = all & ~secrets_for(secrets, &list->host, list->port);
}

void watchlist_free(struct watchlist *list)
{
    for (size_t i = 0; i < list->set_count; i++)
        secrets_free(list->sets[i].secrets);
    leak_patterns_free(list->leak_patterns);
    buffer_free(&list->excepted);
}

static void hold_from(struct pass *pass, size_t offset)
{
    if (!pass->last && offset < pass->undecided)
        pass->undecided = offset > pass->from ? offset : pass->from;
}

static bool report(struct pass *pass, const char *what, const char *name)
{
    snprintf(pass->scanner->finding, FINDING_SIZE, "the %s %s", what, name);
    return false;
}

static bool look_for_secrets(struct pass *pass, const struct secrets *secrets, uint64_t strangers)
{
    struct search search = {.text = slice_skip(pass->text, pass->from)};
    const struct search_string *string = secrets_search(secrets, strangers, &search);

    if (string)
        return report(pass, "secret", secrets->list[string->owner].name);
    if (!pass->last)
        hold_from(pass, pass->text.length - secrets_overhang(secrets, strangers, search.text));
    return true;
}

/* True if `known` stands at `start`, or may yet; the second case holds the text from there. */
static bool stands_at(struct pass *pass, size_t start, struct slice known)
{
    struct slice rest = slice_skip(pass->text, start);

    if (slice_starts_with(rest, known))
        return true;
    if (pass->last || !slice_starts_with(known, rest))
        return false;
    hold_from(pass, start);
    return true;
}

/* Placeholders look like keys on purpose, and stored values are judged by their own hosts. */
static bool is_accounted_for(struct pass *pass, size_t start)
{
    const struct watchlist *list = pass->scanner->list;

    for (size_t i = 0; i < list->set_count; i++) {
        const struct secrets *secrets = list->sets[i].secrets;

        for (size_t j = 0; j < secrets->count; j++)
            if (stands_at(pass, start, secrets->list[j].placeholder) ||
                (secrets->list[j].value.length && stands_at(pass, start, secrets->list[j].value)))
                return true;
    }
    return false;
}

static int run_regex(struct pass *pass, const struct leak_pattern *format, size_t at, bool partial)
{
    struct scanner *scanner = pass->scanner;

    if (!scanner->match) {
        scanner->match = must(pcre2_match_data_create(1, NULL));
        scanner->limits = must(pcre2_match_context_create(NULL));
        pcre2_set_match_limit(scanner->limits, MATCH_LIMIT);
        pcre2_set_heap_limit(scanner->limits, HEAP_LIMIT_KIB);
    }
    return pcre2_match(format->code, (PCRE2_SPTR)pass->text.data, pass->text.length, at,
                       partial ? PCRE2_PARTIAL_HARD : 0, scanner->match, scanner->limits);
}

static bool is_excepted(const struct watchlist *list, const struct leak_pattern *format)
{
    for (struct slice rest = buffer_slice(&list->excepted); rest.length;)
        if (slice_equals(slice_split(&rest, '\n'), slice_of(format->name)))
            return true;
    return false;
}

/* Tries the format at `at`, and further on too unless it is anchored. */
static bool look_for_format(struct pass *pass, const struct leak_pattern *format, size_t at)
{
    const struct watchlist *list = pass->scanner->list;

    if (leak_pattern_belongs_to(format, &list->host, list->port) || is_excepted(list, format))
        return true;
    do {
        int result = run_regex(pass, format, at, !pass->last);
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(pass->scanner->match);

        if (result == PCRE2_ERROR_PARTIAL && pass->text.length - span[0] <= SCANNER_LONGEST_MATCH) {
            hold_from(pass, span[0]);
            break;
        }
        if (result == PCRE2_ERROR_PARTIAL) {
            result = run_regex(pass, format, span[0], false);
            /* Only a later start may still come to something. */
            if (result == PCRE2_ERROR_NOMATCH && !format->anchored)
                hold_from(pass, pass->text.length - SCANNER_LONGEST_MATCH);
        }
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        /* An expression that gives up counts as a match. */
        if (result < 0 || !is_accounted_for(pass, span[0])) {
            memcpy(pass->scanner->pattern, format->name, sizeof(format->name));
            return report(pass, "pattern", format->name);
        }
        at = (span[0] > at ? span[0] : at) + 1;
    } while (!format->anchored && at < pass->text.length);
    return true;
}

static bool look_for_patterns(struct pass *pass, const struct leak_patterns *leak_patterns)
{
    const struct multi_search *openings = &leak_patterns->openings;
    struct search search = {.text = slice_skip(pass->text, pass->from)};
    const struct search_string *opening;

    while ((opening = multi_search_next(openings, &search)))
        if (!look_for_format(pass, &leak_patterns->list[opening->owner], pass->from + search.start))
            return false;
    if (!pass->last)
        hold_from(pass,
                  pass->text.length - multi_search_overhang(openings, UINT64_MAX, search.text));
    for (size_t i = 0; openings->count < leak_patterns->count && i < leak_patterns->count; i++)
        if (!leak_patterns->list[i].anchored &&
            !look_for_format(pass, &leak_patterns->list[i], pass->from))
            return false;
    return true;
}

bool scanner_feed(struct scanner *scanner, struct slice bytes, bool last, struct slice *clear)
{
    const struct watchlist *list = scanner->list;
    struct buffer *window = &scanner->window;
    size_t behind = buffer_length(window) - scanner->held;

    *clear = SLICE("");
    if (scanner->finding[0])
        return false;
    if (behind > FORMAT_LOOKBEHIND_MAX) {
        buffer_consume(window, behind - FORMAT_LOOKBEHIND_MAX);
        behind = FORMAT_LOOKBEHIND_MAX;
    }
    buffer_append(window, bytes);
    scanner->held += bytes.length;

    struct pass pass = {scanner, buffer_slice(window), behind, buffer_length(window), last};

    for (size_t i = 0; scanner->held && i < list->set_count; i++)
        if (!look_for_secrets(&pass, list->sets[i].secrets, list->sets[i].strangers))
            return false;
    if (scanner->held && list->leak_patterns && !look_for_patterns(&pass, list->leak_patterns))
        return false;
    *clear = slice_skip(slice_take(pass.text, pass.undecided), behind);
    scanner->held -= clear->length;
    if (last)
        buffer_clear(window);
    return true;
}

void scanner_free(struct scanner *scanner)
{
    buffer_free(&scanner->window);
    pcre2_match_data_free(scanner->match);
    pcre2_match_context_free(scanner->limits);
}
