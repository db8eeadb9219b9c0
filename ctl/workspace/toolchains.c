#include "ctl/workspace/toolchains.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/system_folders.h"
#include "ctl/workspace/tool_settings.h"

/* Each lies where its `variable` says, or else at `folder` in the home. Where programs lie beside
 * caches or credentials, only that `part` is shown. */
static const struct toolchain {
    const char *folder, *variable, *part;
} toolchains[] = {
    {".asdf", "ASDF_DATA_DIR", ""},
    {".bun", "BUN_INSTALL", "bin"},
    {".bun", "BUN_INSTALL", "install/global"},
    {".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH", ""},
    {".cargo", "CARGO_HOME", "bin"},
    {".cargo", "CARGO_HOME", "env"},
    {".deno", "DENO_INSTALL", "bin"},
    {".ghcup", NULL, ""},
    {".goenv", "GOENV_ROOT", ""},
    {".local/lib", NULL, ""},
    {".local/pipx", "PIPX_HOME", "venvs"},
    {".local/share/fnm", "FNM_DIR", ""},
    {".local/share/mise", "MISE_DATA_DIR", "installs"},
    {".local/share/pipx", NULL, "venvs"},
    {".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", ""},
    {".local/share/uv/tools", "UV_TOOL_DIR", ""},
    {".nix-profile", NULL, ""},
    {".nodenv", "NODENV_ROOT", ""},
    {".nvm", "NVM_DIR", ""},
    {".opam", "OPAMROOT", ""},
    {".pyenv", "PYENV_ROOT", ""},
    {".rbenv", "RBENV_ROOT", ""},
    {".rustup", "RUSTUP_HOME", ""},
    {".rvm", NULL, ""},
    {".sdkman", "SDKMAN_DIR", "candidates"},
    {".volta", "VOLTA_HOME", ""},
    {NULL, "GOROOT", ""},
    {NULL, "JAVA_HOME", ""},
};

/* With one of these beside it, a folder on PATH is part of an installation that it needs whole: a
 * virtual environment, conda, Go, Node.js, Rust or Java. */
static const char *const installation_marks[] = {
    "pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules", "lib/rustlib", "lib/modules",
};

/* Returns the real path of what was hidden and now shows, or NULL. It follows no link that a
 * command could have planted, and uncovers nothing as wide as the home or /tmp. */
static char *show(struct mount_plan *plan, const char *named, const char *home)
{
    struct paths links = {0};
    char *real = *named == '/' && path_type(named) ? path_resolve(named, &links) : NULL;
    bool hidden = real && mount_plan_access(plan, real) == HOST_HIDDEN;
    const struct mount_step *cover = hidden ? mount_plan_holder(plan, real) : NULL;
    bool safe =
        real && !(hidden && (system_folders_include(real) || (home && path_below(home, real)) ||
                             (cover && strcmp(cover->path, real) == 0)));

    safe = safe && !mount_plan_could_plant(plan, &links);
    if (safe)
        mount_plan_show(plan, MOUNT_SHOW, named);
    paths_free(&links);
    if (safe && hidden) {
        tool_settings_cover(plan, real);
        return real;
    }
    free(real);
    return NULL;
}

static void show_toolchain(struct mount_plan *plan, const struct toolchain *toolchain,
                           const char *home)
{
    const char *chosen = toolchain->variable ? getenv(toolchain->variable) : NULL;
    char *folder = chosen && *chosen           ? xstrdup(chosen)
                   : home && toolchain->folder ? path_join(home, toolchain->folder)
                                               : NULL;
    char *path = folder ? path_join(folder, toolchain->part) : NULL;

    if (path)
        free(show(plan, path, home));
    free(path);
    free(folder);
}

/* `programs` is a folder that has just been shown, or the one that holds such a program. */
static void show_installation(struct mount_plan *plan, const char *programs, const char *home)
{
    char *prefix = path_parent(programs);
    bool is_marked = false;

    for (size_t i = 0; !is_marked && i < COUNT_OF(installation_marks); i++) {
        char *mark = path_join(prefix, installation_marks[i]);

        is_marked = path_type(mark);
        free(mark);
    }
    /* Beside its programs, ~/.local has every application's data. */
    if (is_marked && strcmp(path_name(prefix), ".local") != 0)
        free(show(plan, prefix, home));
    free(prefix);
}

/* Installers put a link on PATH, and the program elsewhere. */
static void show_linked_programs(struct mount_plan *plan, const char *folder, const char *home)
{
    struct paths names = {0};

    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join(folder, names.at[i]), *real = NULL;
        struct stat status;

        if (path_type(path) == S_IFLNK && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
            (status.st_mode & S_IXUSR) && (real = show(plan, path, home))) {
            char *programs = path_parent(real);

            show_installation(plan, programs, home);
            free(programs);
        }
        free(real);
        free(path);
    }
    paths_free(&names);
}

void toolchains_plan(struct mount_plan *plan, const char *home)
{
    for (size_t i = 0; i < COUNT_OF(toolchains); i++)
        show_toolchain(plan, &toolchains[i], home);
    for (struct slice rest = slice_of(getenv("PATH")); rest.length;) {
        char *folder = slice_dup(slice_split(&rest, ':')), *real = show(plan, folder, home);

        if (real) {
            show_installation(plan, real, home);
            show_linked_programs(plan, real, home);
        }
        free(real);
        free(folder);
    }
}
