/* The runs of the whole log, and one record in full. */
#include "common/control/message.h"
#include "ctl/log/record_detail.h"
#include "ctl/log/runs.h"
#include "ctl/ui/selection.h"
#include "ctl/ui/view.h"

enum { RUNS_SHOWN = 100 };

struct runs_view {
    struct view view;
    struct runs *runs;
};

static bool open_runs(struct view *view, const struct state *state, struct ui_call *call)
{
    ((struct runs_view *)view)->runs = runs_new();
    view->reader = reader_open(state, &call->diag);
    return view->reader != NULL;
}

static void clear_runs(struct view *view)
{
    runs_free(((struct runs_view *)view)->runs);
}

static bool add_record(struct view *view, const struct log_entry *entry)
{
    runs_add(((struct runs_view *)view)->runs, entry);
    return true;
}

static bool is_wanted(const json_t *run, const struct ui_call *call, uint64_t seq)
{
    const char *sandbox = ui_parameter(call, "sandbox"), *name = message_text(run, "sandbox");
    const char *base = message_text(run, "run_of");
    struct buffer text = {0};

    if (seq)
        return (uint64_t)json_integer_value(json_object_get(run, "seq")) == seq;
    if (sandbox && strcmp(sandbox, name) != 0 && strcmp(sandbox, base) != 0)
        return false;
    buffer_printf(&text, "%s %s %s %s", name, base, message_text(run, "command"),
                  message_text(run, "cwd"));

    bool found = selection_has_words(&text, ui_parameter(call, "search"));

    buffer_free(&text);
    return found;
}

bool ui_runs(struct ui *ui, struct ui_call *call)
{
    static const char *const parameters[] = {NULL};
    static const struct view_type type = {parameters, sizeof(struct runs_view), open_runs,
                                          clear_runs};
    uint64_t seq = 0;
    struct view *view = selection_read_number(call, "seq", &seq) ? view_get(ui, &type, call) : NULL;
    enum view_progress progress =
        view ? view_follow(ui, view, add_record, &call->diag) : VIEW_FAILED;

    if (progress != VIEW_CURRENT)
        return view_answer_unfinished(call, progress);

    json_t *all = runs_to_json(((struct runs_view *)view)->runs, ui->state);
    json_t *shown = must(json_array());
    json_int_t count = 0;

    for (size_t i = json_array_size(all); i-- > 0;)
        if (is_wanted(json_array_get(all, i), call, seq) && count++ < RUNS_SHOWN)
            json_array_append(shown, json_array_get(all, i));
    json_decref(all);
    return ui_answer(call, must(json_pack("{so sI}", "runs", shown, "count", count)));
}

bool ui_record(struct ui *ui, struct ui_call *call)
{
    uint64_t seq = 0;

    return selection_read_number(call, "seq", &seq) &&
           ui_answer(call, record_detail(ui->state, seq, &call->diag));
}
