/* Watches a stream that leaves a sandbox for its secrets and for known formats of credentials, in
 * bounded memory, and says which bytes are clear of both. */
#pragma once

#include "common/store/sandbox.h"
#include "secrets/leak_patterns.h"
#include "secrets/secrets.h"

/* A pattern that is still undecided after this many bytes is judged on those. */
enum { SCANNER_LONGEST_MATCH = 4096, FINDING_SIZE = SECRET_NAME_MAX + 32 };

/* What to look for on the way to one destination. It holds the sets that it names. */
struct watchlist {
    struct host host;
    uint16_t port;
    struct leak_patterns *leak_patterns;
    struct buffer excepted; /* patterns that it may be sent; see ruleset_list_scan_exceptions() */
    struct {
        struct secrets *secrets;
        uint64_t strangers; /* those that are not bound to the destination */
    } sets[SANDBOX_DEPTH_MAX];
    size_t set_count;
};

/* `leak_patterns` may be NULL, and so may `secrets`. */
void watchlist_init(struct watchlist *list, const struct leak_patterns *leak_patterns,
                    const struct host *host, uint16_t port);
void watchlist_add(struct watchlist *list, const struct secrets *secrets);
void watchlist_free(struct watchlist *list);

/* Set the first member and zero the rest. */
struct scanner {
    const struct watchlist *list;
    char finding[FINDING_SIZE]; /* "the secret NAME" or "the pattern NAME"; never the match */
    char pattern[FORMAT_NAME_MAX + 1]; /* that NAME, if it is a pattern's */
    size_t held;                       /* how many of the bytes fed are not yet clear */

    struct buffer
        window; /* a little of what is clear, for patterns to look back at; then the rest */
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

/* Returns false if there is a finding. Otherwise `*clear` gets the bytes that can be no part of a
 * match, valid until the next call. With `last` the text ends here, nothing stays held, and the
 * next call begins another. */
bool scanner_feed(struct scanner *scanner, struct slice bytes, bool last, struct slice *clear);
void scanner_free(struct scanner *scanner);
