/* A package's index: the releases that it lists, and the withholding of some from a resolver. */
#pragma once

#include "common/diag.h"
#include "common/reason.h"
#include "content/edits.h"

enum { PACKAGE_INDEX_MAX = 64 << 20, RELEASES_MAX = 250000 };

/* All is borrowed. */
struct package_index {
    struct slice text;
    struct slice path; /* of its URL, from which its links start */
};

/* When each release was published, by its key: its version, or for PyPI its file's path. Start it
 * zeroed, add to it, and sort it before you search. */
struct releases {
    struct release *at;
    size_t count, capacity;
    struct buffer keys;
};

/* `time` is RFC 3339; any other text leaves it unknown. */
bool releases_add(struct releases *releases, struct slice key, struct slice time,
                  struct diag *diag);
void releases_sort(struct releases *releases);
/* `*published_ms` is 0 if that is unknown. Of a key that is listed twice, the worse counts. */
bool releases_find(const struct releases *releases, struct slice key, int64_t *published_ms);
size_t releases_size(const struct releases *releases);
void releases_free(struct releases *releases);

/* Why a release may not be had. A zeroed one is none. */
struct objection {
    enum reason reason;
    int64_t until_ms; /* when one that is too new will pass; 0 if its age is unknown */
};

/* Appends "too new until 2030-01-31T14:00:00Z", which needs no escape in JSON or HTML. */
void objection_describe(struct objection objection, struct buffer *out);

struct index_filter {
    /* In. */
    struct objection (*weigh)(void *context, struct slice version, struct slice key);
    void *context;

    /* Out. */
    struct edits edits;
    bool nothing_left;      /* no version is, so that a resolver could only be puzzled */
    struct buffer withheld; /* the last few, each as "2.0.0 (too new until ...)" and a newline */
    size_t withheld_count;
    struct objection mildest; /* that which ends first */
};

/* For filters: counts a version. Calls in a row for one version count once. */
void index_filter_note(struct index_filter *filter, struct slice version, struct objection why);
/* Appends "2.0.0 (too new until ...), 2.0.1 (...) and 3 more". */
void index_filter_describe(const struct index_filter *filter, struct buffer *out);
void index_filter_free(struct index_filter *filter);

/* Whether it is one JSON object. Registries pass on what authors wrote, repeated keys included. */
bool index_is_json_object(struct slice text, struct diag *diag);
