/* Five lines: two host patterns, a host, a path glob and a path. Canonical spellings are stable,
 * and a pattern said to contain another matches all that the other does. */
#include "tests/fuzz/fuzz.h"

#include "rules/host_pattern.h"
#include "rules/path_glob.h"

static struct pattern *read_pattern(struct slice text, enum pattern_ports ports)
{
    struct diag diag = {0};
    struct pattern *pattern = pattern_parse(text, ports, &diag);

    if (!pattern) {
        REQUIRE(diag.text[0] && is_printable(slice_of(diag.text)));
        return NULL;
    }

    struct pattern *again = pattern_parse(slice_of(pattern_text(pattern)), ports, NULL);

    REQUIRE(again && strcmp(pattern_text(again), pattern_text(pattern)) == 0);
    REQUIRE(again->kind == pattern->kind && pattern_rank(again) == pattern_rank(pattern));
    REQUIRE(port_set_contains(&again->ports, &pattern->ports));
    REQUIRE(port_set_contains(&pattern->ports, &again->ports));
    pattern_free(again);
    return pattern;
}

static void check_hosts(struct slice first, struct slice second, struct slice authority)
{
    struct pattern *outer = read_pattern(first, PATTERN_WEB_PORTS);
    struct pattern *inner = read_pattern(second, PATTERN_ALL_PORTS);
    struct host host;
    uint16_t port;

    if (authority_parse(authority, &host, &port, NULL)) {
        REQUIRE(is_canonical(&host));
        if (outer && pattern_match(outer, &host, port) == MATCH_YES)
            REQUIRE(pattern_match_host(outer, &host) == MATCH_YES);
        if (outer && inner && pattern_contains_hosts(outer, inner) &&
            pattern_match_host(inner, &host) == MATCH_YES)
            REQUIRE(pattern_match_host(outer, &host) != MATCH_NO);
    }
    if (outer && inner)
        REQUIRE(pattern_overlaps(outer, inner) == pattern_overlaps(inner, outer));
    pattern_free(outer);
    pattern_free(inner);
}

static void check_paths(struct slice text, struct slice path)
{
    struct buffer glob = {0}, again = {0};
    struct readings globs = {0}, paths = {0};

    if (readings_of_path(&paths, path)) {
        REQUIRE(slice_equals_nocase(readings_at(&paths, 0), path));
        REQUIRE(!path_is_plain(path) || paths.count == 1);
    }
    if (glob_spell(text, &glob, NULL) && readings_of_glob(&globs, buffer_slice(&glob), NULL)) {
        REQUIRE(glob_spell(buffer_slice(&glob), &again, NULL) && buffers_equal(&glob, &again));
        for (size_t i = 0; i < globs.count; i++)
            if (glob_match(readings_at(&globs, i), path, false))
                REQUIRE(glob_match(readings_at(&globs, i), path, true));
    }
    readings_free(&globs);
    readings_free(&paths);
    buffer_free(&glob);
    buffer_free(&again);
}

static void fuzz(struct slice input)
{
    struct slice lines[5];

    for (size_t i = 0; i < COUNT_OF(lines); i++)
        lines[i] = slice_split(&input, '\n');
    check_hosts(lines[0], lines[1], lines[2]);
    check_paths(lines[3], lines[4]);
}
