/* What the package registries have in common: npm, pypi and crates. A registry has an index for
 * each package, which lists its releases, and files to download. */
#pragma once

#include "api/api.h"
#include "api/package_index.h"
#include "common/net/host.h"
#include "common/table.h"

enum { FACT_PACKAGE, FACT_VERSION }; /* the facts */
enum { PACKAGE_NAME_MAX = 214, PACKAGE_VERSION_MAX = 128 };

enum package_resource {
    PACKAGE_REGISTRY_SETTINGS,
    PACKAGE_INDEX,
    PACKAGE_DETAILS, /* of one version */
    PACKAGE_FILE,
};

/* Owns its text. Start it zeroed. */
struct package_request {
    enum package_resource resource;
    struct buffer name, version; /* the facts */
    struct buffer path;          /* whole, and in its one spelling */
    struct buffer key;           /* a file's among the releases of its index */
    struct buffer listing;       /* a key that the index must have, if the path could carry data */
};

struct package_registry {
    struct api api;
    const char *files_host, *index_host; /* of the public registry, if it keeps the two apart */
    const char *index_folder;            /* below a mirror's prefix, or "" */
    bool lists_paths; /* every file has a `listing`, so each index is worth keeping */

    /* `request->path` holds the mirror's prefix, and `path` is what follows it and its slash. */
    bool (*read_path)(struct slice path, struct package_request *request);
    /* These append the form in which names and versions are compared, or return false. */
    bool (*spell_name)(struct slice name, struct buffer *out);
    bool (*spell_version)(struct slice version, struct buffer *out);
    /* Appends the path of a package's index, below the folder of them all. */
    void (*index_path)(struct slice name, struct buffer *out);

    /* The Accept field that asks for an index with its times. */
    const char *accept_times;
    /* The field to send for a client's: that one, or another fixed text. NULL if there is just one.
     */
    const char *(*choose_accept)(struct slice accept, bool needs_times);
    /* Adds the releases that an index lists. Only one that passed this may be filtered. */
    bool (*read_index)(const struct package_index *index, struct releases *releases,
                       struct diag *diag);
    void (*filter_index)(const struct package_index *index, struct index_filter *filter);
};

extern const struct package_registry npm_registry, pypi_registry, crates_registry;

/* NULL unless the API is a registry's. */
const struct package_registry *package_registry_of(const struct api *api);

/* Free `out` either way. */
bool package_request_read(const struct package_registry *registry,
                          const struct api_request *request, struct package_request *out,
                          struct diag *diag);
void package_request_free(struct package_request *request);

/* The options of a rule: its `scope->settings`. */
struct package_settings {
    int64_t min_age_ms;       /* or 0 */
    struct buffer exceptions; /* globs, each with a newline after it */

    bool has_lock;
    struct table locked; /* by "NAME", by "NAME@VERSION" as written, and by "NAME SPELLING" */

    /* Where the indexes are; the host is empty unless the rule says. */
    struct host index_host;
    uint16_t index_port;
    bool index_tls;
    struct buffer index_folder;
};

/* `version` may be empty, to ask about any. */
bool package_is_locked(const struct package_registry *registry,
                       const struct package_settings *settings, struct slice name,
                       struct slice version);
/* For a version that no index vouches for, whose many spellings could carry data. */
bool package_is_locked_as_written(const struct package_settings *settings, struct slice name,
                                  struct slice version);

/* The rest is for the registries' own files. */

/* The members that the `struct api` of each has. It defines SPELL_GLOB and COMPILE itself. */
#define PACKAGE_API(NAME, TITLE, SPELL_GLOB, COMPILE)                                              \
    {                                                                                              \
        .name = (NAME), .title = (TITLE),                                                          \
        .facts = {{.name = "package", .spell = (SPELL_GLOB)}, {.name = "version"}},                \
        .claims = package_claims, .plan = package_plan, .read = package_read,                      \
        .options = package_options, .compile = (COMPILE), .free_settings = package_settings_free,  \
    }

extern const struct api_option package_options[];
bool package_claims(struct slice method, struct slice path);
struct api_plan package_plan(const struct api_request *request);
bool package_read(const struct api_request *request, struct api_actions *actions,
                  struct diag *diag);
void *package_settings_compile(const struct package_registry *registry, const json_t *options,
                               struct diag *diag);
void package_settings_free(void *pointer);

/* True if `text` is 1 to `limit` ASCII letters, digits and bytes of `others`. */
bool package_is_word(struct slice text, const char *others, size_t limit);
void package_append_lower(struct slice text, struct buffer *out);
/* A version as npm and Cargo have them: three numbers, and perhaps more. */
bool package_spell_semver(struct slice version, struct buffer *out);
