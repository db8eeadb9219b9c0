#include "ctl/jail/mount_table.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/store/file.h"

enum { MOUNT_TABLE_MAX = 64 << 20 };

/* The kernel writes blanks and backslashes as \ and three octal digits: proc_pid_mountinfo(5). */
static char *unescape(struct slice field)
{
    char *text = slice_dup(field), *out = text;

    for (size_t i = 0; i < field.length; i++) {
        const char *in = field.data + i;

        if (*in == '\\' && i + 3 < field.length) {
            *out++ = (char)((in[1] & 3) << 6 | (in[2] & 7) << 3 | (in[3] & 7));
            i += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return text;
}

static struct mounted parse_line(struct slice line)
{
    struct mounted mount = {0};

    slice_to_number(slice_split(&line, ' '), &mount.id);
    slice_split(&line, ' '); /* its parent's id */
    mount.device = slice_dup(slice_split(&line, ' '));
    mount.root = unescape(slice_split(&line, ' '));
    mount.point = unescape(slice_split(&line, ' '));
    return mount;
}

bool mount_table_read(struct mount_table *table, struct diag *diag)
{
    struct buffer text = {0};
    bool ok = file_read(AT_FDCWD, "/proc/self/mountinfo", MOUNT_TABLE_MAX, &text, diag);

    *table = (struct mount_table){0};
    for (struct slice rest = buffer_slice(&text); ok && rest.length;) {
        table->at = xreallocarray(table->at, table->count + 1, sizeof *table->at);
        table->at[table->count++] = parse_line(slice_split(&rest, '\n'));
    }
    buffer_free(&text);
    return ok;
}

void mount_table_free(struct mount_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        free(table->at[i].device);
        free(table->at[i].root);
        free(table->at[i].point);
    }
    free(table->at);
}

static const struct mounted *mount_holding(const struct mount_table *table, const char *path)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &status) != 0)
        return NULL;
    for (size_t i = 0; i < table->count; i++)
        if (table->at[i].id == status.stx_mnt_id)
            return &table->at[i];
    return NULL;
}

bool mount_table_shows(const struct mount_table *table, const struct mounted *mount)
{
    return mount_holding(table, mount->point) == mount;
}

/* Where `mount` would show `inner`, a path within its file system, or a part of it; or NULL. */
static char *place_in(const struct mounted *mount, const char *inner)
{
    const char *rest = path_below(inner, mount->root);

    if (rest)
        return path_join(mount->point, rest);
    return path_below(mount->root, inner) ? xstrdup(mount->point) : NULL;
}

void mount_table_aliases(const struct mount_table *table, const char *path, struct paths *aliases)
{
    const struct mounted *home = mount_holding(table, path);
    const char *rest = home ? path_below(path, home->point) : NULL;
    char *inner;

    if (!rest)
        return;
    inner = path_join(home->root, rest);
    for (size_t i = 0; i < table->count; i++) {
        const struct mounted *other = &table->at[i];
        bool related = other != home && strcmp(other->device, home->device) == 0;
        char *alias = related ? place_in(other, inner) : NULL;

        if (alias && mount_holding(table, alias) == other)
            paths_take(aliases, alias);
        else
            free(alias);
    }
    free(inner);
}
