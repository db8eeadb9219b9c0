#include "ctl/run/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/store/usage_file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/blocked.h"

enum { LISTED_MAX = 20 };

/* The fix as a command, if it is for a sandbox that outlasts the run. */
static bool format_lasting_fix(const struct blocked *item, const char *sandbox, struct buffer *out)
{
    return !slice_equals(fix_sandbox(&item->fix), slice_of(sandbox)) &&
           fix_format_command(&item->fix, out);
}

static void describe(const struct blocked *item, const char *sandbox, struct buffer *out)
{
    struct buffer cure = {0};

    buffer_printf(out, "%s %s (%s", item->would_block ? "would have blocked" : "blocked",
                  item->destination,
                  *reason_name(item->reason) ? reason_name(item->reason) : "refused");
    if (item->count > 1)
        buffer_printf(out, ", %" PRIu64 " times", item->count);
    buffer_append_byte(out, ')');
    if (fix_format_run_flags(&item->fix, sandbox, &cure))
        buffer_printf(out, "; to allow it: %s", buffer_text(&cure));
    else if (format_lasting_fix(item, sandbox, &cure))
        buffer_printf(out, "; to allow it, first run: %s", buffer_text(&cure));
    buffer_free(&cure);
}

static void print_text(const struct blocked_list *list, const struct usage *usage,
                       const char *sandbox)
{
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE];
    struct buffer line = {0};
    uint64_t more = list->unlisted;

    for (size_t i = 0; i < list->count; i++) {
        if (i >= LISTED_MAX) {
            more += list->items[i].count;
            continue;
        }
        buffer_clear(&line);
        describe(&list->items[i], sandbox, &line);
        notice("%s", buffer_text(&line));
    }
    if (more)
        notice("blocked %" PRIu64 " more; see `egressctl log %s --blocked`", more, sandbox);
    if (usage)
        notice("%s up, %s down, %" PRIu64 " request%s", size_format(usage->upload, up),
               size_format(usage->download, down), usage->requests,
               usage->requests == 1 ? "" : "s");
    buffer_free(&line);
}

static json_t *item_to_json(const struct blocked *item, const char *sandbox)
{
    struct buffer cure = {0};
    const char *flags =
        fix_format_run_flags(&item->fix, sandbox, &cure) ? buffer_text(&cure) : NULL;
    const char *fix = format_lasting_fix(item, sandbox, &cure) ? buffer_text(&cure) : NULL;
    json_t *json = json_pack("{sssssIsbss?ss?}", "destination", item->destination, "reason",
                             reason_name(item->reason), "count", (json_int_t)item->count,
                             "would_block", item->would_block, "flags", flags, "fix", fix);

    buffer_free(&cure);
    return json;
}

static void print_as_json(const struct blocked_list *list, const struct usage *usage,
                          const char *sandbox)
{
    json_t *items = must(json_array());
    json_t *json = must(json_pack("{sssosI}", "sandbox", sandbox, "blocked", items, "unlisted",
                                  (json_int_t)list->unlisted));

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(items, item_to_json(&list->items[i], sandbox));
    if (usage)
        json_object_update_new(json, json_pack("{sIsIsI}", "upload", (json_int_t)usage->upload,
                                               "download", (json_int_t)usage->download, "requests",
                                               (json_int_t)usage->requests));
    json_dumpf(json, stderr, JSON_COMPACT);
    fputc('\n', stderr);
    json_decref(json);
}

void run_summary_print(const struct state *state, const char *sandbox, uint64_t mark, bool json)
{
    struct blocked_list list = {0};
    struct usage usage;
    struct diag diag;
    bool counted = usage_file_read(state, sandbox, &usage, &diag);

    if (!counted)
        warning("cannot tell what the command used: %s", diag.text);
    if (!blocked_since(state, sandbox, mark, &list, &diag))
        warning("cannot tell what was blocked: %s", diag.text);
    (json ? print_as_json : print_text)(&list, counted ? &usage : NULL, sandbox);
    blocked_list_free(&list);
}
