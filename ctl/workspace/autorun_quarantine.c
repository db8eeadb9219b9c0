#include "ctl/workspace/autorun_quarantine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/store/file.h"
#include "ctl/jail/set_aside.h"
#include "ctl/workspace/git_config_filter.h"
#include "ctl/workspace/git_folders.h"
#include "ctl/workspace/untrusted_files.h"

/* How long a lock on git's settings is waited for. After that it is one that a command has left. */
enum { LOCK_TRIES = 50, LOCK_PAUSE_US = 10000, SETTINGS_SHOWN = 400 };

struct sweeper {
    const struct autorun_survey *before;
    struct autorun_survey now;
    int copies;
    const struct identity *user;
    json_t *report;
};

static json_t *list(const struct sweeper *s, const char *name, const char *path)
{
    json_t *entry = must(json_pack("{so}", "path", message_string(path)));

    json_array_append_new(json_object_get(s->report, name), entry);
    return entry;
}

static void list_failure(const struct sweeper *s, const char *path, const char *error)
{
    json_object_set_new(list(s, "unchecked", path), "error", json_string(error));
}

static json_t *settings_text(const struct buffer *settings)
{
    char *text = slice_dup(slice_take(buffer_slice(settings), SETTINGS_SHOWN));
    json_t *json = *text ? message_string(text) : json_null();

    free(text);
    return json;
}

static int open_folder_of(const char *path)
{
    char *parent = path_parent(path);
    int folder = untrusted_open(AT_FDCWD, parent, O_PATH | O_DIRECTORY);

    free(parent);
    return folder;
}

/* Renames `path`, and lists that as the fate of `shown`. Returns the entry, or NULL. */
static json_t *set_aside_as(const struct sweeper *s, const char *path, const char *shown)
{
    int folder = open_folder_of(path);
    char *parent = path_parent(path), *name = NULL;
    json_t *entry = NULL;

    if (folder >= 0 && set_aside_entry(folder, path_name(path), &name)) {
        char *now = path_join(parent, name);

        entry = list(s, "set_aside", shown);
        json_object_set_new(entry, "now", message_string(now));
        json_object_set_new(entry, "settings", json_null());
        free(now);
    } else if (errno == ELOOP) { /* a link on the way is what brought it here */
        entry = set_aside_as(s, parent, parent);
    } else if (errno != ENOENT) {
        list_failure(s, path, strerror(errno));
    }
    file_close(folder);
    free(parent);
    free(name);
    return entry;
}

static bool set_aside(const struct sweeper *s, const char *path)
{
    return set_aside_as(s, path, path);
}

static bool create(const struct sweeper *s, const char *path, mode_t mode, struct slice contents)
{
    int fd = untrusted_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL);
    bool ok = fd >= 0 && file_write_fd(fd, contents) && fchmod(fd, mode & 0777) == 0 &&
              (!s->user->switched || fchown(fd, s->user->uid, s->user->gid) == 0);

    file_close(fd);
    return ok;
}

static void put_back(const struct sweeper *s, const struct autorun_file *old)
{
    bool ok = true;

    if (old && old->has_contents && S_ISREG(old->mode)) {
        ok = create(s, old->path, old->mode, buffer_slice(&old->contents));
    } else if (old && old->has_contents) {
        char *target = slice_dup(buffer_slice(&old->contents));
        int folder = open_folder_of(old->path);

        ok = folder >= 0 && symlinkat(target, folder, path_name(old->path)) == 0;
        file_close(folder);
        free(target);
    }
    if (!ok && errno != ENOENT)
        list_failure(s, old->path, strerror(errno));
}

static bool is_unchanged(const struct autorun_file *old, const struct autorun_file *now)
{
    if (!old || (old->mode & S_IFMT) != (now->mode & S_IFMT))
        return false;
    if (old->has_contents)
        return now->has_contents && !(now->mode & ~old->mode & S_IXUSR) &&
               slice_equals(buffer_slice(&old->contents), buffer_slice(&now->contents));
    return old->guarded && old->inode == now->inode && old->born_ns == now->born_ns;
}

static void sweep_hooks(const struct sweeper *s, const char *folder)
{
    struct paths names = {0};

    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join(folder, names.at[i]);

        if (!autorun_is_sample_hook(names.at[i]))
            set_aside(s, path);
        free(path);
    }
    paths_free(&names);
}

/* A new worktree or submodule leads to a folder whose hooks and settings are swept too. */
static bool points_to_swept_folder(const struct sweeper *s, const struct autorun_file *pointer)
{
    char *target = git_pointer_target(pointer->path);
    bool does = target && table_get(&s->now.git_folders, slice_of(target));

    free(target);
    return does;
}

/* In place, since a rename would take another run's guard off the file. Git's own lock keeps other
 * writers out, and holds the new text meanwhile. */
static void store_settings(const struct sweeper *s, const char *path, struct slice text)
{
    char *lock = xasprintf("%s.lock", path);
    int tries = LOCK_TRIES, fd, folder = open_folder_of(path);
    struct stat status;
    bool locked;

    while (!(locked = create(s, lock, 0600, text)) && errno == EEXIST && --tries)
        usleep(LOCK_PAUSE_US);
    fd = untrusted_open(AT_FDCWD, path, O_WRONLY);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink > 1) { /* it is another file too */
        if (unlinkat(folder, path_name(path), 0) != 0 || !create(s, path, status.st_mode, text))
            list_failure(s, path, strerror(errno));
    } else if (fd < 0 || !file_write_fd(fd, text) || ftruncate(fd, (off_t)text.length) != 0) {
        list_failure(s, path, strerror(errno));
        set_aside(s, path);
    }
    if (locked)
        unlinkat(folder, path_name(lock), 0);
    file_close(fd);
    file_close(folder);
    free(lock);
}

/* Keeps the whole text that had settings at fault beside the file. */
static void set_aside_settings(const struct sweeper *s, const char *path, struct slice text,
                               const struct buffer *refused)
{
    char *draft = xasprintf("%s.new", path);
    json_t *entry;

    if (path_type(draft))
        set_aside(s, draft);
    if (!create(s, draft, 0600, text))
        list_failure(s, path, strerror(errno));
    else if ((entry = set_aside_as(s, draft, path)))
        json_object_set_new(entry, "settings", settings_text(refused));
    free(draft);
}

/* Makes in `text` the harmless changes from `old` to `changed`. True if there were no others. */
static bool take_changes(const struct sweeper *s, const char *path, const struct autorun_file *old,
                         struct slice changed, struct buffer *text)
{
    char *folder = path_parent(path);
    struct git_place place = {folder, s->now.scope->roots.at[0]};
    struct git_review review = {0};
    bool all = git_changes_apply(text, old ? buffer_slice(&old->contents) : SLICE(""), changed,
                                 &place, &review) &&
               !buffer_length(&review.refused);

    if (!all)
        set_aside_settings(s, path, changed, &review.refused);
    if (old && buffer_length(&review.addresses))
        json_object_set_new(list(s, "git_remotes", path), "settings",
                            settings_text(&review.addresses));
    git_review_free(&review);
    free(folder);
    return all;
}

/* The file itself changes if it had no guard, or once the host's git has replaced it. */
static void sweep_settings(const struct sweeper *s, const struct autorun_file *old,
                           const struct autorun_file *now)
{
    struct slice present = buffer_slice(&now->contents);
    struct slice first = old ? buffer_slice(&old->contents) : SLICE("");
    struct buffer text = {0}, copy = {0};
    char name[24];

    buffer_append(&text, first);
    if (!slice_equals(first, present) && take_changes(s, now->path, old, present, &text) && old) {
        buffer_clear(&text); /* with its order and its comments */
        buffer_append(&text, present);
    }
    if (old && old->guarded && s->copies >= 0) {
        snprintf(name, sizeof name, "%zu", old->number);
        if (!untrusted_read(s->copies, name, &copy)) {
            if (errno != ENOENT)
                list_failure(s, now->path, "the command's changes to it are unreadable, and lost");
        } else if (!slice_equals(first, buffer_slice(&copy))) {
            take_changes(s, now->path, old, buffer_slice(&copy), &text);
        }
    }
    if (!slice_equals(buffer_slice(&text), present))
        store_settings(s, now->path, buffer_slice(&text));
    buffer_free(&text);
    buffer_free(&copy);
}

static void sweep_file(const struct sweeper *s, const struct autorun_file *now)
{
    const struct autorun_file *old = table_get(&s->before->by_path, slice_of(now->path));
    bool is_text = S_ISREG(now->mode) && now->has_contents;

    if (old && !old->mode)
        old = NULL;
    if (now->kind == AUTORUN_GIT_CONFIG && is_text &&
        (!old || (S_ISREG(old->mode) && old->has_contents)))
        sweep_settings(s, old, now);
    else if (is_unchanged(old, now))
        return;
    else if (now->kind == AUTORUN_GIT_HOOKS && S_ISDIR(now->mode))
        sweep_hooks(s, now->path);
    else if (now->kind == AUTORUN_GIT_POINTER && is_text && !(old && old->guarded) &&
             points_to_swept_folder(s, now))
        return;
    else if (set_aside(s, now->path))
        put_back(s, old);
}

/* What a setting or a link names is not found by its name. And from a mount namespace of its own, a
 * command can move even a guarded file away. */
static void sweep_known_file(const struct sweeper *s, const struct autorun_file *old)
{
    struct autorun_file *now = autorun_file_read(old->kind, old->path);

    if (now->mode)
        sweep_file(s, now);
    else if (old->guarded && old->kind == AUTORUN_GIT_CONFIG)
        put_back(s, old);
    autorun_file_free(now);
}

void sweep_workspace(const struct autorun_survey *before, struct folder_index *index, int copies,
                     const struct identity *user, json_t *report)
{
    struct sweeper s = {.before = before, .copies = copies, .user = user, .report = report};

    autorun_survey(&s.now, before->scope, index);
    /* From the inside out, so that no rename moves what is still to come. */
    for (size_t i = s.now.count; i-- > 0;)
        sweep_file(&s, s.now.files[i]);
    for (size_t i = 0; i < before->count; i++)
        if (!table_get(&s.now.by_path, slice_of(before->files[i]->path)))
            sweep_known_file(&s, before->files[i]);
    for (size_t i = 0; i < s.now.unreadable.count; i++)
        if (!paths_holding(&before->unreadable, s.now.unreadable.at[i]))
            list_failure(&s, s.now.unreadable.at[i], "it cannot be listed, or is nested too deep");
    autorun_survey_free(&s.now);
}
