#include "proxy/supervisor/old_proxies.h"

#include <signal.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/units.h"
#include "proxy/supervisor/supervisor.h"

/* One that takes longer to answer would hold up every change, with its flows still open. */
enum { PATIENCE_MS = 30000 };

/* The requests that they are sent too. Some stand only if this daemon's process accepted them. */
static const struct {
    const char *op;
    bool may_be_refused;
} repeated[] = {
    {"sandbox", false}, {"drop", false},         {"machine", false},
    {"publish", false}, {"resolver", false},     {"policy", true},
    {"secrets", true},  {"leak_patterns", true}, {"prices", true},
};

/* A request on its way to one of them. */
struct order {
    struct old_proxy *proxy;
    struct completion *waiting; /* or NULL */
    json_t *json;
};

static void send_order(struct old_proxy *proxy, struct proxy_request request,
                       struct completion *waiting);

static void send_op(struct old_proxy *proxy, const char *op, const char *name,
                    struct completion *waiting)
{
    send_order(proxy, (struct proxy_request){.json = json_pack("{ss ss*}", "op", op, "name", name)},
               waiting);
}

/* An earlier release may not know a new kind of rule. It must not go on under the old ones. */
static void cut_flows(const struct order *order, const char *fault)
{
    struct old_proxy *proxy = order->proxy;
    const char *name = message_text(order->json, "name");

    supervisor_report(
        proxy->all->supervisor, "error",
        "the old proxy process %d cannot follow a change, so its flows%s%s are cut: %s", proxy->pid,
        *name ? " in " : "", name, fault);
    if (*name) {
        send_op(proxy, "drop", name, order->waiting);
        send_op(proxy, "publish", NULL, order->waiting);
    } else {
        kill(proxy->pid, SIGKILL);
    }
}

static void on_order_done(void *owner, struct completion *completion)
{
    struct order *order = owner;
    struct old_proxy *proxy = order->proxy;

    if (completion->faults && !completion->interrupted)
        cut_flows(order, completion->fault.text);
    if (completion->interrupted || TAILQ_EMPTY(&proxy->link.asked))
        timer_stop(&proxy->patience);
    else
        timer_set(&proxy->patience, PATIENCE_MS);
    if (order->waiting)
        completion_release(order->waiting);
    json_decref(order->json);
    free(order);
}

/* The end of the process is no fault of `waiting`: its flows have ended too. */
static void send_order(struct old_proxy *proxy, struct proxy_request request,
                       struct completion *waiting)
{
    struct order *order = xmalloc(sizeof(*order));
    struct completion *completion = completion_new(on_order_done, order);

    *order = (struct order){proxy, waiting && !proxy->all->held ? completion_hold(waiting) : NULL,
                            json_incref(request.json)};
    if (!proxy->patience.due_ms)
        timer_set(&proxy->patience, PATIENCE_MS);
    proxy_link_send(&proxy->link, completion, &request);
    completion_release(completion);
}

static void repeat(struct proxy_link *link, struct message *request, bool succeeded,
                   struct completion *completion)
{
    const struct old_proxies *old = &CONTAINER_OF(link, struct supervisor, link)->old_proxies;
    const char *op = message_text(request->json, "op");
    struct old_proxy *proxy;
    size_t i = 0;

    while (i < COUNT_OF(repeated) && strcmp(op, repeated[i].op) != 0)
        i++;
    if (i == COUNT_OF(repeated) || (repeated[i].may_be_refused && !succeeded))
        return;
    json_object_del(request->json, "names"); /* only one process may open that file */
    LIST_FOREACH (proxy, &old->list, siblings)
        send_order(proxy,
                   (struct proxy_request){.json = json_incref(request->json),
                                          .bytes = buffer_slice(&request->bytes),
                                          .fds = request->fds,
                                          .fd_count = request->fd_count},
                   completion);
}

static void forget(struct old_proxy *proxy)
{
    struct old_proxies *old = proxy->all;

    LIST_REMOVE(proxy, siblings);
    if (--old->count == 0)
        old->supervisor->link.settled = NULL;
    proxy_link_close(&proxy->link);
    timer_stop(&proxy->patience);
    timer_stop(&proxy->burial);
    free(proxy);
}

static void bury(struct timer *timer)
{
    struct old_proxy *proxy = CONTAINER_OF(timer, struct old_proxy, burial);
    struct supervisor *supervisor = proxy->all->supervisor;
    char *detail = xasprintf("the old proxy process %d has ended", proxy->pid);

    supervisor_record(supervisor, "drained", detail);
    free(detail);
    forget(proxy);
    old_proxies_end_overlap(&supervisor->old_proxies);
    children_stop_if_alone(&supervisor->children);
}

static void on_broken(struct proxy_link *link)
{
    timer_set(&CONTAINER_OF(link, struct old_proxy, link)->burial, 0);
}

static void on_silence(struct timer *timer)
{
    const struct old_proxy *proxy = CONTAINER_OF(timer, struct old_proxy, patience);

    if (proxy->all->held)
        return;
    supervisor_report(proxy->all->supervisor, "error",
                      "the old proxy process %d does not answer, and is killed", proxy->pid);
    kill(proxy->pid, SIGKILL);
}

void old_proxies_add(struct old_proxies *old, pid_t pid, int64_t until_ms, int link)
{
    struct old_proxy *proxy = xmalloc(sizeof(*proxy));
    struct loop *loop = old->supervisor->loop;

    *proxy =
        (struct old_proxy){.pid = pid, .until_ms = until_ms, .link.broken = on_broken, .all = old};
    timer_init(&proxy->patience, loop, on_silence);
    timer_init(&proxy->burial, loop, bury);
    proxy_link_adopt(&proxy->link, loop, link);
    message_channel_hold(proxy->link.channel);
    LIST_INSERT_HEAD(&old->list, proxy, siblings);
    old->count++;
    old->held = true;
    old->supervisor->link.settled = repeat;
}

void old_proxies_start(struct old_proxies *old, struct completion *completion)
{
    int64_t drain_ms = old->supervisor->config->settings.timeouts.drain_ms;
    struct old_proxy *proxy;

    old->held = false;
    LIST_FOREACH (proxy, &old->list, siblings) {
        message_channel_release(proxy->link.channel);
        send_op(proxy, "start", NULL, completion);
        if (proxy->until_ms)
            continue;
        proxy->until_ms = clock_wall_ms() + drain_ms;
        send_order(proxy,
                   (struct proxy_request){.json = json_pack("{ss sI}", "op", "retire", "drain_ms",
                                                            (json_int_t)drain_ms)},
                   completion);
    }
}

void old_proxies_share_limits(struct old_proxies *old, struct completion *completion)
{
    json_t *json = json_pack("{ss sb}", "op", "share-limits", "shared", old->limits >= 0);

    proxy_link_send(
        &old->supervisor->link, completion,
        &(struct proxy_request){.json = json, .fds = &old->limits, .fd_count = old->limits >= 0});
}

void old_proxies_end_overlap(struct old_proxies *old)
{
    struct supervisor *supervisor = old->supervisor;

    if (old->count || old->limits < 0 || supervisor->handover ||
        supervisor->phase == PHASE_STOPPING)
        return;

    struct completion *completion = supervisor_background_task(supervisor);

    file_close(old->limits);
    old->limits = -1;
    old_proxies_share_limits(old, completion);
    proxy_link_order(&supervisor->link, completion, "publish");
    completion_release(completion);
}

struct query {
    struct completion *waiting;
    struct diag fault; /* the last */
    bool succeeded;
};

static void gather(void *context, const json_t *reply, struct completion *completion)
{
    struct query *query = context;
    const char *key;
    json_t *value;

    (void)completion;
    if (json_object_get(reply, "error"))
        diag_refuse(&query->fault, error_code_from_name(message_text(reply, "code")), "%s",
                    message_text(reply, "error"));
    if (!reply || json_object_get(reply, "error"))
        return;
    query->succeeded = true;
    json_object_foreach ((json_t *)reply, key, value)
        if (json_array_extend(json_object_get(query->waiting->result, key), value) != 0)
            json_object_set(query->waiting->result, key, value);
}

static void on_query_done(void *owner, struct completion *completion)
{
    struct query *query = owner;

    if (!query->succeeded) {
        query->waiting->interrupted = completion->interrupted;
        completion_fail(query->waiting, query->fault.text);
        completion_set_code(query->waiting, query->fault.code);
    }
    completion_release(query->waiting);
    free(query);
}

static void ask(struct proxy_link *link, json_t *request, struct query *query,
                struct completion *completion)
{
    proxy_link_send(
        link, completion,
        &(struct proxy_request){.json = json_pack("{ss sO}", "op", "query", "request", request),
                                .answered = gather,
                                .context = query});
}

void old_proxies_query(struct old_proxies *old, json_t *request, struct completion *completion)
{
    struct query *query = xmalloc(sizeof(*query));
    struct completion *all = completion_new(on_query_done, query);
    struct old_proxy *proxy;

    *query = (struct query){.waiting = completion_hold(completion),
                            .fault.text = "the proxy process ended before it answered"};
    ask(&old->supervisor->link, request, query, all);
    LIST_FOREACH (proxy, &old->list, siblings)
        ask(&proxy->link, request, query, all);
    completion_release(all);
}

bool old_proxies_are_idle(const struct old_proxies *old)
{
    const struct old_proxy *proxy;

    LIST_FOREACH (proxy, &old->list, siblings)
        if (!proxy_link_is_idle(&proxy->link))
            return false;
    return true;
}

json_t *old_proxies_describe(const struct old_proxies *old)
{
    json_t *list = must(json_array());
    const struct old_proxy *proxy;
    char until[TIME_TEXT_SIZE];

    LIST_FOREACH (proxy, &old->list, siblings)
        json_array_append_new(list, json_pack("{si ss}", "pid", proxy->pid, "until",
                                              time_format(proxy->until_ms, until)));
    return list;
}

void old_proxies_stop(struct old_proxies *old)
{
    struct old_proxy *proxy;

    if (old->held) {
        old_proxies_close(old);
        return;
    }
    LIST_FOREACH (proxy, &old->list, siblings)
        send_op(proxy, "stop", NULL, NULL);
}

void old_proxies_kill(const struct old_proxies *old)
{
    const struct old_proxy *proxy;

    LIST_FOREACH (proxy, &old->list, siblings)
        if (!old->held && !proxy->burial.due_ms)
            kill(proxy->pid, SIGKILL);
}

void old_proxies_close(struct old_proxies *old)
{
    for (struct old_proxy *proxy = LIST_FIRST(&old->list), *next; proxy; proxy = next) {
        next = LIST_NEXT(proxy, siblings);
        forget(proxy);
    }
    file_close(old->limits);
    old->limits = -1;
}
