#include "ctl/jail/home_edits.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/workspace/untrusted_files.h"

static void make_folders(int home, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char *folder = slice_dup((struct slice){path, (size_t)(slash - path)});

        mkdirat(home, folder, 0700);
        free(folder);
    }
}

/* At once, since another run may be reading it. On failure errno tells why. */
static bool replace(int home, const char *path, const char *text)
{
    struct buffer draft = {0};

    make_folders(home, path);
    buffer_printf(&draft, "%s.", path);

    int fd = text_token(&draft)
                 ? untrusted_open(home, buffer_text(&draft), O_WRONLY | O_CREAT | O_EXCL)
                 : -1;
    bool ok = fd >= 0 && file_write_fd(fd, slice_of(text)) &&
              renameat(home, buffer_text(&draft), home, path) == 0;
    int error = errno;

    if (!ok && fd >= 0)
        unlinkat(home, buffer_text(&draft), 0);
    file_close(fd);
    buffer_free(&draft);
    errno = error;
    return ok;
}

static bool discard(int home, const char *path)
{
    return unlinkat(home, path, 0) == 0 || errno == ENOENT;
}

static void add_missing(json_t *object, json_t *defaults)
{
    const char *key;
    json_t *value;

    json_object_foreach (defaults, key, value) {
        if (json_object_get(object, key))
            add_missing(json_object_get(object, key), value);
        else
            json_object_set_new(object, key, json_deep_copy(value));
    }
}

/* A file that cannot be read is left as it is. */
static bool edit_json(int home, const char *path, const json_t *edit, struct diag *diag)
{
    struct buffer bytes = {0};
    json_t *old = NULL, *value;
    const char *key;

    if (!untrusted_read(home, path, &bytes) && errno != ENOENT)
        diag_errno(diag, "cannot read it");
    else
        old = buffer_length(&bytes) ? json_file_parse(buffer_slice(&bytes), diag) : json_object();
    buffer_free(&bytes);
    if (!old)
        return false;

    json_t *new = must(json_deep_copy(old));

    json_object_foreach (json_object_get(edit, "remove"), key, value)
        if (!json_object_get(json_object_get(edit, "set"), key))
            json_object_del(new, key);
    add_missing(new, json_object_get(edit, "default"));
    json_object_update_recursive(new, json_object_get(edit, "set"));

    char *text = must(json_dumps(new, JSON_INDENT(2)));
    bool ok = json_equal(old, new) ||
              (json_object_size(new) ? replace(home, path, text) : discard(home, path)) ||
              diag_errno(diag, "cannot write it");

    free(text);
    json_decref(old);
    json_decref(new);
    return ok;
}

static bool edit_file(int home, const char *path, const json_t *edit, struct diag *diag)
{
    const char *set = json_string_value(json_object_get(edit, "set"));
    const char *fallback = json_string_value(json_object_get(edit, "default"));
    bool removes = json_is_string(json_object_get(edit, "remove"));

    if (!set && !fallback && !removes)
        return edit_json(home, path, edit, diag);
    if (!set && !removes && faccessat(home, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    return (set || fallback ? replace(home, path, set ? set : fallback) : discard(home, path)) ||
           diag_errno(diag, "cannot write it");
}

void home_edits_apply(json_t *edits)
{
    const char *folder = json_object_size(edits) ? getenv("HOME") : NULL, *path;
    int home = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct diag diag;
    json_t *edit;

    json_object_foreach (edits, path, edit)
        if (home < 0 ? !diag_set(&diag, "there is no home") : !edit_file(home, path, edit, &diag))
            warning("~/%s was not set up: %s", path, diag.text);
    file_close(home);
}
