#include "ctl/log/traffic.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/net/interfaces.h"
#include "common/text.h"
#include "log/actions.h"
#include "rules/path_glob.h"
#include "rules/rule.h"

/* Stands for the paths that were not kept. No rule for particular paths is likely to fit it. */
#define ANY_PATH "/any/other/path"

struct request_facts traffic_request_facts(const struct record *record)
{
    struct slice target = record->path;

    return (struct request_facts){
        .method = record->method,
        .path = target.length ? slice_split(&target, '?') : SLICE(ANY_PATH),
        .has_upgrade = record->status == 101,
    };
}

bool traffic_is_private(const struct destination *destination, const struct address *address)
{
    struct policy *policy = policy_empty();
    struct ruleset rules = {.sandbox = "", .policy = policy};
    struct question question = {.rules = &rules, .destination = destination};
    struct verdict allowed = {.action = ACTION_ALLOW};
    struct machine machine = {0};
    struct address *own = NULL;

    interfaces_addresses(&own, &machine.address_count, NULL);
    machine.addresses = own;

    bool refused = judge_address(&question, &allowed, address, &machine).action == ACTION_DENY;

    free(own);
    policy_free(policy);
    return refused;
}

static struct visit *find_visit(struct traffic *traffic, const struct record *record)
{
    struct destination destination = {.port = record->port};
    char name[AUTHORITY_TEXT_SIZE];

    if (record->port == 0 || !host_parse(record->host, &destination.host, NULL))
        return NULL;
    authority_format(&destination.host, destination.port, name);

    struct visit *visit = table_get(&traffic->by_name, slice_of(name));

    if (visit)
        return visit;
    /* A sandbox can make up any number of refused names, which must not crowd out the others. */
    if (traffic->by_name.count >=
        TRAFFIC_DESTINATIONS_MAX / (record->verdict == OUTCOME_BLOCK ? 2 : 1)) {
        traffic->incomplete = true;
        return NULL;
    }
    visit = xmalloc(sizeof(*visit));
    *visit = (struct visit){.destination = destination,
                            .passed.by_method = must(json_object()),
                            .upgraded.by_method = must(json_object()),
                            .refused.by_method = must(json_object())};
    memcpy(visit->name, name, sizeof(name));
    table_put(&traffic->by_name, slice_of(visit->name), visit);
    return visit;
}

/* Only such a path can be written as a glob that matches nothing else. */
static bool is_literal(struct slice path)
{
    for (size_t i = 0; i < path.length; i++)
        if (path.data[i] <= ' ' || path.data[i] > '~' || strchr("*\\#", path.data[i]))
            return false;
    return path.length <= GLOB_MAX && slice_starts_with(path, SLICE("/"));
}

static bool is_method(struct slice method)
{
    for (size_t i = 0; i < method.length; i++)
        if ((method.data[i] < 'A' || method.data[i] > 'Z') && (i == 0 || method.data[i] != '-'))
            return false;
    return method.length > 0 && method.length <= METHOD_MAX;
}

static void add_action(struct traffic *traffic, struct visit *visit, const struct record *record,
                       const struct api *api, const struct api_action *action)
{
    struct slice path = traffic_request_facts(record).path;
    bool refused = record->verdict == OUTCOME_BLOCK;

    for (size_t i = 0; i < visit->action_count; i++) {
        const struct seen_action *seen = &visit->actions[i];

        if (seen->refused == refused && seen->actions.api == api &&
            api_action_equals(seen->actions.at, action) &&
            (api->claims || slice_equals(slice_of(seen->path), path)))
            return;
    }
    if (visit->action_count == TRAFFIC_ACTIONS_MAX || !is_literal(path) ||
        traffic->path_count >= TRAFFIC_ALL_PATHS_MAX) {
        traffic->incomplete = true;
        return;
    }
    visit->actions =
        xreallocarray(visit->actions, visit->action_count + 1, sizeof(*visit->actions));

    struct seen_action *seen = &visit->actions[visit->action_count++];

    *seen = (struct seen_action){{.api = api}, slice_dup(record->method), slice_dup(path), refused};
    api_actions_add(&seen->actions, action, NULL);
    traffic->path_count++;
}

/* False if the request was not read as an API. Installing takes any package, and talking to a model
 * goes by path as well as by name, so those count as plain requests. */
static bool add_actions(struct traffic *traffic, struct visit *visit, const struct record *record)
{
    struct api_actions actions = {0};
    bool known = record_actions(record, &actions) && !actions.api->options;

    for (size_t i = 0; known && i < actions.count; i++)
        add_action(traffic, visit, record, actions.api, &actions.at[i]);
    traffic->incomplete |= record->actions_omitted > 0;
    api_actions_free(&actions);
    return known;
}

static void add_request(struct traffic *traffic, struct requests *requests,
                        const struct record *record)
{
    struct slice method = record->method, path = traffic_request_facts(record).path;
    json_t *paths = json_object_getn(requests->by_method, method.data, method.length);

    if (!paths &&
        (!is_method(method) || json_object_size(requests->by_method) == TRAFFIC_METHODS_MAX)) {
        traffic->incomplete = true;
        return;
    }
    if (!paths) {
        paths = must(json_object());
        json_object_setn_new(requests->by_method, method.data, method.length, paths);
    }
    if (json_object_getn(paths, path.data, path.length))
        return;
    if (record->path.length == 0 || !is_literal(path) ||
        requests->path_count == TRAFFIC_PATHS_MAX || traffic->path_count >= TRAFFIC_ALL_PATHS_MAX)
        path = SLICE("");
    requests->path_count += path.length > 0;
    traffic->path_count += path.length > 0;
    json_object_setn_new(paths, path.data, path.length, json_true());
}

static bool is_policy_reason(enum reason reason)
{
    return reason == REASON_NOT_ALLOWED || reason == REASON_BLOCKED ||
           reason == REASON_PRIVATE_ADDRESS || reason == REASON_APPROVAL_DENIED ||
           reason == REASON_APPROVAL_TIMEOUT || reason == REASON_PROTOCOL_NOT_ALLOWED;
}

static void add_refusal(struct traffic *traffic, struct visit *visit, const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    visit->refusal = record->reason;
    if (entry->fix_command.length) {
        fix_unpack(&visit->fix, record->fix);
        free(visit->fix_command);
        visit->fix_command = text_printable_copy(entry->fix_command);
    }
    if (record->method.length && !add_actions(traffic, visit, record))
        add_request(traffic, &visit->refused, record);
}

void traffic_add(struct traffic *traffic, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    bool refused = record->verdict == OUTCOME_BLOCK;
    struct address address;
    struct visit *visit;

    if (record->event == EVENT_APPROVAL && (visit = find_visit(traffic, record)))
        visit->held = true;
    if (record->event > EVENT_CLOSE || record->verdict == OUTCOME_NONE ||
        (refused && !is_policy_reason(record->reason)))
        return;

    visit = find_visit(traffic, record);
    if (visit && refused)
        add_refusal(traffic, visit, entry);
    if (!visit || refused)
        return;
    visit->connected = true;
    visit->rejected_ca |= record->reason == REASON_CLIENT_REJECTED_CA;
    if (record->mode == MODE_TCP || (record->mode == MODE_BYPASS && !visit->tunnel))
        visit->tunnel = record->mode;
    /* A `send` record may be followed by a refusal, so it is the request's end that counts. */
    if (record->event == EVENT_SEND && record->kind.length)
        add_actions(traffic, visit, record);
    if (record->event == EVENT_REQUEST && record->method.length &&
        record->reason != REASON_BAD_REQUEST && !add_actions(traffic, visit, record))
        add_request(traffic, record->status == 101 ? &visit->upgraded : &visit->passed, record);
    if (!visit->address.family && address_parse(entry->address, &address))
        visit->address = address;
}

static int by_name(const void *left, const void *right)
{
    return strcmp((*(struct visit *const *)left)->name, (*(struct visit *const *)right)->name);
}

void traffic_sort(struct traffic *traffic)
{
    size_t cursor = 0;

    traffic->visits = (struct visit **)xcalloc(traffic->by_name.count + 1, sizeof(void *));
    for (struct visit *visit; (visit = table_next(&traffic->by_name, &cursor));)
        traffic->visits[traffic->count++] = visit;
    qsort((void *)traffic->visits, traffic->count, sizeof(void *), by_name);
}

static void visit_free(void *value)
{
    struct visit *visit = value;

    json_decref(visit->passed.by_method);
    json_decref(visit->upgraded.by_method);
    json_decref(visit->refused.by_method);
    for (size_t i = 0; i < visit->action_count; i++) {
        api_actions_free(&visit->actions[i].actions);
        free(visit->actions[i].method);
        free(visit->actions[i].path);
    }
    free(visit->actions);
    free(visit->fix_command);
    free(visit);
}

void traffic_free(struct traffic *traffic)
{
    table_free(&traffic->by_name, visit_free);
    free((void *)traffic->visits);
}

bool visit_has_actions(const struct visit *visit, bool refused)
{
    for (size_t i = 0; i < visit->action_count; i++)
        if (visit->actions[i].refused == refused)
            return true;
    return false;
}

bool visit_passed(const struct visit *visit)
{
    return visit_has_actions(visit, false) || json_object_size(visit->passed.by_method) > 0 ||
           json_object_size(visit->upgraded.by_method) > 0 ||
           (visit->connected &&
            ((!visit->refusal && !visit->held) || (visit->tunnel && visit->address.family)));
}

static struct verdict ask(const struct visit *visit, const struct policy *policy,
                          const struct request_facts *request)
{
    struct ruleset rules = {.sandbox = "", .policy = policy};
    struct question question = {&rules, &visit->destination, request, clock_wall_ms()};
    struct verdict verdict = judge(&question);

    return visit->address.family ? judge_address(&question, &verdict, &visit->address, NULL)
                                 : verdict;
}

/* True if any of the requests gets that answer. */
static bool any_request(const struct visit *visit, const struct requests *requests,
                        const struct policy *policy, bool admitted)
{
    const char *method, *path;
    json_t *paths, *unused;

    json_object_foreach (requests->by_method, method, paths) {
        json_object_foreach (paths, path, unused) {
            struct request_facts request = {
                .method = slice_of(method),
                .path = slice_of(*path ? path : ANY_PATH),
                .has_upgrade = requests == &visit->upgraded,
            };

            if ((ask(visit, policy, &request).action >= ACTION_TCP) == admitted)
                return true;
        }
    }
    return false;
}

static bool any_action(const struct visit *visit, bool refused, const struct policy *policy,
                       bool admitted)
{
    for (size_t i = 0; i < visit->action_count; i++) {
        const struct seen_action *seen = &visit->actions[i];
        struct request_facts request = {slice_of(seen->method), slice_of(seen->path),
                                        .actions = &seen->actions};

        if (seen->refused == refused &&
            (ask(visit, policy, &request).action >= ACTION_TCP) == admitted)
            return true;
    }
    return false;
}

bool visit_is_admitted(const struct visit *visit, const struct policy *policy)
{
    enum action action = ask(visit, policy, NULL).action;

    if (visit->tunnel)
        return action == ACTION_TCP || (action == ACTION_BYPASS && visit->tunnel == MODE_BYPASS);
    return action >= ACTION_TCP && !any_request(visit, &visit->passed, policy, false) &&
           !any_request(visit, &visit->upgraded, policy, false) &&
           !any_action(visit, false, policy, false);
}

bool visit_refusal_is_lifted(const struct visit *visit, const struct policy *policy)
{
    if (!visit->refusal)
        return false;
    if (json_object_size(visit->refused.by_method) == 0 && !visit_has_actions(visit, true))
        return ask(visit, policy, NULL).action >= ACTION_TCP;
    return any_request(visit, &visit->refused, policy, true) ||
           any_action(visit, true, policy, true);
}
