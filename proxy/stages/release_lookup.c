#include "proxy/stages/release_lookup.h"

#include <inttypes.h>

#include "proxy/stages/package_head.h"

/* The request that fetches may be on another thread, so those that wait look again and again. */
enum { LOOK_AGAIN_MS = 20, PATIENCE_MS = 2 * 60 * 1000 };

static void locate_index(struct release_lookup *lookup, const struct package_rules *rules)
{
    const struct exchange *exchange = lookup->stage->exchange;
    const struct package_settings *named = package_rules_index(rules);
    const struct package_registry *registry = rules->registry;

    lookup->to = exchange->flow.destination;
    lookup->tls = exchange->tls;
    if (rules->asked.resource == PACKAGE_INDEX) {
        buffer_append(&lookup->path, buffer_slice(&rules->asked.path));
        return;
    }
    if (named) {
        lookup->to = (struct destination){.host = named->index_host, .port = named->index_port};
        lookup->tls = named->index_tls;
        buffer_append(&lookup->path, buffer_slice(&named->index_folder));
    } else if (slice_equals(host_slice(&lookup->to.host), slice_of(registry->files_host))) {
        lookup->to = (struct destination){.port = 443};
        host_parse(slice_of(registry->index_host), &lookup->to.host, NULL);
        lookup->tls = true;
    } else {
        buffer_append(&lookup->path,
                      slice_take(buffer_slice(&rules->asked.path), rules->prefix_length));
    }
    buffer_append(&lookup->path, slice_of(named ? "" : registry->index_folder));
    registry->index_path(buffer_slice(&rules->asked.name), &lookup->path);
}

static void on_timer(struct timer *timer)
{
    stage_resume(CONTAINER_OF(timer, struct release_lookup, timer)->stage, UPLOAD);
}

/* A client that gave an address may be talking to another server of the same name. */
static void begin(struct release_lookup *lookup, struct stage *stage,
                  const struct package_rules *rules)
{
    struct loop *loop = stage->exchange->flow.worker->loop;
    const struct destination *to = &lookup->to;
    char given[ADDRESS_TEXT_SIZE];

    lookup->stage = stage;
    lookup->deadline_ms = loop_now_ms(loop) + PATIENCE_MS;
    timer_init(&lookup->timer, loop, on_timer);
    locate_index(lookup, rules);
    buffer_printf(&lookup->query.key, "%" PRIu64 " %s %d %s %u %s %s", stage_sandbox(stage)->id,
                  rules->registry->api.name, lookup->tls, to->host.text, to->port,
                  to->given.family ? address_format(&to->given, given) : "",
                  buffer_text(&lookup->path));
}

static enum stage_result start_fetch(struct release_lookup *lookup,
                                     const struct package_registry *registry)
{
    struct http_head request = {.version = HTTP_1_1, .method = SLICE("GET")};
    struct package_head wanted = {&lookup->to, lookup->tls, buffer_slice(&lookup->path),
                                  registry->accept_times, .gzip = true};

    package_head_write(lookup->stage->exchange, &wanted, &request);
    timer_set(&lookup->timer,
              lookup->deadline_ms - loop_now_ms(lookup->stage->exchange->flow.worker->loop));
    return stage_fetch(lookup->stage, &lookup->fetch, &lookup->to, lookup->tls, &request,
                       PACKAGE_INDEX_MAX);
}

static bool read_answer(const struct release_lookup *lookup,
                        const struct package_registry *registry, struct releases *releases,
                        struct diag *diag)
{
    const struct fetch *fetch = &lookup->fetch;
    struct package_index index = {buffer_slice(&fetch->body), buffer_slice(&lookup->path)};

    if (!fetch->done)
        return diag_set(diag, "it took too long");
    if (fetch->failure.reason)
        return diag_set(diag, "%s", fetch->failure.message);
    if (fetch->response.status != 200)
        return diag_set(diag, "the answer was %u%s", fetch->response.status,
                        fetch->response.status == 404
                            ? "; if the registry has it elsewhere, see --package-index"
                            : "");
    return registry->read_index(&index, releases, diag);
}

static void finish(struct release_lookup *lookup, const struct package_registry *registry)
{
    struct releases releases = {0};
    struct diag diag;
    bool ok = read_answer(lookup, registry, &releases, &diag);

    if (!ok) {
        releases_free(&releases);
        diag_prefix(&diag, "the index at %s%s could not be read", lookup->to.host.text,
                    buffer_text(&lookup->path));
    }
    fetch_free(&lookup->fetch);
    releases_sort(&releases);
    lookup->found = release_cache_put(&lookup->query, &releases, ok ? NULL : diag.text);
}

enum stage_result release_lookup_step(struct release_lookup *lookup, struct stage *stage,
                                      const struct package_rules *rules)
{
    if (!lookup->stage)
        begin(lookup, stage, rules);

    bool is_late = loop_now_ms(stage->exchange->flow.worker->loop) >= lookup->deadline_ms;

    if (!lookup->found && !lookup->query.has_claim) {
        lookup->found = release_cache_get(&lookup->query, buffer_slice(&rules->asked.key));
        if (lookup->query.has_claim && !is_late)
            return start_fetch(lookup, rules->registry);
    }
    if (!lookup->found && (lookup->fetch.done || is_late))
        finish(lookup, rules->registry);
    if (lookup->found) {
        timer_stop(&lookup->timer);
        return STAGE_NEXT;
    }
    timer_set(&lookup->timer, LOOK_AGAIN_MS);
    return STAGE_WAIT;
}

void release_lookup_share(struct release_lookup *lookup, struct stage *stage,
                          const struct package_rules *rules, struct releases *releases)
{
    release_lookup_free(lookup);
    begin(lookup, stage, rules);
    lookup->found = release_cache_put(&lookup->query, releases, NULL);
}

void release_lookup_free(struct release_lookup *lookup)
{
    if (!lookup->stage)
        return;
    timer_stop(&lookup->timer);
    fetch_free(&lookup->fetch);
    release_cache_drop(lookup->found);
    release_query_free(&lookup->query);
    buffer_free(&lookup->path);
    *lookup = (struct release_lookup){0};
}
