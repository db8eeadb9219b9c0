#include "ctl/workspace/git_config_filter.h"

#include <stdlib.h>

#include "common/table.h"
#include "ctl/jail/paths.h"

static const char *const plain_keys[] = {
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "commit.gpgsign",
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "gpg.format",
    "index.sparse",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "remote.*.fetch",
    "remote.*.gh-resolved",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.prune",
    "remote.*.tagopt",
    "submodule.*.active",
    "submodule.*.branch",
    "submodule.active",
    "tag.gpgsign",
    "user.email",
    "user.name",
    "user.signingkey",
    NULL,
};
static const char *const url_keys[] = {"remote.*.url", "remote.*.pushurl", "submodule.*.url", NULL};
/* These take a remote's name, or a URL. */
static const char *const remote_keys[] = {"branch.*.remote", "branch.*.pushremote",
                                          "remote.pushdefault", NULL};

/* NAME::ADDRESS, and a scheme that git does not know, start a helper program. */
static bool is_plain_url(const char *url)
{
    static const char *const schemes[] = {"https://", "http://", "ssh://", "git://", "file://"};

    if (*url == '-' || strstr(url, "::") || strstr(url, "//-") || strchr(url, '\n'))
        return false;
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (slice_starts_with(slice_of(url), slice_of(schemes[i])))
            return true;
    return !strstr(url, "://");
}

/* Anywhere else, a checkout on the host would write there. */
static bool is_submodule_folder(const struct git_setting *setting, const struct git_place *place)
{
    char *named = git_setting_path(setting, place->git_folder, NULL);
    struct paths links = {0};
    char *real = named ? path_resolve(named, &links) : NULL;
    bool is = real && !links.count && *setting->value != '~' && *setting->value != '%' &&
              strstr(place->git_folder, "/modules/") && path_below(real, place->workspace) &&
              !strcasestr(path_below(real, place->workspace), ".git");

    paths_free(&links);
    free(named);
    free(real);
    return is;
}

bool git_setting_is_harmless(const struct git_setting *setting, const struct git_place *place)
{
    if (git_setting_matches(setting, url_keys) || git_setting_matches(setting, remote_keys))
        return setting->value && is_plain_url(setting->value);
    if (git_setting_matches(setting, (const char *[]){"submodule.*.update", NULL}))
        return setting->value && !strchr(setting->value, '!');
    if (strcmp(setting->key, "core.worktree") == 0)
        return is_submodule_folder(setting, place);
    return git_setting_matches(setting, plain_keys);
}

/* A parsed text, and the set of its settings. */
struct version {
    struct git_config config;
    struct table set;
};

/* No key has a newline. */
static char *identify(const struct git_setting *setting)
{
    return xasprintf("%s\n%s%s", setting->key, setting->value ? "=" : "",
                     setting->value ? setting->value : "");
}

static bool version_read(struct version *version, struct slice text)
{
    if (!git_config_parse(text, &version->config))
        return false;
    for (size_t i = 0; i < version->config.count; i++) {
        char *identity = identify(&version->config.at[i]);

        if (table_get(&version->set, slice_of(identity)))
            free(identity);
        else
            table_put(&version->set, slice_of(identity), identity);
    }
    return true;
}

static bool version_has(const struct version *version, const struct git_setting *setting)
{
    char *identity = identify(setting);
    bool has = table_get(&version->set, slice_of(identity));

    free(identity);
    return has;
}

static void version_free(struct version *version)
{
    git_config_free(&version->config);
    table_free(&version->set, free);
}

struct merge {
    struct version present, before, after;
    const struct git_place *place;
    struct buffer out;
};

static bool was_removed(const struct merge *m, const struct git_setting *setting)
{
    return version_has(&m->before, setting) && !version_has(&m->after, setting) &&
           git_setting_is_harmless(setting, m->place);
}

/* A section that loses all of its settings loses its header too. */
static void copy_what_stays(struct merge *m, struct slice text)
{
    const struct git_config *config = &m->present.config;
    size_t copied = 0;

    for (size_t first = 0, end; first < config->count; first = end) {
        bool emptied = true;

        for (end = first; end < config->count && config->at[end].header == config->at[first].header;
             end++)
            emptied = emptied && was_removed(m, &config->at[end]);
        for (size_t i = first; i < end; i++) {
            const struct git_setting *setting = &config->at[i];
            size_t cut = emptied && i == first ? setting->header : setting->start;

            if (was_removed(m, setting)) {
                buffer_append(&m->out, slice_skip(slice_take(text, cut), copied));
                copied = setting->end;
            }
        }
    }
    buffer_append(&m->out, slice_skip(text, copied));
}

static void note(struct buffer *list, const char *key, const char *value)
{
    buffer_printf(list, "%s%s%s%s", buffer_length(list) ? ", " : "", key, value ? "=" : "",
                  value ? value : "");
}

static void append_what_is_new(struct merge *m, struct git_review *review)
{
    const struct git_setting *previous = NULL;

    for (size_t i = 0; i < m->after.config.count; i++) {
        const struct git_setting *setting = &m->after.config.at[i];

        if (version_has(&m->before, setting) || version_has(&m->present, setting))
            continue;
        if (!git_setting_is_harmless(setting, m->place)) {
            note(&review->refused, setting->key, NULL);
            continue;
        }
        if (git_setting_matches(setting, url_keys) ||
            (git_setting_matches(setting, remote_keys) && strpbrk(setting->value, ":/")))
            note(&review->addresses, setting->key, setting->value);
        if (buffer_length(&m->out) && m->out.data[m->out.end - 1] != '\n')
            buffer_append_byte(&m->out, '\n');
        git_config_write(&m->out, setting, previous);
        previous = setting;
    }
}

bool git_changes_apply(struct buffer *text, struct slice before, struct slice after,
                       const struct git_place *place, struct git_review *review)
{
    struct merge m = {.place = place};
    bool ok = version_read(&m.present, buffer_slice(text)) && version_read(&m.before, before) &&
              version_read(&m.after, after);

    if (ok) {
        copy_what_stays(&m, buffer_slice(text));
        append_what_is_new(&m, review);
        buffer_free(text);
        *text = m.out;
    }
    version_free(&m.present);
    version_free(&m.before);
    version_free(&m.after);
    return ok;
}

void git_review_free(struct git_review *review)
{
    buffer_free(&review->refused);
    buffer_free(&review->addresses);
}
