#include "ctl/workspace/files_report.h"

#include "common/control/message.h"
#include "ctl/jail/paths.h"

enum { LINES_MAX = 20, NAMES_MAX = 10 };

json_t *report_new(const char *workspace, const char *home)
{
    return must(json_pack("{so ss? s[] s[] s[] s[] s[]}", "workspace",
                          workspace ? message_string(workspace) : json_null(), "home", home,
                          "set_aside", "git_remotes", "unchecked", "discarded", "hints"));
}

/* Relative to the workspace, if it lies there. */
static const char *short_path(const json_t *report, const json_t *entry, const char *key)
{
    const char *path = message_text(entry, key), *workspace = message_text(report, "workspace");
    const char *rest = *workspace ? path_below(path, workspace) : NULL;

    return rest && *rest ? rest : path;
}

static void describe_set_aside(struct run_summary *summary, const json_t *report,
                               const json_t *entry)
{
    const char *path = short_path(report, entry, "path"), *now = short_path(report, entry, "now");

    if (*message_text(entry, "settings"))
        run_summary_note(summary,
                         "left %s out of %s, as git on the host could run something by it; the "
                         "changed file is set aside as %s",
                         message_text(entry, "settings"), path, now);
    else
        run_summary_note(summary,
                         "set aside %s as %s: it is new or changed, and the host could run it "
                         "unasked. Read it before you rename it back",
                         path, now);
}

static void describe_remotes(struct run_summary *summary, const json_t *report, const json_t *entry)
{
    run_summary_note(summary, "%s now has %s", short_path(report, entry, "path"),
                     message_text(entry, "settings"));
}

static void describe_unchecked(struct run_summary *summary, const json_t *report,
                               const json_t *entry)
{
    run_summary_note(summary, "warning: check %s yourself before you work there: %s",
                     short_path(report, entry, "path"), message_text(entry, "error"));
}

static void describe_discarded(struct run_summary *summary, const json_t *report,
                               const json_t *entry)
{
    static const char *const kinds[][2] = {{"written", ""}, {"removed", " (removed)"}};
    json_int_t count = json_integer_value(json_object_get(entry, "count")), shown = 0;
    struct buffer names = {0};

    (void)report;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        const json_t *paths = json_object_get(entry, kinds[kind][0]);

        for (size_t i = 0; i < json_array_size(paths) && shown < NAMES_MAX; i++)
            buffer_printf(&names, "%s%s%s", shown++ ? ", " : "",
                          json_string_value(json_array_get(paths, i)), kinds[kind][1]);
    }
    if (count > shown)
        buffer_printf(&names, " and %lld more", count - shown);
    run_summary_note(summary, "threw away %lld change%s in %s: %s", count, count == 1 ? "" : "s",
                     message_text(entry, "folder"), buffer_text(&names));
    buffer_free(&names);
}

/* The command chooses what it prints, and so which path is hinted at. */
static bool may_hold_credentials(const char *path)
{
    static const char *const parts[] = {
        "/.aws",  "/.azure", "/.config/gcloud", "/.config/gh", "/.docker",    "/.gnupg",
        "/.kube", "/.netrc", "/.pypirc",        "/.ssh",       "credentials",
    };

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(path, parts[i]))
            return true;
    return false;
}

static void describe_hint(struct run_summary *summary, const json_t *report, const json_t *entry)
{
    bool is_agent = json_object_get(report, "agent"); /* which refuses --host-files */

    run_summary_note(summary, "%s is %s in the jail; if the command needs it, add %s%s",
                     short_path(report, entry, "path"), message_text(entry, "state"),
                     message_text(entry, "flags"),
                     is_agent ? "" : " (or --host-files, for all of your files)");
    if (may_hold_credentials(message_text(entry, "path")))
        run_summary_note(summary, "warning: that would show it your credentials. With --secret or "
                                  "--allow-socket it can use one without reading it");
}

static const struct {
    const char *key;
    void (*describe)(struct run_summary *summary, const json_t *report, const json_t *entry);
    bool is_warning;
} lists[] = {
    {"discarded", describe_discarded, false}, {"git_remotes", describe_remotes, true},
    {"set_aside", describe_set_aside, true},  {"unchecked", describe_unchecked, true},
    {"hints", describe_hint, false},
};

static void describe_lists(struct run_summary *summary, const json_t *report, bool only_warnings)
{
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *entries = json_object_get(report, lists[i].key);
        size_t count = only_warnings && !lists[i].is_warning ? 0 : json_array_size(entries);

        for (size_t j = 0; j < count && j < LINES_MAX; j++)
            lists[i].describe(summary, report, json_array_get(entries, j));
        if (count > LINES_MAX)
            run_summary_note(summary, "and %zu more like that, which --json would list as \"%s\"",
                             count - LINES_MAX, lists[i].key);
    }
}

void report_describe(struct run_summary *summary, const json_t *report)
{
    describe_lists(summary, report, false);
}

void report_print_warnings(const json_t *report)
{
    struct run_summary summary;

    run_summary_init(&summary, "");
    describe_lists(&summary, report, true);
    if (json_array_size(summary.lines))
        run_summary_print(&summary, false, false);
    run_summary_free(&summary);
}
