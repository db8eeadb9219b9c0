#include "ctl/workspace/autorun.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/workspace/untrusted_files.h"

/* Change it with wants() and visit(), as stored indexes list only what those took. */
#define INDEX_VERSION "folders 3"

/* Names are compared without case, as some file systems do. docs/workspace.md lists them. */
static const char *const plain_names[] = {
    ".aider.conf.yml",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".direnv",
    ".envrc",
    ".exrc",
    ".gemini",
    ".hg",
    ".idea",
    ".lefthook-local.yml",
    ".lefthook.yaml",
    ".lefthook.yml",
    ".mcp.json",
    ".mise",
    ".mise.local.toml",
    ".mise.toml",
    ".nvim.lua",
    ".nvimrc",
    ".opencode",
    ".pre-commit-config.yaml",
    ".vscode",
    ".windsurf",
    ".zed",
    "egress.json",
    "lefthook-local.yml",
    "lefthook.yaml",
    "lefthook.yml",
    "mise.local.toml",
    "mise.toml",
    "opencode.json",
};

/* Packages come with their authors' editor settings, and nobody opens them as projects. */
static const char *const package_folders[] = {"/node_modules/", "/site-packages/", "/.git/"};

static bool is_plain_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(plain_names); i++)
        if (ascii_lower(*name) == *plain_names[i] && strcasecmp(name, plain_names[i]) == 0)
            return true;
    return false;
}

static bool wants(const char *name)
{
    return is_plain_name(name) || strcasecmp(name, ".git") == 0 || strcasecmp(name, "HEAD") == 0 ||
           strcasecmp(name, "objects") == 0 || strcasecmp(name, "commondir") == 0;
}

static bool is_in_package(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(package_folders); i++)
        if (strstr(path, package_folders[i]))
            return true;
    return false;
}

bool autorun_is_sample_hook(const char *name)
{
    const char *suffix = strrchr(name, '.');

    return suffix && (strcmp(suffix, ".sample") == 0 || strstr(suffix, ".set-aside"));
}

struct autorun_file *autorun_file_read(enum autorun_kind kind, const char *path)
{
    struct autorun_file *file = xcalloc(1, sizeof *file);
    struct statx status;
    char *target;

    *file = (struct autorun_file){.kind = kind, .path = xstrdup(path)};
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        return file;
    file->mode = status.stx_mode;
    file->inode = status.stx_ino;
    if (status.stx_mask & STATX_BTIME) /* an inode's number is soon used again */
        file->born_ns = status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec;
    if (S_ISREG(file->mode)) {
        file->has_contents = untrusted_read(AT_FDCWD, path, &file->contents);
    } else if (S_ISLNK(file->mode) && (target = path_read_link(path))) {
        buffer_append(&file->contents, slice_of(target));
        file->has_contents = true;
        free(target);
    }
    return file;
}

void autorun_file_free(struct autorun_file *file)
{
    buffer_free(&file->contents);
    free(file->path);
    free(file);
}

void autorun_add(struct autorun_survey *survey, enum autorun_kind kind, const char *path,
                 bool if_absent)
{
    struct autorun_file *file = table_get(&survey->by_path, slice_of(path));

    if (file || !paths_holding(&survey->scope->roots, path) ||
        paths_have(&survey->scope->roots, path) || paths_holding(&survey->scope->skipped, path))
        return;
    file = autorun_file_read(kind, path);
    if (!file->mode && !if_absent) {
        autorun_file_free(file);
        return;
    }
    file->number = survey->count;
    if ((survey->count & (survey->count - 1)) == 0)
        survey->files =
            xreallocarray(survey->files, survey->count * 2 + 1, sizeof(struct autorun_file *));
    survey->files[survey->count++] = file;
    table_put(&survey->by_path, slice_of(file->path), file);
}

static void add_in(struct autorun_survey *survey, enum autorun_kind kind, const char *folder,
                   const char *name)
{
    char *path = path_join(folder, name);
    const char *in_root = path + strlen(paths_holding(&survey->scope->roots, path));

    if (kind != AUTORUN_PLAIN || !is_in_package(in_root))
        autorun_add(survey, kind, path, false);
    free(path);
}

/* Git takes any folder with these entries for a repository, whatever its name. */
static bool visit(void *context, const char *folder, struct slice entries)
{
    struct autorun_survey *survey = context;
    bool has_head = false, has_store = false, has_other = false, is_folder;

    for (const char *name; (name = folder_entry_read(&entries, &is_folder));) {
        bool is_plain = is_plain_name(name);

        if (is_plain || (!is_folder && strcasecmp(name, ".git") == 0)) {
            add_in(survey, is_plain ? AUTORUN_PLAIN : AUTORUN_GIT_POINTER, folder, name);
            has_other = true;
        }
        has_head |= strcasecmp(name, "HEAD") == 0;
        has_store |= strcasecmp(name, "objects") == 0 || strcasecmp(name, "commondir") == 0;
    }
    if (!(has_head && has_store) && strcasecmp(path_name(folder), ".git") != 0)
        return has_other;

    char *copy = xstrdup(folder);

    free(table_put(&survey->git_folders, slice_of(copy), copy));
    add_in(survey, AUTORUN_GIT_CONFIG, folder, "config");
    add_in(survey, AUTORUN_GIT_CONFIG, folder, "config.worktree");
    add_in(survey, AUTORUN_GIT_HOOKS, folder, "hooks");
    add_in(survey, AUTORUN_GIT_POINTER, folder, "commondir");
    return true;
}

void autorun_survey(struct autorun_survey *survey, const struct autorun_scope *scope,
                    struct folder_index *index)
{
    struct folder_walk walk = {&scope->roots, &scope->skipped,    wants, INDEX_VERSION, visit,
                               survey,        &survey->unreadable};

    *survey = (struct autorun_survey){.scope = scope};
    folder_index_walk(index, &walk);
}

void autorun_survey_free(struct autorun_survey *survey)
{
    table_free(&survey->by_path, NULL);
    table_free(&survey->git_folders, free);
    for (size_t i = 0; i < survey->count; i++)
        autorun_file_free(survey->files[i]);
    free(survey->files);
    paths_free(&survey->unreadable);
    *survey = (struct autorun_survey){0};
}
