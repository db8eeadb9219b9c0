#include "ctl/run/summary_traffic.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/net/resolver_files.h"
#include "common/reason.h"
#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "common/store/usage_file.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/jail/local_names.h"
#include "ctl/log/traffic.h"
#include "ctl/run/run_file.h"
#include "log/model_totals.h"
#include "rules/limit.h"

enum { LISTED_MAX = 20 }; /* in words, for each section */
enum { PROGRAMS_LISTED_MAX = 3 };
enum { WITHHELD_LISTED_MAX = 5 };
enum { HOSTS_MAX = 1 << 20 };

static json_int_t count_of(const json_t *item)
{
    return json_integer_value(json_object_get(item, "count"));
}

static json_int_t unlisted(const json_t *totals, const char *class)
{
    return json_integer_value(json_object_get(json_object_get(totals, "unlisted"), class));
}

/* A limit for one host, say, has no flag. */
static bool run_takes(struct slice flags)
{
    while (flags.length) {
        struct slice word = slice_split(&flags, ' ');

        if (slice_starts_with(word, SLICE("--")) && !run_flag_named(slice_skip(word, 2)))
            return false;
    }
    return true;
}

/* A denied name is never resolved, so the daemon cannot know that its rule will need --private.
 * /etc/hosts can tell without a name leaving the machine. */
static bool needs_private(const json_t *item, struct slice hosts)
{
    struct destination destination = {0};
    struct address address;

    return reason_from_name(slice_of(message_text(item, "reason"))) == REASON_NOT_ALLOWED &&
           authority_parse(slice_of(message_text(item, "destination")), &destination.host,
                           &destination.port, NULL) &&
           !host_is_loopback(&destination.host) &&
           local_names_find(hosts, host_slice(&destination.host), &address) &&
           traffic_is_private(&destination, &address);
}

static void join(struct buffer *all, const char *separator, struct buffer *next)
{
    buffer_printf(all, "%s%s", buffer_length(all) ? separator : "", buffer_text(next));
}

/* A fix for the run's own sandbox becomes "flags", and one for a sandbox that lasts a "fix". */
static void add_cures(json_t *item, const json_t *fixes, const char *sandbox, struct slice hosts)
{
    bool private = needs_private(item, hosts);
    struct buffer flags = {0}, commands = {0}, next = {0};

    for (size_t i = 0; i < json_array_size(fixes); i++) {
        struct fix fix;

        buffer_clear(&next);
        fix_unpack(&fix, slice_of(json_string_value(json_array_get(fixes, i))));
        if (private && slice_equals(fix_sandbox(&fix), slice_of(sandbox)) &&
            !strstr(fix.packed, "\n--private\n"))
            FIX_ADD(&fix, "--private");
        if (fix_format_run_flags(&fix, sandbox, &next) && run_takes(buffer_slice(&next)))
            join(&flags, " ", &next);
        else if (!slice_equals(fix_sandbox(&fix), slice_of(sandbox)) &&
                 fix_format_command(&fix, &next))
            join(&commands, " && ", &next);
    }
    json_object_update_new(
        item, json_pack("{ss? ss?}", "flags", buffer_length(&flags) ? buffer_text(&flags) : NULL,
                        "fix", buffer_length(&commands) ? buffer_text(&commands) : NULL));
    buffer_free(&flags);
    buffer_free(&commands);
    buffer_free(&next);
}

static void add_items(json_t *items, const json_t *totals, const char *class, const char *sandbox)
{
    const json_t *rows = json_object_get(totals, class);
    struct buffer hosts = {0};

    if (json_array_size(rows))
        file_read(AT_FDCWD, HOSTS_FILE, HOSTS_MAX, &hosts, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *item = must(json_deep_copy(json_array_get(rows, i)));

        add_cures(item, json_object_get(item, "fixes"), sandbox, buffer_slice(&hosts));
        json_object_del(item, "fixes");
        if (strcmp(class, "failed") != 0)
            json_object_set_new(item, "would_block", json_boolean(strcmp(class, "blocked") != 0));
        json_array_append_new(items, item);
    }
    buffer_free(&hosts);
}

/* Quoted, so that a name cannot pass for advice. The folder tells a package's script from the
 * package manager, and is left out where it is the run's own. */
static void describe_programs(const json_t *programs, struct buffer *line)
{
    char *start = getcwd(NULL, 0), *own = text_printable_copy(slice_of(start));
    size_t count = json_array_size(programs), length = strlen(own);

    for (size_t i = 0; i < count && i < PROGRAMS_LISTED_MAX; i++) {
        const char *cwd = message_text(json_array_get(programs, i), "cwd");
        bool is_inside = strncmp(cwd, own, length) == 0 && cwd[length] == '/';

        buffer_append(line, i ? SLICE(", ") : SLICE(" from "));
        text_shell_word(line, slice_of(message_text(json_array_get(programs, i), "program")));
        if (*cwd && strcmp(cwd, own) != 0) {
            buffer_append(line, SLICE(" in "));
            text_shell_word(line, slice_of(is_inside ? cwd + length + 1 : cwd));
        }
    }
    if (count > PROGRAMS_LISTED_MAX)
        buffer_append(line, SLICE(" and others"));
    free(start);
    free(own);
}

static void describe_item(struct run_summary *summary, const json_t *item)
{
    const json_t *audited = json_object_get(item, "would_block");
    const char *reason = message_text(item, "reason"), *detail = message_text(item, "detail");
    const char *flags = message_text(item, "flags"), *fix = message_text(item, "fix");
    const char *aim = audited ? "to allow it" : "to get round it";
    struct buffer line = {0};

    buffer_printf(&line, "%s %s (%s",
                  !audited                ? "failed"
                  : json_is_true(audited) ? "would have blocked"
                                          : "blocked",
                  message_text(item, "destination"), *reason ? reason : "refused");
    if (count_of(item) > 1)
        buffer_printf(&line, ", %lld times", (long long)count_of(item));
    buffer_append_byte(&line, ')');
    describe_programs(json_object_get(item, "programs"), &line);
    if (*detail && (!audited || (!*flags && !*fix) ||
                    reason_from_name(slice_of(reason)) == REASON_LEAK_DETECTED))
        buffer_printf(&line, ": %s", detail);
    if (*flags)
        buffer_printf(&line, "; %s: %s", aim, flags);
    if (*fix)
        buffer_printf(&line, "; %s, first run: %s", aim, fix);
    run_summary_note(summary, "%s", buffer_text(&line));
    buffer_free(&line);
}

static void describe_items(struct run_summary *summary, const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items) && i < LISTED_MAX; i++)
        describe_item(summary, json_array_get(items, i));
}

static long long count_undescribed(const json_t *items, json_int_t more)
{
    for (size_t i = LISTED_MAX; i < json_array_size(items); i++)
        more += count_of(json_array_get(items, i));
    return more;
}

/* The daemon's own advice is a flag, which a daemon that `run` starts is never given. */
static void advise_on_issuers(struct run_summary *summary, const json_t *failed,
                              const struct state *state)
{
    for (size_t i = 0; i < json_array_size(failed); i++)
        if (strstr(message_text(json_array_get(failed, i), "detail"), "--upstream-ca")) {
            run_summary_note(summary,
                             "for a daemon that `run` starts, put \"upstream_ca\": [\"FILE\"] in "
                             "%s/" SETTINGS_FILE,
                             state->path);
            return;
        }
}

static void add_withheld(struct run_summary *summary, json_t *notes, const char *sandbox)
{
    size_t count = json_array_size(notes);
    size_t first = count > WITHHELD_LISTED_MAX ? count - WITHHELD_LISTED_MAX : 0;

    if (count)
        run_summary_add(summary, "withheld", json_incref(notes), NULL);
    for (size_t i = first; i < count; i++)
        run_summary_note(summary, "%.*s",
                         SLICE_ARGS(slice_of(json_string_value(json_array_get(notes, i)))));
    if (first)
        run_summary_note(summary, "withheld more; see `egressctl log summary %s --packages`",
                         sandbox);
}

static void add_models(struct run_summary *summary, const json_t *totals)
{
    json_t *models = json_object_get(totals, "models"),
           *tools = json_object_get(totals, "tools_removed"), *value;
    const char *name;
    size_t index;

    run_summary_add(summary, "tools_removed", tools ? json_incref(tools) : json_object(), NULL);
    json_object_foreach (tools, name, value)
        run_summary_note(summary,
                         "took the provider's tool %s out of %lld request%s; to keep it, give the "
                         "model's rule --provider-tool %s",
                         name, json_integer_value(value), json_integer_value(value) == 1 ? "" : "s",
                         name);
    run_summary_add(summary, "models", models ? json_incref(models) : json_array(), NULL);
    json_array_foreach (models, index, value) {
        struct buffer line = {0};

        model_totals_describe(value, &line);
        run_summary_note(summary, "%s", buffer_text(&line));
        buffer_free(&line);
    }
}

void summary_add_troubles(struct run_summary *summary, const json_t *totals,
                          const struct state *state, const char *sandbox)
{
    json_t *blocked = must(json_array()), *failed = must(json_array());
    json_int_t nameless = unlisted(totals, "blocked") + unlisted(totals, "would_block");
    long long more;

    add_withheld(summary, json_object_get(totals, "withheld"), sandbox);
    add_items(blocked, totals, "blocked", sandbox);
    add_items(blocked, totals, "would_block", sandbox);
    add_items(failed, totals, "failed", sandbox);
    run_summary_add(summary, "blocked", blocked, describe_items);
    run_summary_add(summary, "unlisted", json_integer(nameless), NULL);
    if ((more = count_undescribed(blocked, nameless)))
        run_summary_note(summary, "blocked %lld more; see `egressctl log %s --blocked`", more,
                         sandbox);
    run_summary_add(summary, "failed", failed, describe_items);
    run_summary_add(summary, "unlisted_failures", json_integer(unlisted(totals, "failed")), NULL);
    if ((more = count_undescribed(failed, unlisted(totals, "failed"))))
        run_summary_note(summary, "%lld more failed; see `egressctl log %s`", more, sandbox);
    advise_on_issuers(summary, failed, state);
    add_models(summary, totals);
}

void summary_add_usage(struct run_summary *summary, const struct state *state, const char *sandbox)
{
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE], cost[DOLLARS_TEXT_SIZE];
    struct usage usage;
    struct diag diag = {.text = "its sandbox was removed"};

    if (!sandbox_exists(state, sandbox) || !usage_file_read(state, sandbox, &usage, &diag)) {
        run_summary_note(summary, "cannot tell what the command used: %s", diag.text);
        return;
    }
    run_summary_add(summary, "upload", json_integer((json_int_t)usage.upload), NULL);
    run_summary_add(summary, "download", json_integer((json_int_t)usage.download), NULL);
    run_summary_add(summary, "requests", json_integer((json_int_t)usage.requests), NULL);
    run_summary_add(summary, "tokens", json_integer((json_int_t)usage.tokens), NULL);
    run_summary_add(summary, "cost", limit_amount_to_json(LIMIT_COST, usage.cost), NULL);
    run_summary_note(summary, "%s up, %s down, %" PRIu64 " request%s%s%s",
                     size_format(usage.upload, up), size_format(usage.download, down),
                     usage.requests, usage.requests == 1 ? "" : "s", usage.cost ? ", " : "",
                     usage.cost ? dollars_show(usage.cost, cost) : "");
}

bool summary_has_blocks(const json_t *totals)
{
    return json_array_size(json_object_get(totals, "blocked")) || unlisted(totals, "blocked");
}
