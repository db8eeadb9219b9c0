#include "proxy/supervisor/host_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/net/interfaces.h"
#include "common/net/resolver_files.h"
#include "proxy/supervisor/file_stamp.h"
#include "proxy/supervisor/supervisor.h"

enum { TICK_MS = 1000 };

static uint64_t stamp_resolver(void)
{
    return stamp_file(AT_FDCWD, RESOLV_CONF) + stamp_file(AT_FDCWD, HOSTS_FILE);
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

static void send_resolver(struct watch *watch, struct job *job)
{
    struct buffer text = {0};
    uint64_t stamp = stamp_resolver();
    bool read = read_system_file(watch->supervisor, RESOLV_CONF, &text);
    json_t *json =
        json_pack("{ss sI}", "op", "resolver", "hosts", (json_int_t)buffer_length(&text));

    read &= read_system_file(watch->supervisor, HOSTS_FILE, &text);
    watch->resolver_stamp = read ? stamp : stamp + 1;
    link_send(&watch->supervisor->link, job,
              &(struct errand){.json = json, .bytes = buffer_slice(&text)});
    buffer_free(&text);
}

static void send_machine(struct watch *watch, struct job *job)
{
    const struct endpoint *metrics = &watch->supervisor->config->metrics;
    char text[ENDPOINT_TEXT_SIZE];
    json_t *json = json_pack("{ss sO* ss*}", "op", "machine", "addresses", watch->addresses,
                             "metrics", metrics->port ? endpoint_format(metrics, text) : NULL);

    link_send(&watch->supervisor->link, job, &(struct errand){.json = json});
}

/* Returns true if they have changed. */
static bool follow_addresses(struct watch *watch, struct job *job)
{
    struct address *addresses;
    size_t count;
    struct diag diag;
    char text[ADDRESS_TEXT_SIZE];

    watch->addresses_stale = !interfaces_addresses(&addresses, &count, &diag);
    if (watch->addresses_stale) {
        job_fail(job, diag.text);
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
        send_machine(watch, job);
    return changed;
}

static void publish_addresses(struct watch *watch)
{
    struct job *job = supervisor_chore(watch->supervisor);

    if (follow_addresses(watch, job))
        link_order(&watch->supervisor->link, job, "publish");
    job_release(job);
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

static bool policy_file_has_changed(struct watch *watch)
{
    const char *path = watch->supervisor->config->policy_file;
    uint64_t before = watch->policy_stamp;

    watch->policy_stamp = path ? stamp_file(AT_FDCWD, path) : 0;
    return watch->policy_stamp != before;
}

static void on_policy_file_done(void *owner, struct job *job)
{
    struct supervisor *supervisor = owner;

    if (job->interrupted)
        supervisor->watch.policy_stamp++; /* the next look tries again */
    else if (job->faults)
        supervisor_report(supervisor, "error", "%s", job->fault.text);
    else
        supervisor_report(supervisor, "reload", "reloaded %s", supervisor->config->policy_file);
}

static void look_at_files(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct job *job = supervisor_chore(supervisor);

    if (stamp_resolver() != watch->resolver_stamp)
        send_resolver(watch, job);
    if (children_ca_has_changed(&supervisor->children))
        children_follow_ca(&supervisor->children, job);
    job_release(job);
    if (!policy_file_has_changed(watch))
        return;
    job = job_new(on_policy_file_done, supervisor);
    registry_reload(&supervisor->registry, DEFAULT_SANDBOX, false, job);
    link_order(&supervisor->link, job, "publish");
    job_release(job);
}

static void on_tick(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, tick);

    timer_set(timer, TICK_MS);
    if (watch->supervisor->phase != PHASE_SERVING)
        return;
    if (watch->addresses_stale || watch->address_socket < 0)
        publish_addresses(watch);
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

void watch_open(struct watch *watch, struct supervisor *supervisor, struct job *job)
{
    *watch = (struct watch){.supervisor = supervisor, .address_socket = subscribe_to_addresses()};
    if (watch->address_socket >= 0) {
        event_assign(&watch->address_event, loop_base(supervisor->loop), watch->address_socket,
                     EV_READ | EV_PERSIST, on_address_news, watch);
        event_add(&watch->address_event, NULL);
    }
    timer_init(&watch->tick, supervisor->loop, on_tick);
    timer_set(&watch->tick, TICK_MS);
    policy_file_has_changed(watch);
    send_resolver(watch, job);
    follow_addresses(watch, job);
}

void watch_close(struct watch *watch)
{
    if (!watch->supervisor)
        return;
    if (watch->address_socket >= 0) {
        event_del(&watch->address_event);
        close(watch->address_socket);
    }
    timer_stop(&watch->tick);
    json_decref(watch->addresses);
    *watch = (struct watch){0};
}

void watch_look(struct watch *watch, struct job *job)
{
    if (stamp_resolver() != watch->resolver_stamp)
        send_resolver(watch, job);
    follow_addresses(watch, job);
}

void watch_replay(struct watch *watch, struct job *job)
{
    send_resolver(watch, job);
    send_machine(watch, job);
}
