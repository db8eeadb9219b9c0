/* Holds requests to package registries to the options of their rules, and lets only a canonical
 * request through. Refusing a download is the boundary. The filtering of an index only helps a
 * resolver to choose what will pass, so an index that cannot be read goes on as it is. */
#include "proxy/stages/stages.h"

#include "proxy/core/gate.h"
#include "proxy/stages/api_exchange.h"
#include "proxy/stages/package_head.h"
#include "proxy/stages/release_lookup.h"
#include "rules/rule.h"

struct packages {
    struct stage stage;
    struct release_lookup lookup;
    bool has_passed, lost_credentials;
    bool asked_for_times; /* the index will come in the form that has them */
    struct http_head *response;
    struct buffer withheld; /* in words */
    /* For the log, where a more specific rule has let the request through unread. */
    struct api_actions actions;
    struct buffer packed;
};

/* The rules as they are now. It lasts for one operation, and points into itself. */
struct view {
    struct request_facts facts;
    struct question question;
    struct api_request request;
    struct package_rules rules;
    const struct releases *releases; /* while an index is filtered */
    struct refusal refusal;
};

static struct packages *packages_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct packages, stage);
}

/* False if no registry's rule has a say. Free `view->rules` either way. */
static bool look(struct view *view, const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;

    view->question = gate_question(flow->client, &flow->destination, flow, &view->facts);
    if (!package_rules_find(&view->rules, &view->question))
        return false;
    view->request = api_request_of((struct exchange *)exchange);
    view->request.prefix_length = view->rules.prefix_length;
    return package_rules_apply(&view->rules, &view->request);
}

static bool look_and_read(struct view *view, const struct exchange *exchange)
{
    return look(view, exchange) && package_rules_read(&view->rules, &view->request, &view->refusal);
}

static bool is_used_by(const struct sandbox *sandbox)
{
    for (const struct ruleset *level = &sandbox->rules; level; level = level->parent) {
        size_t count = 0;
        const struct rule *rules =
            policy_has_apis(level->policy) ? policy_rules(level->policy, &count) : NULL;

        for (size_t i = 0; i < count; i++)
            if (package_registry_of(rule_api(&rules[i])))
                return true;
    }
    return false;
}

/* A fetch is one of this stage's own, and canonical already. */
static enum stage_need need(const struct exchange *exchange)
{
    struct view view;

    if (exchange->is_fetch)
        return STAGE_UNNEEDED;

    bool applies = look(&view, exchange);

    package_rules_free(&view.rules);
    return applies ? STAGE_REQUIRED : STAGE_UNNEEDED;
}

static const char *accept_for(const struct package_rules *rules, const struct http_head *request)
{
    const struct package_registry *registry = rules->registry;

    if (rules->asked.resource != PACKAGE_INDEX)
        return "*/*";
    return registry->choose_accept
               ? registry->choose_accept(http_fields_get(&request->fields, SLICE("accept")),
                                         package_rules_need_times(rules))
               : registry->accept_times;
}

/* An index needs another only if the client cannot take the form that has the times. */
static bool needs_lookup(const struct package_rules *rules, const struct http_head *request)
{
    if (rules->asked.resource == PACKAGE_FILE)
        return buffer_length(&rules->asked.listing) || package_rules_need_times(rules);
    return package_rules_need_times(rules) &&
           accept_for(rules, request) != rules->registry->accept_times;
}

static bool check_file(const struct package_rules *rules, const struct cached_index *index,
                       struct refusal *refusal)
{
    const char *cause = index ? index->failure : "the rules have changed";
    struct slice listing = buffer_slice(&rules->asked.listing);
    int64_t published_ms = 0;

    if (rules->asked.resource != PACKAGE_FILE)
        return true;
    if (!cause && listing.length && !releases_find(&index->releases, listing, &published_ms))
        return refusal_set(refusal, REASON_NOT_ALLOWED, "the index of %.*s does not list that file",
                           SLICE_ARGS(buffer_slice(&rules->asked.name)));
    if (!cause)
        releases_find(&index->releases, buffer_slice(&rules->asked.key), &published_ms);
    return package_rules_check_age(rules, published_ms, cause, refusal) &&
           (!cause || !listing.length ||
            refusal_set(refusal, REASON_NOT_ALLOWED,
                        "only a file that its package's index lists may be fetched, and %s",
                        cause));
}

static void make_canonical(struct packages *packages, const struct package_rules *rules)
{
    struct exchange *exchange = packages->stage.exchange;
    struct http_head *request = &exchange->request;
    struct slice codings = http_fields_get(&request->fields, SLICE("accept-encoding"));
    struct package_head wanted = {
        .to = &exchange->flow.destination,
        .tls = exchange->tls,
        .path = buffer_slice(&rules->asked.path),
        .accept = accept_for(rules, request),
        .gzip = rules->asked.resource != PACKAGE_FILE && codings.length &&
                memmem(codings.data, codings.length, "gzip", 4),
    };

    packages->asked_for_times = wanted.accept == rules->registry->accept_times;
    packages->lost_credentials = !package_head_write(exchange, &wanted, request);
    packages->has_passed = true;
}

static enum stage_result judge_request(struct packages *packages, struct view *view)
{
    struct stage *stage = &packages->stage;
    struct package_rules *rules = &view->rules;

    if (!package_rules_read(rules, &view->request, &view->refusal))
        return stage_refuse(stage, &view->refusal);
    if (!stage->exchange->flow.actions && !packages->actions.api)
        api_read(api_bit(&rules->registry->api), &view->request, &packages->actions, NULL);
    if (!package_rules_check_lock(rules, &view->refusal))
        return stage_refuse(stage, &view->refusal);
    if (!needs_lookup(rules, &stage->exchange->request))
        release_lookup_free(&packages->lookup);
    else if (release_lookup_step(&packages->lookup, stage, rules) != STAGE_NEXT)
        return STAGE_WAIT;
    if (!check_file(rules, packages->lookup.found, &view->refusal))
        return stage_refuse(stage, &view->refusal);
    make_canonical(packages, rules);
    return STAGE_NEXT;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    enum stage_result result = STAGE_NEXT;
    struct view view;

    (void)request, (void)plan;
    if (look(&view, stage->exchange)) {
        result = judge_request(packages_of(stage), &view);
    } else {
        release_lookup_free(&packages_of(stage)->lookup);
        stage_step_aside(stage);
    }
    package_rules_free(&view.rules);
    return result;
}

static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    struct packages *packages = packages_of(stage);
    struct view view;

    if (!packages->has_passed)
        return STAGE_NEXT;
    if (packages->lost_credentials && (response->status == 401 || response->status == 403))
        return stage_refuse_because(
            stage, REASON_SECRET_REQUIRED,
            "%s answered %u, and had not been sent the request's credentials: a registry's rule "
            "passes only the placeholder of a secret for it",
            stage->exchange->flow.destination.host.text, response->status);
    http_fields_remove(&response->fields, SLICE("accept-ranges"));
    if (look_and_read(&view, stage->exchange) && view.rules.asked.resource == PACKAGE_INDEX &&
        response->status == 200 && response->framing != FRAMING_NONE &&
        (view.rules.registry->lists_paths || package_rules_withhold(&view.rules)))
        *plan = (struct body_plan){BODY_HOLD, PACKAGE_INDEX_MAX, .name = "a package's index"};
    packages->response = response;
    package_rules_free(&view.rules);
    return STAGE_NEXT;
}

static struct objection weigh_release(void *context, struct slice version, struct slice key)
{
    const struct view *view = context;
    int64_t published_ms;

    releases_find(view->releases, key, &published_ms);
    return package_rules_weigh(&view->rules, version, published_ms);
}

/* No cache may keep the answer: it would outlast the rule, and the wait for a release. */
static void mark_filtered(struct packages *packages, const struct package_rules *rules,
                          const struct index_filter *filter)
{
    static const char *const validators[] = {"etag", "last-modified", "expires", "age"};
    struct http_fields *fields = &packages->response->fields;
    struct buffer notice = {0};

    for (size_t i = 0; i < COUNT_OF(validators); i++)
        http_fields_remove(fields, slice_of(validators[i]));
    http_fields_set(fields, SLICE("Cache-Control"), SLICE("no-store"));
    /* That a lock file leaves out most versions is no news. */
    if (filter->mildest.reason == REASON_PACKAGE_NOT_LOCKED)
        return;
    buffer_printf(&packages->withheld,
                  "withheld from %.*s: ", SLICE_ARGS(buffer_slice(&rules->asked.name)));
    index_filter_describe(filter, &packages->withheld);
    buffer_printf(&notice, "Egress policy %s", buffer_text(&packages->withheld));
    if (rules->registry == &npm_registry)
        http_fields_set(fields, SLICE("npm-notice"), buffer_slice(&notice));
    buffer_free(&notice);
}

static enum stage_result filter_index(struct packages *packages, struct view *view,
                                      const struct package_index *index)
{
    struct index_filter filter = {.weigh = weigh_release, .context = view};
    enum stage_result result = STAGE_NEXT;

    if (package_rules_withhold(&view->rules))
        view->rules.registry->filter_index(index, &filter);
    if (filter.nothing_left) {
        package_rules_explain_empty(&view->rules, &filter, &view->refusal);
        result = stage_refuse(&packages->stage, &view->refusal);
    } else if (filter.edits.count) {
        edits_apply(&filter.edits, stage_edit_held(&packages->stage));
        mark_filtered(packages, &view->rules, &filter);
    }
    index_filter_free(&filter);
    return result;
}

static enum stage_result on_index(struct stage *stage, struct slice text, bool last)
{
    struct packages *packages = packages_of(stage);
    struct package_index index = {text, http_path(&stage->exchange->request)};
    enum stage_result result = STAGE_NEXT;
    struct releases releases = {0};
    struct view view;

    if (!last)
        return STAGE_MORE;
    if (look_and_read(&view, stage->exchange) && view.rules.asked.resource == PACKAGE_INDEX &&
        view.rules.registry->read_index(&index, &releases, NULL)) {
        releases_sort(&releases);
        if (packages->asked_for_times)
            release_lookup_share(&packages->lookup, stage, &view.rules, &releases);
        view.releases = packages->lookup.found ? &packages->lookup.found->releases : &releases;
        result = filter_index(packages, &view, &index);
    }
    releases_free(&releases);
    package_rules_free(&view.rules);
    return result;
}

static enum stage_result pass_unread(struct stage *stage, enum body_fault fault,
                                     const struct refusal *why)
{
    (void)stage, (void)fault, (void)why;
    return STAGE_NEXT;
}

/* A request that still waits is judged when it goes on. */
static void review(struct stage *stage)
{
    struct packages *packages = packages_of(stage);
    struct view view;

    if (!packages->has_passed)
        return;
    if (look(&view, stage->exchange) &&
        !(package_rules_read(&view.rules, &view.request, &view.refusal) &&
          package_rules_check_lock(&view.rules, &view.refusal) &&
          check_file(&view.rules, packages->lookup.found, &view.refusal))) {
        view.refusal.reason = REASON_REVOKED;
        stage_refuse(stage, &view.refusal);
    }
    package_rules_free(&view.rules);
}

static void add_to_record(struct stage *stage, struct record *record)
{
    struct packages *packages = packages_of(stage);

    if (packages->actions.api)
        api_add_to_record(&packages->actions, record, &packages->packed);
    if (record->event != EVENT_REQUEST || record->reason)
        return;
    if (buffer_length(&packages->withheld)) {
        record->kind = SLICE(RECORD_KIND_WITHHELD);
        record->detail = buffer_slice(&packages->withheld);
    } else if (packages->lost_credentials && record->status >= 400) {
        record->detail =
            SLICE("its credentials were not a secret's placeholder, and were not sent");
    }
}

static void close_packages(struct stage *stage)
{
    struct packages *packages = packages_of(stage);

    release_lookup_free(&packages->lookup);
    buffer_free(&packages->withheld);
    api_actions_free(&packages->actions);
    buffer_free(&packages->packed);
}

const struct stage_ops packages_stage = {
    .name = "the check of packages",
    .size = sizeof(struct packages),
    .used_by = is_used_by,
    .need = need,
    .request = {.head = on_request},
    .response = {.head = on_response, .data = on_index, .unreadable = pass_unread},
    .review = review,
    .log = add_to_record,
    .close = close_packages,
};
