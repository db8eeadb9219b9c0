#include "ctl/firewall/preflight.h"

#include <grp.h>
#include <libgen.h>
#include <linux/rtnetlink.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <libmnl/libmnl.h>

#include "ctl/cli/output.h"

static bool is_in_group(uid_t uid, gid_t group)
{
    const struct passwd *user = getpwuid(uid);
    gid_t groups[1024];
    int count = COUNT_OF(groups);

    if (!user)
        return false;
    if (getgrouplist(user->pw_name, user->pw_gid, groups, &count) < 0)
        return true;
    while (count-- > 0)
        if (groups[count] == group)
            return true;
    return false;
}

/* `access` is in the bits for others. An owner can give itself any. */
static bool may(const struct subject *subject, const struct stat *status, mode_t access)
{
    return subject_has_uid(subject, status->st_uid) || (status->st_mode & access) ||
           ((status->st_mode & access << 3) && is_in_group(subject->uid, status->st_gid));
}

/* Whoever can write to a folder above the state directory can put another in its place. */
static bool preflight_reach(const struct subject *subject, const struct state *state,
                            struct diag *diag)
{
    char *copy = xstrdup(state->path);
    bool ok = true, above = false;

    for (char *path = copy; ok; path = dirname(path), above = true) {
        struct stat status;

        if (stat(path, &status) != 0) {
            ok = diag_errno(diag, "cannot examine %s", path);
            break;
        }

        mode_t replacing = status.st_mode & S_ISVTX ? 0 : S_IWOTH;
        if (may(subject, &status, above ? replacing : S_IRWXO))
            ok = diag_set(diag,
                          "%s can reach the state directory through %s, and so change its own "
                          "rules; confine another user, or move the directory",
                          subject->text, path);
        if (strcmp(path, "/") == 0)
            break;
    }
    free(copy);
    return ok;
}

static int note_master(const struct nlattr *attribute, void *master)
{
    if (mnl_attr_get_type(attribute) == IFLA_MASTER)
        *(unsigned *)master = mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

static int note_link(const struct nlmsghdr *message, void *master)
{
    return mnl_attr_parse(message, sizeof(struct ifinfomsg), note_master, master);
}

/* Sets `*master` if the interface is a port of a bridge, a bond or the like. /sys will not do, as
 * it may show another network namespace. */
static bool find_master(unsigned index, unsigned *master)
{
    _Alignas(struct nlmsghdr) char bytes[16384] = {0};
    struct mnl_socket *route = mnl_socket_open(NETLINK_ROUTE);
    struct nlmsghdr *request = mnl_nlmsg_put_header(bytes);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(request, sizeof *link);
    ssize_t length = -1;

    if (!route)
        return false;
    request->nlmsg_type = RTM_GETLINK;
    request->nlmsg_flags = NLM_F_REQUEST;
    link->ifi_index = (int)index;
    if (mnl_socket_sendto(route, request, request->nlmsg_len) > 0)
        length = mnl_socket_recvfrom(route, bytes, sizeof bytes);

    bool ok = length > 0 && mnl_cb_run(bytes, (size_t)length, 0, 0, note_link, master) >= 0;
    mnl_socket_close(route);
    return ok;
}

static bool preflight_interface(const struct subject *subject, struct diag *diag)
{
    unsigned index = if_nametoindex(subject->interface), master = 0;
    char name[IF_NAMESIZE] = "";

    if (index && !find_master(index, &master))
        return diag_errno(diag, "cannot examine the interface %s", subject->interface);
    if (!master)
        return true;
    if_indextoname(master, name);
    return diag_set(diag,
                    "%s is a port of %s, so rules would not see its packets; use --interface %s, "
                    "with --source if need be",
                    subject->interface, name, name);
}

bool preflight_subject(const struct subject *subject, const struct state *state, struct diag *diag)
{
    if (subject->kind == SUBJECT_INTERFACE)
        return preflight_interface(subject, diag);
    if (subject->kind != SUBJECT_UID)
        return true;
    if (subject_has_uid(subject, 0))
        return diag_set(diag, "root can remove any firewall; confine another user, or use "
                              "`egressctl run`");
    return !state || preflight_reach(subject, state, diag);
}

static void warn_of_sources(const struct subject *subject)
{
    bool v4 = false, v6 = false;

    for (size_t i = 0; i < subject->source_count; i++)
        *(subject->sources[i].base.family == AF_INET ? &v4 : &v6) = true;
    if (v4 != v6)
        warning("no --source is %s, so all %s from %s is rejected", v4 ? "IPv6" : "IPv4",
                v4 ? "IPv6" : "IPv4", subject->interface);
}

void preflight_warn(const struct subject *subject, const struct state *state)
{
    static const char *const resolvers[] = {"/run/nscd/socket",
                                            "/run/systemd/resolve/io.systemd.Resolve"};

    if (subject->kind == SUBJECT_INTERFACE) {
        if (!if_nametoindex(subject->interface))
            warning("there is no interface %s yet; the rules wait for one", subject->interface);
        if (slice_starts_with(slice_of(subject->interface), SLICE("br-")))
            warning("Docker can resolve a container's names from outside its network; start "
                    "containers with --dns and the bridge's address");
        warn_of_sources(subject);
        return;
    }
    if (state && subject->kind == SUBJECT_EXCEPT_UID && subject->uid != state->owner)
        warning("the state directory belongs to uid %u; egressd gets out only as uid %u",
                state->owner, subject->uid);
    for (size_t i = 0; i < COUNT_OF(resolvers); i++)
        if (access(resolvers[i], F_OK) == 0)
            warning("%s resolves names for any process that can open it; hide it from the sandbox",
                    resolvers[i]);
}
