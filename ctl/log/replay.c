/* `egressctl log replay`: judges the logged traffic again, under a candidate policy. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/net/interfaces.h"
#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/log/attempt_count.h"
#include "ctl/log/columns.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "ctl/log/traffic.h"
#include "ctl/rules/policy_file.h"
#include "log/actions.h"

enum { CHANGES_MAX = 10000 };

/* What `policy audit` lets through counts as allowed, on either side. */
enum fate { FATE_BLOCK, FATE_ASK, FATE_ALLOW };

static const char *const fate_names[] = {"block", "ask", "allow"};

/* The attempts of one method on one destination whose fate changes in one way. */
struct change {
    char *key, *host, *method, *path, *actions; /* the last two are of the first of them */
    uint16_t port;
    enum fate was, becomes;
    struct verdict verdict;
    uint64_t count;
};

struct replay {
    struct ruleset rules;
    struct machine machine;
    int64_t now_ms;
    struct table changes;
    struct attempt_count pairing;
    uint64_t unchanged, unlisted;
    struct buffer key;
};

/* False if something other than the policy decided, such as a budget. */
static bool past_fate(const struct record *record, enum fate *fate)
{
    *fate = record->verdict == OUTCOME_BLOCK ? FATE_BLOCK : FATE_ALLOW;
    if (record->reason == REASON_APPROVAL_DENIED || record->reason == REASON_APPROVAL_TIMEOUT)
        *fate = FATE_ASK;
    if (record->verdict == OUTCOME_NONE || record->reason == REASON_BAD_REQUEST)
        return false;
    return *fate != FATE_BLOCK || record->reason == REASON_NOT_ALLOWED ||
           record->reason == REASON_BLOCKED || record->reason == REASON_PRIVATE_ADDRESS;
}

static struct verdict judge_again(const struct replay *replay, const struct log_entry *entry,
                                  struct destination *destination,
                                  const struct api_actions *actions)
{
    const struct record *record = &entry->record;
    struct request_facts facts = traffic_request_facts(record);
    struct question question = {&replay->rules, destination, record->method.length ? &facts : NULL,
                                replay->now_ms};
    struct address address = destination->host.address;

    facts.actions = actions;

    struct verdict verdict = judge(&question);

    /* A rule would read the body, which the log does not have. */
    if (verdict.action != ACTION_DENY && verdict.provisional)
        return (struct verdict){.reason = REASON_UNREADABLE_REQUEST};
    if (!address.family && !address_parse(entry->address, &address)) {
        /* The address is not known, but it was refused; only --private is sure to lift that. */
        if (record->reason == REASON_PRIVATE_ADDRESS && !verdict.allow_private)
            return (struct verdict){.reason = REASON_PRIVATE_ADDRESS};
        return verdict;
    }
    /* Such a client may have given the address first, and an address rule may admit it. */
    if (verdict.action == ACTION_DENY && record->verdict != OUTCOME_BLOCK &&
        (record->via == VIA_TRANSPARENT || record->via == VIA_SOCKS5)) {
        destination->given = address;
        verdict = judge(&question);
    }
    return judge_address(&question, &verdict, &address, &replay->machine);
}

static enum fate new_fate(const struct record *record, struct verdict *verdict, enum fate was)
{
    if (record->mode == MODE_TCP && verdict->action != ACTION_TCP && verdict->action != ACTION_DENY)
        *verdict = (struct verdict){.reason = REASON_PROTOCOL_NOT_ALLOWED};
    if (verdict->action == ACTION_DENY)
        return FATE_BLOCK;
    /* What the same rule held and a person then approved has not changed. */
    if (verdict->action != ACTION_ASK || (was == FATE_ALLOW && verdict->rule[0] &&
                                          slice_equals(record->rule, slice_of(verdict->rule))))
        return FATE_ALLOW;
    return FATE_ASK;
}

static uint64_t *find_count(struct replay *replay, const struct record *record,
                            const struct change *like)
{
    buffer_clear(&replay->key);
    cell_destination(&replay->key, record->host, record->port);
    buffer_printf(&replay->key, " %d%d %.*s", like->was, like->becomes, SLICE_ARGS(record->method));

    struct change *change = table_get(&replay->changes, buffer_slice(&replay->key));

    if (change || replay->changes.count == CHANGES_MAX)
        return change ? &change->count : &replay->unlisted;
    change = xmalloc(sizeof(*change));
    *change = *like;
    change->key = slice_dup(buffer_slice(&replay->key));
    change->host = text_printable_copy(record->host);
    change->port = record->port;
    change->method = text_printable_copy(record->method);
    change->path = text_printable_copy(slice_take(record->path, RECORD_WORD_MAX));
    buffer_clear(&replay->key);
    record_describe_actions(record, &replay->key);
    change->actions = text_printable_copy(slice_take(buffer_slice(&replay->key), RECORD_WORD_MAX));
    table_put(&replay->changes, slice_of(change->key), change);
    return &change->count;
}

static void replay_entry(void *context, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    struct destination destination = {.port = record->port};
    struct replay *replay = context;
    struct change change = {0};
    bool is_message = record->event == EVENT_SEND && record->kind.length;
    bool request = (record->event == EVENT_REQUEST || is_message) && record->method.length;

    if (record->via == VIA_PUBLISHED)
        return; /* no rule concerns it */
    if (request || (record->event == EVENT_CLOSE && record->verdict == OUTCOME_BLOCK &&
                    record->reason == REASON_HOST_MISMATCH))
        attempt_count_take_back(&replay->pairing, record->conn);
    if (record->event == EVENT_CLOSE)
        attempt_count_count(&replay->pairing, record->conn, NULL);
    if ((!request && record->event != EVENT_CONNECT) || !past_fate(record, &change.was) ||
        record->port == 0 || !host_parse(record->host, &destination.host, NULL))
        return;

    struct api_actions actions = {0};

    change.verdict = judge_again(replay, entry, &destination,
                                 record_actions(record, &actions) ? &actions : NULL);
    api_actions_free(&actions);
    change.becomes = new_fate(record, &change.verdict, change.was);

    uint64_t *count =
        change.was == change.becomes ? &replay->unchanged : find_count(replay, record, &change);

    if (request || record->count)
        *count += record_weight(record);
    else
        attempt_count_count(&replay->pairing, record->conn, count);
}

static int by_key(const void *left, const void *right)
{
    return strcmp(((const struct change *)left)->key, ((const struct change *)right)->key);
}

static void print_as_json(const struct replay *replay, const struct change *changes, size_t count,
                          uint64_t changed)
{
    json_t *list = must(json_array());

    for (const struct change *change = changes; change < changes + count; change++) {
        const char *reason = reason_name(change->verdict.reason), *rule = change->verdict.rule;

        json_array_append_new(
            list,
            json_pack("{ss si ss* ss* ss ss ss* ss* sI}", "host", change->host, "port",
                      change->port, "method", *change->method ? change->method : NULL, "path",
                      *change->path ? change->path : NULL, "was", fate_names[change->was],
                      "becomes", fate_names[change->becomes], "reason", *reason ? reason : NULL,
                      "rule", *rule ? rule : NULL, "count", (json_int_t)change->count));
    }
    print_json(json_pack("{sI sI so}", "unchanged", (json_int_t)replay->unchanged, "changed",
                         (json_int_t)changed, "changes", list));
}

static void print_columns(struct replay *replay, const struct change *changes, size_t count)
{
    struct grid *grid = grid_new(
        (const char *const[]){"HOST", "WAS", "BECOMES", "REASON", ">COUNT", "FOR EXAMPLE", NULL});

    for (const struct change *change = changes; change < changes + count; change++) {
        buffer_clear(&replay->key);
        cell_destination(&replay->key, slice_of(change->host), change->port);
        grid_cell(grid, COLOUR_NONE, "%s", buffer_text(&replay->key));
        grid_cell(grid, COLOUR_NONE, "%s", fate_names[change->was]);
        grid_cell(grid, change->becomes == FATE_BLOCK ? COLOUR_RED : COLOUR_YELLOW, "%s",
                  fate_names[change->becomes]);
        grid_cell(grid, COLOUR_NONE, "%s", reason_name(change->verdict.reason));
        grid_cell(grid, COLOUR_NONE, "%" PRIu64, change->count);
        grid_cell(grid, COLOUR_NONE, "%s %s", *change->method ? change->method : "a connection",
                  *change->actions ? change->actions : change->path);
    }
    grid_print(grid, stdout);
    putchar('\n');
}

static int report(struct replay *replay, bool json)
{
    struct change *changes = xcalloc(replay->changes.count + 1, sizeof(*changes));
    uint64_t changed = replay->unlisted;
    size_t count = 0, cursor = 0;

    for (const struct change *change; (change = table_next(&replay->changes, &cursor));) {
        changed += change->count;
        if (change->count)
            changes[count++] = *change;
    }
    qsort(changes, count, sizeof(*changes), by_key);
    if (json)
        print_as_json(replay, changes, count, changed);
    else if (count)
        print_columns(replay, changes, count);
    if (!json)
        printf("%" PRIu64 " of %" PRIu64 " verdicts would change.\n", changed,
               changed + replay->unchanged);
    if (replay->unlisted)
        warning("%" PRIu64 " changes are not listed; narrow them with --host", replay->unlisted);
    free(changes);
    return changed ? EXIT_REFUSED : EXIT_DONE;
}

static void change_free(void *value)
{
    struct change *change = value;

    free(change->key);
    free(change->host);
    free(change->method);
    free(change->path);
    free(change->actions);
    free(change);
}

static struct policy *read_policy(const char *path, struct diag *diag)
{
    struct buffer text = {0};
    struct policy *policy = NULL;

    if (file_read_input(path, POLICY_MAX_BYTES, &text, diag)) {
        policy = policy_compile(buffer_slice(&text), diag);
        if (!policy)
            diag_prefix(diag, "%s", file_input_name(path));
    }
    buffer_free(&text);
    return policy;
}

static int run_replay(const struct invocation *invocation, const struct filter *filter,
                      const struct policy *policy)
{
    const struct state *state = &invocation->state;
    struct replay replay = {.rules = {.sandbox = "", .policy = policy}, .now_ms = clock_wall_ms()};
    struct sandbox_spec spec;
    struct ruleset *parent = NULL;
    struct address *own = NULL;
    struct diag diag;

    if (filter->sandbox && sandbox_load(state, filter->sandbox, &spec, NULL) && spec.extends[0]) {
        parent = policy_file_ruleset(state, spec.extends, NULL, &diag);
        if (!parent)
            return fail_with(EXIT_USAGE, &diag);
    }
    replay.rules.parent = parent;
    interfaces_addresses(&own, &replay.machine.address_count, NULL);
    replay.machine.addresses = own;

    int status = filter_scan(filter, state, replay_entry, &replay, &diag)
                     ? report(&replay, invocation->json)
                     : fail_with(EXIT_REFUSED, &diag);

    policy_file_ruleset_free(parent);
    free(own);
    table_free(&replay.changes, change_free);
    attempt_count_free(&replay.pairing);
    buffer_free(&replay.key);
    return status;
}

int log_command_replay(struct invocation *invocation)
{
    struct filter filter;
    struct diag diag;
    struct policy *policy = filter_parse_own(&filter, invocation, invocation->operands[1], &diag)
                                ? read_policy(invocation->operands[0], &diag)
                                : NULL;
    int status = policy ? run_replay(invocation, &filter, policy) : fail_with(EXIT_USAGE, &diag);

    policy_free(policy);
    filter_free(&filter);
    return status;
}
