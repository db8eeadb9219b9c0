#include "ctl/workspace/hidden_file_hints.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/control/message.h"
#include "common/text.h"
#include "ctl/jail/system_folders.h"

#define WORD_ENDS " \t\r\"'`:,()[]<>=\x1b"

enum { HINTS_MAX = 5, WORDS_MAX = 4096 };

struct finder {
    const struct jail_files *files;
    const struct run_options *options;
    size_t words;
    struct paths hinted;
    json_t *hints;
};

/* Words that show a line to be about writing: commands, and the errors of a guarded file. */
static const char *const writing_words[] = {
    "chmod", "cp",        "ln",        "mkdir", "mv",   "rm",    "tee",
    "touch", "Read-only", "read-only", "EROFS", "busy", "EBUSY",
};

static void add_hint(struct finder *f, const char *path, const char *state, const char *flag)
{
    struct buffer flags = {0};

    if (f->hinted.count == HINTS_MAX || paths_have(&f->hinted, path))
        return;
    paths_take(&f->hinted, xstrdup(path));
    buffer_printf(&flags, "--%s ", flag);
    text_shell_word(&flags, slice_of(path));
    json_array_append_new(f->hints, json_pack("{sossso}", "path", message_string(path), "state",
                                              state, "flags", message_string(buffer_text(&flags))));
    buffer_free(&flags);
}

static bool is_among(const struct paths *named, const char *real)
{
    bool is = false;

    for (size_t i = 0; !is && i < named->count; i++) {
        char *folder = path_resolve(named->at[i], NULL);

        is = folder && path_below(real, folder);
        free(folder);
    }
    return is;
}

/* Whether the jail has something of its own there, so that the command had no need of the host's.
 */
static bool has_stand_in(const struct mount_plan *plan, const char *real, bool writes)
{
    const struct mount_step *holder = mount_plan_holder(plan, real);
    bool has = holder && (strcmp(holder->path, real) == 0 ? holder->kind != MOUNT_EMPTY
                                                          : writes && holder->kind != MOUNT_EMPTY);

    if (holder && !has && (holder->kind == MOUNT_HOME || holder->kind == MOUNT_HOME_OVERLAY)) {
        char *kept = xasprintf("%.*s/%s", SLICE_ARGS(buffer_slice(&holder->text)),
                               path_below(real, holder->path));

        has = path_type(kept) == S_IFREG;
        free(kept);
    }
    return has;
}

/* `real` exists on the host. */
static void judge(struct finder *f, const char *real, bool writes)
{
    const struct mount_plan *plan = &f->files->plan;
    enum host_access access = mount_plan_access(plan, real);

    if (strcmp(real, "/") == 0 || strcmp(real, "/dev") == 0 || path_below(real, "/proc") ||
        path_below(real, "/dev/pts") || is_among(&f->options->state_directories, real) ||
        is_among(&f->options->hidden, real))
        return;
    /* Errors name the folders on the way here, as git's "up to mount point /home" does. */
    if (!writes && path_below(f->files->directory, real))
        return;
    if (access == HOST_HIDDEN && path_type(real) == S_IFSOCK)
        add_hint(f, real, "hidden", "allow-socket");
    else if (access == HOST_HIDDEN && !has_stand_in(plan, real, writes))
        add_hint(f, real, "hidden", writes ? "writable" : "read-only");
    else if (access == HOST_READ_ONLY && writes && path_type(real) != S_IFCHR)
        add_hint(f, real, "read-only", "writable");
}

static char *absolute_path(const struct finder *f, const char *word)
{
    const char *home = run_options_home(f->options);
    const char *in_home = path_below(word, "~");

    if (!in_home)
        in_home = path_below(word, "$HOME");
    if (in_home)
        return home ? path_join(home, in_home) : NULL;
    return *word == '/' ? xstrdup(word) : path_join(f->files->directory, word);
}

static void consider_word(struct finder *f, const char *word, bool writes)
{
    char *named = absolute_path(f, word), *real = named ? path_resolve(named, NULL) : NULL;

    /* What is to be made needs its folder. A bare word that names nothing is just a word. */
    while (real && !path_type(real) && writes && strchr(word, '/')) {
        char *parent = path_parent(real);

        free(real);
        real = parent;
    }
    if (real && path_type(real))
        judge(f, real, writes);
    free(named);
    free(real);
}

/* Started in a part of a repository, a run does not see the rest. */
static void consider_repository(struct finder *f)
{
    char *folder = xstrdup(f->files->directory);
    mode_t found = 0;

    while (!found && strcmp(folder, "/") != 0) {
        char *dot_git = path_join(folder, ".git"), *parent = path_parent(folder);
        const char *home = run_options_home(f->options);

        found = path_type(dot_git);
        if (found && mount_plan_access(&f->files->plan, dot_git) == HOST_HIDDEN &&
            !(home && path_below(home, folder)) && !system_folders_include(folder))
            add_hint(f, folder, "hidden", "workspace");
        free(dot_git);
        free(folder);
        folder = parent;
    }
    free(folder);
}

static void consider_line(struct finder *f, const char *line)
{
    struct paths words = {0}, targets = {0};
    bool writes = false;

    for (const char *at = line; *at && f->words < WORDS_MAX; f->words++) {
        size_t gap = strspn(at, WORD_ENDS), length = strcspn(at + gap, WORD_ENDS);

        if (length && length < PATH_MAX)
            paths_take(memchr(at, '>', gap) ? &targets : &words,
                       slice_dup((struct slice){at + gap, length}));
        at += gap + length;
    }
    for (size_t i = 0; i < COUNT_OF(writing_words); i++)
        writes |= paths_have(&words, writing_words[i]);
    if (paths_have(&words, "git"))
        consider_repository(f);
    for (size_t i = 0; i < targets.count; i++)
        consider_word(f, targets.at[i], true);
    for (size_t i = 0; i < words.count; i++) {
        /* These read all but the last. */
        bool is_source =
            (paths_have(&words, "cp") || paths_have(&words, "ln")) && i + 1 < words.count;

        consider_word(f, words.at[i], writes && !is_source);
    }
    paths_free(&words);
    paths_free(&targets);
}

static void consider_text(struct finder *f, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n;|&");
        char *line = slice_dup((struct slice){text, length});

        consider_line(f, line);
        free(line);
        text += length + (text[length] != '\0');
    }
}

json_t *hints_find(const struct jail_files *files, const struct run_options *options,
                   struct slice last_output)
{
    struct finder f = {files, options, .hints = must(json_array())};
    struct buffer text = {0};

    for (size_t i = 0; i < last_output.length; i++)
        buffer_append_byte(&text, (char)(last_output.data[i] ? last_output.data[i] : ' '));
    buffer_append_byte(&text, '\n');
    for (char **word = options->command; *word; word++)
        buffer_printf(&text, "%s ", *word);
    consider_text(&f, buffer_text(&text));
    for (char **word = options->command; *word; word++) /* a whole one may have blanks in it */
        if (strchr(*word, ' ') && strlen(*word) < PATH_MAX)
            consider_word(&f, *word, false);
    buffer_free(&text);
    paths_free(&f.hinted);
    return f.hints;
}
