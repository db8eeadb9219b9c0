#include "proxy/supervisor/host_changes_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/net/interfaces.h"
#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "proxy/supervisor/file_stamp.h"
#include "proxy/supervisor/sandbox_expiry.h"
#include "proxy/supervisor/supervisor.h"

enum { TICK_MS = 1000 };

static uint64_t stamp_resolver(void)
{
    return file_stamp(AT_FDCWD, RESOLV_CONF) + file_stamp(AT_FDCWD, HOSTS_FILE);
}

/* A file that is missing or unreadable counts as empty, as it does for the C library. Returns
 * false if it is worth trying again. */
static bool read_system_file(struct supervisor *supervisor, const char *path, struct buffer *out)
{
    struct buffer text = {0};
    struct diag diag;
    int error = file_read(AT_FDCWD, path, RESOLVER_FILE_MAX, &text, &diag) ? 0 : errno;

    if (!error)
        buffer_append(out, buffer_slice(&text));
    else if (error != ENOENT && error != EMFILE)
        supervisor_report(supervisor, "error", "%s", diag.text);
    buffer_free(&text);
    return error != EMFILE;
}

static void send_resolver(struct host_watch *watch, struct completion *completion)
{
    struct buffer text = {0};
    uint64_t stamp = stamp_resolver();
    bool read = read_system_file(watch->supervisor, RESOLV_CONF, &text);
    json_t *json =
        json_pack("{ss sI}", "op", "resolver", "hosts", (json_int_t)buffer_length(&text));

    read &= read_system_file(watch->supervisor, HOSTS_FILE, &text);
    watch->resolver_stamp = read ? stamp : stamp + 1;
    proxy_link_send(&watch->supervisor->link, completion,
                    &(struct proxy_request){.json = json, .bytes = buffer_slice(&text)});
    buffer_free(&text);
}

static void send_machine(struct host_watch *watch, struct completion *completion)
{
    const struct endpoint *metrics = &watch->supervisor->config->metrics;
    char text[ENDPOINT_TEXT_SIZE];
    json_t *json = json_pack("{ss sO* ss*}", "op", "machine", "addresses", watch->addresses,
                             "metrics", metrics->port ? endpoint_format(metrics, text) : NULL);

    proxy_link_send(&watch->supervisor->link, completion, &(struct proxy_request){.json = json});
}

/* Returns true if they have changed. */
static bool follow_addresses(struct host_watch *watch, struct completion *completion)
{
    struct address *addresses;
    size_t count;
    struct diag diag;
    char text[ADDRESS_TEXT_SIZE];

    watch->addresses_stale = !interfaces_addresses(&addresses, &count, &diag);
    if (watch->addresses_stale) {
        completion_fail(completion, diag.text);
        return false;
    }

    json_t *list = must(json_array());

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_string(address_format(&addresses[i], text)));
    free(addresses);

    bool changed = !json_equal(list, watch->addresses);

    json_decref(watch->addresses);
    watch->addresses = list;
    if (changed)
        send_machine(watch, completion);
    return changed;
}

static void publish_addresses(struct host_watch *watch)
{
    struct completion *completion = supervisor_background_task(watch->supervisor);

    if (follow_addresses(watch, completion))
        proxy_link_order(&watch->supervisor->link, completion, "publish");
    completion_release(completion);
}

/* That something changed is all that counts, so even lost messages will do. */
static void on_address_news(evutil_socket_t fd, short what, void *watch)
{
    char ignored;

    (void)what;
    while (recv(fd, &ignored, sizeof(ignored), 0) >= 0 || errno == ENOBUFS)
        continue;
    publish_addresses(watch);
}

static bool policy_file_has_changed(struct host_watch *watch)
{
    const char *path = watch->supervisor->config->policy_file;
    uint64_t before = watch->policy_stamp;

    watch->policy_stamp = path ? file_stamp(AT_FDCWD, path) : 0;
    return watch->policy_stamp != before;
}

static void on_policy_file_done(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    if (completion->interrupted)
        supervisor->watch.policy_stamp++; /* the next look tries again */
    else if (completion->faults)
        supervisor_report(supervisor, "error", "%s", completion->fault.text);
    else
        supervisor_report(supervisor, "reload", "reloaded %s", supervisor->config->policy_file);
}

static void look_at_ca_health(struct host_watch *watch)
{
    if (ca_health_update(&watch->ca_health, watch->supervisor->state))
        supervisor_report(watch->supervisor, "error", "%s", watch->ca_health.fault);
    logger_set_fault(watch->supervisor->logger, watch->ca_health.fault);
}

static void look_at_files(struct host_watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct completion *completion = supervisor_background_task(supervisor);

    if (clock_watch_look(&supervisor->clock, supervisor))
        supervisor_reload(supervisor, completion);
    sandbox_expiry_check(&supervisor->registry, completion);
    if (stamp_resolver() != watch->resolver_stamp)
        send_resolver(watch, completion);
    if (children_ca_has_changed(&supervisor->children))
        children_follow_ca(&supervisor->children, completion);
    completion_release(completion);
    if (!policy_file_has_changed(watch))
        return;
    completion = completion_new(on_policy_file_done, supervisor);
    registry_reload(&supervisor->registry, DEFAULT_SANDBOX, false, completion);
    proxy_link_order(&supervisor->link, completion, "publish");
    completion_release(completion);
}

static void on_tick(struct timer *timer)
{
    struct host_watch *watch = CONTAINER_OF(timer, struct host_watch, tick);

    timer_set(timer, TICK_MS);
    if (watch->supervisor->phase != PHASE_SERVING ||
        !state_watch_check(&watch->supervisor->state_watch))
        return;
    if (watch->addresses_stale || watch->address_socket < 0)
        publish_addresses(watch);
    look_at_ca_health(watch);
    look_at_files(watch);
}

/* Without this socket, the addresses are listed at every tick. */
static int subscribe_to_addresses(void)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) == 0)
        return fd;
    close(fd);
    return -1;
}

void host_watch_open(struct host_watch *watch, struct supervisor *supervisor,
                     struct completion *completion)
{
    *watch =
        (struct host_watch){.supervisor = supervisor, .address_socket = subscribe_to_addresses()};
    if (watch->address_socket >= 0) {
        event_assign(&watch->address_event, loop_base(supervisor->loop), watch->address_socket,
                     EV_READ | EV_PERSIST, on_address_news, watch);
        event_add(&watch->address_event, NULL);
    }
    timer_init(&watch->tick, supervisor->loop, on_tick);
    timer_set(&watch->tick, TICK_MS);
    look_at_ca_health(watch);
    policy_file_has_changed(watch);
    send_resolver(watch, completion);
    follow_addresses(watch, completion);
}

void host_watch_close(struct host_watch *watch)
{
    if (!watch->supervisor)
        return;
    if (watch->address_socket >= 0) {
        event_del(&watch->address_event);
        close(watch->address_socket);
    }
    timer_stop(&watch->tick);
    json_decref(watch->addresses);
    *watch = (struct host_watch){0};
}

void host_watch_check(struct host_watch *watch, struct completion *completion)
{
    if (stamp_resolver() != watch->resolver_stamp)
        send_resolver(watch, completion);
    follow_addresses(watch, completion);
}

void host_watch_replay(struct host_watch *watch, struct completion *completion)
{
    send_resolver(watch, completion);
    send_machine(watch, completion);
}
