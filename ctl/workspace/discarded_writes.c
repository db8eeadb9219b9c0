#include "ctl/workspace/discarded_writes.h"

#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/control/message.h"
#include "ctl/jail/mount_calls.h"
#include "ctl/workspace/autorun_guards.h"

enum { LISTED_MAX = 1000 };

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Folders count by what they hold, and sockets and pipes hold nothing. An overlay notes a removal
 * as a device. */
static const char *kind_of_change(const FTSENT *entry)
{
    if (entry->fts_info == FTS_DEFAULT)
        return S_ISCHR(entry->fts_statp->st_mode) ? "removed" : NULL;
    return entry->fts_info == FTS_D || entry->fts_info == FTS_DP ? NULL : "written";
}

static bool is_mount_point(const struct mount_plan *plan, const char *folder, const char *rest)
{
    char *path = path_join(folder, rest);
    const struct mount_step *holder = mount_plan_holder(plan, path);
    bool is = holder && strcmp(holder->path, path) == 0;

    free(path);
    return is;
}

/* NULL if nothing was changed. */
static json_t *list_folder(const struct mount_plan *plan, const struct mount_step *step, int stage)
{
    char *name = mounts_step_name(step->id), *top = xasprintf("/proc/self/fd/%d/%s", stage, name);
    FTS *walk = fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    json_t *json =
        must(json_pack("{sos[]s[]}", "folder", message_string(step->path), "written", "removed"));
    json_int_t count = 0;

    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        const char *kind = entry->fts_level > 0 ? kind_of_change(entry) : NULL;
        const char *rest = path_below(entry->fts_path, top);

        if (kind && !is_mount_point(plan, step->path, rest) && count++ < LISTED_MAX)
            json_array_append_new(json_object_get(json, kind), message_string(rest));
    }
    if (walk)
        fts_close(walk);
    free(name);
    free(top);
    json_object_set_new(json, "count", json_integer(count));
    if (count)
        return json;
    json_decref(json);
    return NULL;
}

json_t *discarded_list(const struct mount_plan *plan, int stage)
{
    json_t *folders = must(json_array());

    for (size_t i = 0; stage >= 0 && i < plan->count; i++) {
        const struct mount_step *step = &plan->steps[i];
        bool is_temporary =
            step->kind == MOUNT_SCRATCH && strcmp(step->path, GIT_CONFIG_COPIES) != 0;
        json_t *folder =
            is_temporary || step->kind == MOUNT_OVERLAY || step->kind == MOUNT_HOME_OVERLAY
                ? list_folder(plan, step, stage)
                : NULL;

        if (folder)
            json_array_append_new(folders, folder);
    }
    return folders;
}
