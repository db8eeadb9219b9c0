#include "proxy/io/resolver.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/net/resolver_files.h"
#include "proxy/io/resolver_cache.h"
#include "proxy/io/resolver_channel.h"
#include "proxy/io/resolver_records.h"

enum {
    SERVERS_MAX = 8,
    FAMILY_ADDRESSES_MAX = LOOKUP_ADDRESSES_MAX / 2,

    TTL_MAX_MS = 300000,
    TTL_PARTIAL_MS = 5000, /* at most, while one family's question has had no answer */
    TTL_MISSING_MS = 2000, /* for a name that does not exist; a failure is not kept at all */

    /* How long one family's addresses wait for the other's (RFC 8305 section 3). Many machines
     * have no IPv6 route, so an A answer is given the time for a second try. */
    AWAIT_AAAA_MS = 200,
    AWAIT_A_MS = 1500,
};

static const char TIMED_OUT[] = "the DNS server did not answer in time";
static const char NO_DESCRIPTORS[] = "the proxy has too many open files";
static const char TOO_MANY_NAMES[] = "the sandbox has used up its share of name lookups";

/* The A and AAAA questions for one name. c-ares cannot drop a question, so a query lives until both
 * have ended, which may be long after it was settled and its lookups were told. */
struct query {
    struct resolver *resolver;
    struct share *share; /* of whoever asked first */
    struct host name;
    TAILQ_HEAD(, lookup) lookups;
    struct timer timer;
    int64_t deadline_ms;
    struct resolution found;
    int64_t ttl_ms;   /* the shortest among the records */
    unsigned pending; /* questions that c-ares holds */
    unsigned answers; /* questions that a server answered, with addresses or without */
    bool settled;
};

struct resolver {
    struct loop *loop;
    struct resolver_channel *channel;
    struct buffer servers, hosts, search_list;
    int64_t timeout_ms;
    struct resolver_cache cache;
    struct table unsettled; /* queries, by name */
};

static void run_done(struct task *task)
{
    struct lookup *lookup = CONTAINER_OF(task, struct lookup, task);

    lookup->done(lookup);
}

static void deliver(struct resolver *resolver, struct lookup *lookup,
                    const struct resolution *resolution)
{
    memcpy(lookup->addresses, resolution->addresses, sizeof(lookup->addresses));
    lookup->count = resolution->count;
    lookup->error = resolution->count ? NULL : resolution->error;
    lookup->overloaded = lookup->error == NO_DESCRIPTORS || lookup->error == TOO_MANY_NAMES;
    lookup->timed_out = lookup->error == TIMED_OUT;
    lookup->task.run = run_done;
    loop_defer(resolver->loop, &lookup->task);
}

static void query_cache(const struct query *query)
{
    struct resolver *resolver = query->resolver;
    bool complete = query->answers == 2;
    int64_t ttl_ms = query->ttl_ms;

    if (!query->found.count)
        ttl_ms = complete ? TTL_MISSING_MS : 0;
    else if (!complete && ttl_ms > TTL_PARTIAL_MS)
        ttl_ms = TTL_PARTIAL_MS;
    if (ttl_ms > 0)
        resolver_cache_put(&resolver->cache, host_slice(&query->name), &query->found,
                           loop_now_ms(resolver->loop) + ttl_ms);
}

/* Gives the lookups what has been found so far. */
static void query_settle(struct query *query)
{
    struct resolver *resolver = query->resolver;

    query->settled = true;
    timer_stop(&query->timer);
    table_remove(&resolver->unsettled, host_slice(&query->name));
    query_cache(query);
    while (!TAILQ_EMPTY(&query->lookups)) {
        struct lookup *lookup = TAILQ_FIRST(&query->lookups);

        resolver_cancel(resolver, lookup);
        deliver(resolver, lookup, &query->found);
    }
}

static void query_expired(struct timer *timer)
{
    struct query *query = CONTAINER_OF(timer, struct query, timer);

    query->found.error = TIMED_OUT;
    query_settle(query);
}

static void query_free(struct query *query)
{
    timer_stop(&query->timer);
    if (query->share)
        share_return(query->share, RESOURCE_LOOKUPS, 1);
    free(query);
}

static void query_limit_ttl(struct query *query, int seconds)
{
    if ((int64_t)seconds * 1000 < query->ttl_ms)
        query->ttl_ms = (int64_t)seconds * 1000;
}

static void query_add_addresses(struct query *query, const struct ares_addrinfo *info)
{
    struct resolution *found = &query->found;
    size_t limit = found->count + FAMILY_ADDRESSES_MAX;

    for (const struct ares_addrinfo_cname *alias = info->cnames; alias; alias = alias->next)
        query_limit_ttl(query, alias->ttl);
    for (const struct ares_addrinfo_node *node = info->nodes; node && found->count < limit;
         node = node->ai_next) {
        query_limit_ttl(query, node->ai_ttl);
        found->addresses[found->count++] = endpoint_from_sockaddr(node->ai_addr).address;
    }
}

/* c-ares blames the server for a socket that it could not open. */
static bool lacks_descriptors(void)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd >= 0)
        close(fd);
    return fd < 0 && (errno == EMFILE || errno == ENFILE);
}

static const char *describe_failure(int status)
{
    if (status == ARES_ECONNREFUSED && lacks_descriptors())
        return NO_DESCRIPTORS;
    switch (status) {
    case ARES_ETIMEOUT:
        return TIMED_OUT;
    case ARES_ECONNREFUSED: /* also what c-ares 1.18 makes of SERVFAIL and REFUSED */
        return "the DNS server could not be reached, or would not answer";
    case ARES_ESERVFAIL:
    case ARES_EREFUSED:
        return "the DNS server would not answer";
    default:
        return ares_strerror(status);
    }
}

static void query_note(struct query *query, int status, const struct ares_addrinfo *info)
{
    if (status != ARES_SUCCESS && status != ARES_ENOTFOUND && status != ARES_ENODATA) {
        query->found.error = describe_failure(status);
        return;
    }
    query->answers++;
    if (status == ARES_SUCCESS)
        query_add_addresses(query, info);
    if (!query->found.error)
        query->found.error = "the name does not exist, or has no address";
}

static void query_await_other_family(struct query *query)
{
    int64_t wait_ms = query->found.addresses[0].family == AF_INET ? AWAIT_AAAA_MS : AWAIT_A_MS;

    if (loop_now_ms(query->resolver->loop) + wait_ms < query->deadline_ms)
        timer_set(&query->timer, wait_ms);
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *info)
{
    struct query *query = argument;
    bool interrupted = status == ARES_EDESTRUCTION;

    (void)timeouts;
    query->pending--;
    if (!interrupted)
        query_note(query, status, info);
    if (info)
        ares_freeaddrinfo(info);

    if (query->settled) {
        if (status == ARES_SUCCESS)
            query_cache(query); /* too late for these lookups, but not for the next */
    } else if (interrupted) {
        return; /* it is asked again on the next channel */
    } else if (!query->pending) {
        query_settle(query);
    } else if (query->found.count) {
        query_await_other_family(query);
    }
    if (!query->pending)
        query_free(query);
}

/* The query may be gone when this returns. */
static void query_ask(struct query *query)
{
    struct resolver_channel *channel = query->resolver->channel;
    struct host name = query->name;

    query->found = (struct resolution){0};
    query->ttl_ms = TTL_MAX_MS;
    query->answers = 0;
    if (!channel) {
        query->found.error = "the resolver could not be set up";
        query_settle(query);
        query_free(query);
        return;
    }
    query->pending = 2;
    timer_set(&query->timer, query->deadline_ms - loop_now_ms(query->resolver->loop));
    resolver_channel_ask(channel, name.text, AF_INET, on_answer, query);
    resolver_channel_ask(channel, name.text, AF_INET6, on_answer, query);
}

static struct query *query_new(struct resolver *resolver, struct share *share,
                               const struct host *name)
{
    struct query *query = xcalloc(1, sizeof(*query));

    query->resolver = resolver;
    query->share = share;
    query->name = *name;
    query->deadline_ms = loop_now_ms(resolver->loop) + resolver->timeout_ms;
    TAILQ_INIT(&query->lookups);
    timer_init(&query->timer, resolver->loop, query_expired);
    table_put(&resolver->unsettled, host_slice(&query->name), query);
    return query;
}

bool resolver_is_localhost(const struct host *name)
{
    const char *dot = strrchr(name->text, '.');

    return strcmp(dot ? dot + 1 : name->text, "localhost") == 0;
}

/* Finds what needs no server. */
static bool resolve_locally(struct resolver *resolver, const struct host *name,
                            struct resolution *found)
{
    int64_t now_ms = loop_now_ms(resolver->loop);
    const struct resolution *cached;

    if (host_is_address(name)) {
        found->addresses[found->count++] = name->address;
    } else if (resolver_is_localhost(name)) {
        found->addresses[found->count++] = (struct address){AF_INET, {127, 0, 0, 1}};
        found->addresses[found->count++] = (struct address){AF_INET6, {[15] = 1}};
    } else if ((cached = resolver_cache_get(&resolver->cache, host_slice(name), now_ms))) {
        *found = *cached;
    } else {
        found->count = resolver_files_addresses(buffer_slice(&resolver->hosts), host_slice(name),
                                                found->addresses, LOOKUP_ADDRESSES_MAX);
        if (!found->count)
            return false;
        resolver_cache_put(&resolver->cache, host_slice(name), found, INT64_MAX);
    }
    return true;
}

void resolver_lookup(struct resolver *resolver, struct share *share, const struct host *name,
                     struct lookup *lookup)
{
    struct resolution found = {0};

    if (resolve_locally(resolver, name, &found)) {
        deliver(resolver, lookup, &found);
        return;
    }

    struct query *running = table_get(&resolver->unsettled, host_slice(name));
    if (!running && share && !share_take(share, RESOURCE_LOOKUPS, 1)) {
        found.error = TOO_MANY_NAMES;
        deliver(resolver, lookup, &found);
        return;
    }
    lookup->query = running ? running : query_new(resolver, share, name);
    TAILQ_INSERT_TAIL(&lookup->query->lookups, lookup, link);
    if (!running)
        query_ask(lookup->query);
}

void resolver_cancel(struct resolver *resolver, struct lookup *lookup)
{
    if (lookup->query)
        TAILQ_REMOVE(&lookup->query->lookups, lookup, link);
    lookup->query = NULL;
    loop_cancel(resolver->loop, &lookup->task);
}

bool resolver_next_in_search(const struct resolver *resolver, const struct host *name,
                             size_t *cursor, struct host *full)
{
    struct slice list = buffer_slice(&resolver->search_list), rest = slice_skip(list, *cursor);
    struct buffer text = {0};
    bool found = false;

    for (struct slice domain; !found && (domain = resolver_files_next_domain(&rest)).length;) {
        buffer_clear(&text);
        buffer_printf(&text, "%s.%.*s", name->text, SLICE_ARGS(domain));
        found = host_parse(buffer_slice(&text), full, NULL) && !host_is_address(full);
    }
    *cursor = list.length - rest.length;
    buffer_free(&text);
    return found;
}

void resolver_ask_records(struct resolver *resolver, struct share *share, const struct host *name,
                          uint16_t type, records_done *done, void *owner)
{
    if (resolver->channel && share_take(share, RESOURCE_LOOKUPS, 1))
        resolver_records_ask(resolver->channel, share, name, type, done, owner);
    else
        done(owner, RECORDS_FAILED, SLICE(""));
}

static void list_servers(const struct resolver_config *config, struct buffer *out)
{
    struct endpoint from_file[SERVERS_MAX];
    const struct endpoint *servers = config->servers;
    size_t count = config->server_count;
    char text[ENDPOINT_TEXT_SIZE];

    if (!count) {
        servers = from_file;
        count = resolver_files_servers(config->resolv_conf, from_file, SERVERS_MAX);
    }
    if (!count)
        buffer_append(out, SLICE("127.0.0.1:53")); /* the default of resolv.conf(5) */
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s", i ? "," : "", endpoint_format(&servers[i], text));
}

/* c-ares 1.18 cannot change its servers under a question, so those that are open start over. */
static void replace_channel(struct resolver *resolver)
{
    size_t count = resolver->unsettled.count, cursor = 0;
    struct query **open = xcalloc(count + 1, sizeof(struct query *));

    resolver_channel_free(resolver->channel);
    resolver->channel =
        resolver_channel_new(resolver->loop, buffer_text(&resolver->servers), resolver->timeout_ms);
    for (size_t i = 0; i < count; i++)
        open[i] = table_next(&resolver->unsettled, &cursor);
    for (size_t i = 0; i < count; i++)
        query_ask(open[i]);
    free(open);
}

/* Returns true if that changed it. */
static bool replace_text(struct buffer *kept, struct slice text)
{
    if (slice_equals(buffer_slice(kept), text))
        return false;
    buffer_free(kept);
    buffer_append(kept, text);
    return true;
}

void resolver_configure(struct resolver *resolver, const struct resolver_config *config)
{
    struct buffer servers = {0};

    list_servers(config, &servers);
    bool new_servers = replace_text(&resolver->servers, buffer_slice(&servers));
    bool new_hosts = replace_text(&resolver->hosts, config->hosts);
    buffer_free(&servers);

    replace_text(&resolver->search_list, resolver_files_search_list(config->resolv_conf));
    resolver->timeout_ms = config->timeout_ms;
    if (new_servers || new_hosts)
        resolver_cache_clear(&resolver->cache);
    if (new_servers || !resolver->channel)
        replace_channel(resolver);
}

struct resolver *resolver_new(struct loop *loop)
{
    struct resolver *resolver = xcalloc(1, sizeof(*resolver));

    resolver->loop = loop;
    resolver_cache_init(&resolver->cache);
    return resolver;
}

static void free_unsettled(void *query)
{
    query_free(query);
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    resolver_channel_free(resolver->channel);
    table_free(&resolver->unsettled, free_unsettled);
    resolver_cache_clear(&resolver->cache);
    buffer_free(&resolver->servers);
    buffer_free(&resolver->hosts);
    buffer_free(&resolver->search_list);
    free(resolver);
}
