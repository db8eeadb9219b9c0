/* Work that is kept from one of the page's calls to the next. A call does one slice of it, so that
 * none holds up a decision; and once the log has been read, a call reads only what is new. */
#pragma once

#include "ctl/log/reader.h"
#include "ctl/ui/endpoints.h"

enum { VIEW_SLICE_BYTES = 8 << 20 }; /* of the log, for one call */

struct view_type {
    const char *const *parameters; /* those that tell one view from another; ends with NULL */
    size_t size;                   /* of the struct that starts with a `struct view` */
    /* `clear` is called whatever `open` returned. */
    bool (*open)(struct view *view, const struct state *state, struct ui_call *call);
    void (*clear)(struct view *view);
};

struct view {
    const struct view_type *type;
    char *key;
    int64_t used_ms;
    struct reader *reader; /* or NULL; closed with the view */
};

/* The view for this call's parameters, which `ui` owns. NULL if it cannot be opened. */
struct view *view_get(struct ui *ui, const struct view_type *type, struct ui_call *call);
void view_drop(struct ui *ui, struct view *view);
void view_drop_all(struct ui *ui);

enum view_progress { VIEW_FAILED, VIEW_PARTIAL, VIEW_CURRENT };

/* Gives `visit` a slice of the records that are new to the view's reader, until it returns false.
 * On failure the view is dropped. */
enum view_progress view_follow(struct ui *ui, struct view *view,
                               bool (*visit)(struct view *view, const struct log_entry *entry),
                               struct diag *diag);

/* What a handler returns if its view is not current. */
bool view_answer_unfinished(struct ui_call *call, enum view_progress progress);
