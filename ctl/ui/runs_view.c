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

struct query {
    const char *sandbox, *search; /* or NULL */
    uint64_t seq;                 /* or 0 */
};

static bool is_wanted(const json_t *run, const void *context)
{
    const struct query *query = context;
    struct buffer text = {0};

    if (query->seq)
        return (uint64_t)json_integer_value(json_object_get(run, "seq")) == query->seq;
    if (query->sandbox && strcmp(query->sandbox, message_text(run, "sandbox")) != 0 &&
        strcmp(query->sandbox, message_text(run, "run_of")) != 0)
        return false;
    if (!query->search)
        return true;
    buffer_printf(&text, "%s %s %s", message_text(run, "sandbox"), message_text(run, "command"),
                  message_text(run, "cwd"));

    bool found = selection_has_words(&text, query->search);

    buffer_free(&text);
    return found;
}

bool ui_runs(struct ui *ui, struct ui_call *call)
{
    static const char *const parameters[] = {NULL};
    static const struct view_type type = {parameters, sizeof(struct runs_view), open_runs,
                                          clear_runs};
    struct query query = {ui_parameter(call, "sandbox"), ui_parameter(call, "search"), 0};
    struct view *view =
        selection_read_number(call, "seq", &query.seq) ? view_get(ui, &type, call) : NULL;
    enum view_progress progress =
        view ? view_follow(ui, view, add_record, &call->diag) : VIEW_FAILED;

    if (progress != VIEW_CURRENT)
        return view_answer_unfinished(call, progress);

    struct run_choice choice = {.wants = is_wanted, .context = &query, .most = RUNS_SHOWN};
    json_t *runs = runs_to_json(((struct runs_view *)view)->runs, ui->state, &choice);

    return ui_answer(call,
                     must(json_pack("{so sI}", "runs", runs, "count", (json_int_t)choice.count)));
}

bool ui_record(struct ui *ui, struct ui_call *call)
{
    uint64_t seq = 0;

    return selection_read_number(call, "seq", &seq) &&
           ui_answer(call, record_detail(ui->state, seq, &call->diag));
}
