/* The checks of what confinement needs. Each takes the first steps of `egressctl run`, in
 * namespaces that end with it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctl/doctor/doctor.h"
#include "ctl/jail/lockdown.h"
#include "ctl/jail/mount_calls.h"
#include "ctl/jail/namespaces.h"
#include "ctl/jail/redirect.h"
#include "ctl/system/netfilter.h"

/* Shared with the process that makes the trial. */
struct trial {
    bool passed;
    enum coverage coverage;
    struct diag diag;
};

static struct trial try_in_namespaces(bool (*steps)(struct trial *trial))
{
    const struct identity user = {.uid = geteuid(), .gid = getegid()};
    struct trial outcome = {0};
    struct trial *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (shared == MAP_FAILED) {
        diag_errno(&outcome.diag, "cannot share memory");
        return outcome;
    }
    diag_set(&shared->diag, "the process that tried them was killed");

    pid_t child = namespaces_fork(&user, &shared->diag);

    if (child == 0) {
        shared->passed = namespaces_adopt(&user, &shared->diag) && steps(shared);
        _exit(0);
    }
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    outcome = *shared;
    munmap(shared, sizeof *shared);
    return outcome;
}

static bool make_mounts(struct trial *trial)
{
    struct mounts mounts;

    return mounts_open(&mounts, &trial->diag) &&
           (mount_read_only("/proc") || mount_failed("/proc", &trial->diag));
}

static bool load_rules(struct trial *trial)
{
    if (!lockdown_lend_network_powers(&trial->diag))
        return false;
    trial->coverage = redirect_load();
    return true;
}

void doctor_check_namespaces(struct checkup *checkup)
{
    struct trial trial = try_in_namespaces(make_mounts);

    /* The diagnostic has the cure that fits the cause. */
    if (trial.passed)
        checkup_pass(checkup, "`egressctl run` can make them");
    else
        checkup_fault(checkup, "Follow that advice; only `egressctl run` needs them", "%s",
                      trial.diag.text);
}

void doctor_check_firewall(struct checkup *checkup)
{
    char *tool = netfilter_find("nft");

    if (!tool && !(tool = netfilter_find("iptables-restore"))) {
        checkup_fault(checkup, "Install the package nftables",
                      "neither nft nor iptables is installed: `egressctl firewall` cannot work");
        return;
    }

    struct trial trial = try_in_namespaces(load_rules);

    if (!trial.passed)
        checkup_warn(checkup, "As root, run: egressctl firewall status",
                     "%s is installed, but cannot be tried without namespaces", tool);
    else if (trial.coverage == REDIRECT_ALL)
        checkup_pass(checkup, "rules load, for IPv4 and IPv6");
    else if (trial.coverage == REDIRECT_IPV4)
        checkup_warn(checkup, "Install the package nftables", "rules load only for IPv4");
    else
        checkup_fault(checkup,
                      "Install nftables, and run: sudo modprobe -a nft_chain_nat nft_redir "
                      "nft_reject_inet nft_limit nft_log nfnetlink_log",
                      "%s cannot load a redirect", tool);
    free(tool);
}
