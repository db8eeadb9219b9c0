#include "ctl/ui/view.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"

/* A view holds files of the log open, which retention may have removed. */
enum { IDLE_MS = 5 * 60 * 1000 };

/* It names the log too, since the next daemon may write another. */
static char *make_key(const struct ui *ui, const struct view_type *type, const struct ui_call *call)
{
    struct buffer key = {0};
    struct log_note note = {0};

    log_note_read(ui->state, &note, NULL);
    text_json(&key, slice_of(note.file));
    free(note.file);
    for (const char *const *name = type->parameters; *name; name++)
        text_json(&key, slice_of(ui_parameter(call, *name)));

    char *text = slice_dup(buffer_slice(&key));

    buffer_free(&key);
    return text;
}

void view_drop(struct ui *ui, struct view *view)
{
    if (!view)
        return;
    for (size_t i = 0; i < UI_VIEWS_MAX; i++)
        if (ui->views[i] == view)
            ui->views[i] = NULL;
    view->type->clear(view);
    if (view->reader)
        reader_close(view->reader, NULL);
    free(view->key);
    free(view);
}

void view_drop_all(struct ui *ui)
{
    for (size_t i = 0; i < UI_VIEWS_MAX; i++)
        view_drop(ui, ui->views[i]);
}

static int64_t last_use(const struct view *view)
{
    return view ? view->used_ms : INT64_MIN;
}

struct view *view_get(struct ui *ui, const struct view_type *type, struct ui_call *call)
{
    char *key = make_key(ui, type, call);
    int64_t now_ms = clock_steady_ms();
    struct view *view = NULL;
    size_t stalest = 0;

    for (size_t i = 0; i < UI_VIEWS_MAX; i++) {
        struct view *kept = ui->views[i];

        if (kept && now_ms - kept->used_ms > IDLE_MS)
            view_drop(ui, kept);
        else if (kept && kept->type == type && strcmp(kept->key, key) == 0)
            view = kept;
        if (last_use(ui->views[i]) < last_use(ui->views[stalest]))
            stalest = i;
    }
    if (view) {
        view->used_ms = now_ms;
        free(key);
        return view;
    }
    view_drop(ui, ui->views[stalest]);
    view = ui->views[stalest] = xcalloc(1, type->size);
    *view = (struct view){.type = type, .key = key, .used_ms = now_ms};
    if (type->open(view, ui->state, call))
        return view;
    view_drop(ui, view);
    return NULL;
}

enum view_progress view_follow(struct ui *ui, struct view *view,
                               bool (*visit)(struct view *view, const struct log_entry *entry),
                               struct diag *diag)
{
    struct log_entry entry;
    bool refreshed = false;

    for (size_t bytes = 0; view->reader;) {
        bool found = reader_next(view->reader, &entry);

        if (!found && refreshed)
            break;
        refreshed = !found;
        if (found ? visit(view, &entry) : reader_refresh(view->reader)) {
            bytes += found ? reader_line(view->reader).length : 0;
            if (bytes > VIEW_SLICE_BYTES)
                return VIEW_PARTIAL;
            continue;
        }

        bool intact = reader_close(view->reader, diag);

        view->reader = NULL;
        if (!intact) {
            view_drop(ui, view);
            return VIEW_FAILED;
        }
    }
    return VIEW_CURRENT;
}

bool view_answer_unfinished(struct ui_call *call, enum view_progress progress)
{
    buffer_append(&call->answer, SLICE("{\"partial\":true}"));
    return progress != VIEW_FAILED;
}
