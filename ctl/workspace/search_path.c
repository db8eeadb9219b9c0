#include "ctl/workspace/search_path.h"

#include <stdlib.h>

#include "common/buffer.h"
#include "ctl/jail/paths.h"
#include "ctl/jail/system_folders.h"

static void add_workspace(struct paths *workspaces, const char *named)
{
    char *real = named ? realpath(named, NULL) : NULL;
    char *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;

    if (real && !system_folders_include(real) && !(home && path_below(home, real)))
        paths_take(workspaces, real);
    else
        free(real);
    free(home);
}

char *search_path_narrow(const char *workspace)
{
    const char *path = getenv("PATH");
    struct paths workspaces = {0};
    struct buffer kept = {0};

    if (!path)
        return NULL;

    char *saved = xstrdup(path);

    add_workspace(&workspaces, ".");
    add_workspace(&workspaces, workspace);
    for (struct slice rest = slice_of(saved); rest.length;) {
        char *folder = slice_dup(slice_split(&rest, ':'));

        if (*folder == '/' && !path_leads_through(folder, &workspaces))
            buffer_printf(&kept, "%s%s", buffer_length(&kept) ? ":" : "", folder);
        free(folder);
    }
    /* An empty one would stand for the working directory. */
    setenv("PATH", buffer_length(&kept) ? buffer_text(&kept) : "/usr/bin:/bin", 1);
    buffer_free(&kept);
    paths_free(&workspaces);
    return saved;
}

void search_path_restore(char *saved)
{
    if (saved)
        setenv("PATH", saved, 1);
    free(saved);
}
