#include "ctl/firewall/firewall.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/daemon/state_change.h"
#include "ctl/firewall/backend.h"
#include "ctl/firewall/allowed_ports.h"
#include "ctl/firewall/preflight.h"
#include "ctl/system/netfilter.h"
#include "ctl/cli/output.h"

/* The preferred one first. */
static const struct backend *const backends[] = {&nft_backend, &iptables_backend};

struct job {
    struct invocation *invocation;
    struct subject subject;
    struct exits exits;
    const struct backend *named; /* by --backend, or NULL */
    const struct backend *backend;
    struct survey survey;

    /* NULL if the flags name the ports. */
    const struct state *state;
    struct sandbox_spec spec;
    int lock;
};

static bool parse(struct job *job, bool needs_subject, struct diag *diag)
{
    const char *name = flag_value(job->invocation, "backend");

    for (size_t i = 0; name && i < COUNT_OF(backends); i++)
        if (strcmp(name, backends[i]->name) == 0)
            job->named = backends[i];
    if (name && !job->named)
        return diag_set(diag, "there is no back end '%s'; choose iptables or nft", name);
    if (!subject_parse(job->invocation, &job->subject, diag))
        return false;
    if (needs_subject && !job->subject.kind)
        return diag_set(diag, "say whom to confine: --uid, --except-uid, --cgroup or --interface");
    return exits_from_flags(job->invocation, &job->exits, diag);
}

static int run_job(struct invocation *invocation, bool needs_subject,
                   bool (*work)(struct job *job, struct diag *diag))
{
    struct job job = {.invocation = invocation, .lock = -1};
    struct diag diag;

    if (!parse(&job, needs_subject, &diag))
        return fail(EXIT_USAGE, "%s", diag.text);

    bool ok = work(&job, &diag);
    file_close(job.lock);
    free(job.survey.items);
    return ok ? EXIT_DONE : fail(EXIT_REFUSED, "%s", diag.text);
}

static bool is_installed(const struct backend *backend)
{
    char *path = netfilter_find(backend->tool);
    bool found = path != NULL;

    free(path);
    return found;
}

static bool check_privilege(struct diag *diag)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return (syscall(SYS_capget, &header, sets) == 0 && sets[0].effective & 1U << CAP_NET_ADMIN) ||
           diag_set(diag, "the firewall needs root, or CAP_NET_ADMIN; `egressctl run` does not");
}

static bool is_subjects(const struct job *job, const struct installed *installed)
{
    return strcmp(installed->id, job->subject.id) == 0;
}

/* Reads what every back end that works has in the kernel, and settles on one: that which was named,
 * else that which has the subject, else the first. */
static bool look_around(struct job *job, struct diag *diag)
{
    struct diag trouble;

    if (!check_privilege(diag))
        return false;
    diag_set(diag, "neither nft nor iptables is installed; install the package nftables");
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const struct backend *backend = backends[i];
        size_t known = job->survey.count;

        if (!is_installed(backend) && backend != job->named)
            continue;
        if (backend->survey(&job->survey, &trouble)) {
            job->backend = job->backend ? job->backend : backend;
            continue;
        }
        *diag = trouble;
        if (backend == job->named || job->survey.count > known)
            return false;
        warning("any rules in %s cannot be seen: %s", backend->name, trouble.text);
    }
    for (size_t i = 0; i < job->survey.count; i++)
        if (is_subjects(job, &job->survey.items[i]))
            job->backend = job->survey.items[i].backend;
    if (job->named)
        job->backend = job->named;
    return job->backend != NULL;
}

static bool open_state(struct job *job, bool to_change, struct diag *diag)
{
    struct state *state = &job->invocation->state;

    if (job->exits.transparent)
        return true;
    if (!state_open(state, job->invocation->state_path, diag))
        return false;
    job->state = state;
    if (to_change)
        job->lock = change_begin(state, diag);
    return !to_change || job->lock >= 0;
}

static bool prepare(struct job *job, struct diag *diag)
{
    return subject_resolve(&job->subject, diag) && vet_subject(&job->subject, job->state, diag) &&
           (!job->state ||
            (sandbox_load(job->state, job->invocation->sandbox, &job->spec, diag) &&
             exits_from_sandbox(job->state, &job->subject, &job->spec, &job->exits, diag)));
}

static bool publish(const struct job *job, const struct sandbox_spec *spec, const char *verb,
                    struct diag *diag)
{
    char *summary = xasprintf("firewall %s: %s", verb, job->subject.text);
    bool ok = sandbox_save(job->state, spec, diag) &&
              change_publish_spec(job->state, spec->name, summary, diag);

    free(summary);
    return ok;
}

/* Records that the subject has left a sandbox, whose listeners close if no other uses them. */
static bool leave(const struct job *job, const char *sandbox, struct diag *diag)
{
    struct sandbox_spec spec;
    bool used = false;

    if (!job->state || !sandbox_exists(job->state, sandbox))
        return true;
    if (!sandbox_load(job->state, sandbox, &spec, diag))
        return false;
    for (const struct installed *other = job->survey.items;
         other < job->survey.items + job->survey.count; other++)
        used |= !is_subjects(job, other) && strcmp(other->sandbox, sandbox) == 0;
    if (!used)
        exits_release(&spec);
    return publish(job, &spec, "remove", diag);
}

static bool load_scheme(const struct job *job, struct diag *diag)
{
    struct scheme scheme;

    scheme_make(&scheme, &job->subject, job->invocation->sandbox, &job->exits);
    bool ok = job->backend->apply(&scheme, diag);
    scheme_free(&scheme);
    return ok;
}

static bool load_rules(struct job *job, struct diag *diag)
{
    if (load_scheme(job, diag))
        return true;
    if (job->exits.log_group) {
        job->exits.log_group = 0;
        if (load_scheme(job, NULL)) {
            warning("the kernel lacks NFLOG, so rejected packets are not logged");
            return true;
        }
    }
    return diag_prefix(diag, "the firewall was not applied");
}

/* The rules come first: until the listeners are open, they only deny. */
static bool apply(struct job *job, struct diag *diag)
{
    const char *sandbox = job->invocation->sandbox;

    if (!check_privilege(diag) || !open_state(job, true, diag) || !prepare(job, diag) ||
        !look_around(job, diag) || !load_rules(job, diag))
        return false;
    if (job->state && !publish(job, &job->spec, "apply", diag))
        return diag_prefix(diag, "%s is cut off, but the listeners are not open",
                           job->subject.text);

    for (size_t i = 0; i < job->survey.count; i++) {
        const struct installed *old = &job->survey.items[i];

        if (is_subjects(job, old) &&
            ((old->backend != job->backend && !old->backend->remove(old->id, diag)) ||
             (strcmp(old->sandbox, sandbox) != 0 && !leave(job, old->sandbox, diag))))
            return diag_prefix(diag, "the new rules are in force, but the old were not cleared");
    }
    if (job->exits.log_group && !exits_connect_log(job->state, &job->spec, diag))
        warning("rejected packets are not logged: %s", diag->text);
    vet_warn(&job->subject, job->state);
    if (job->invocation->json)
        print_json(json_pack("{s:s, s:s, s:s, s:i, s:i}", "subject", job->subject.text, "sandbox",
                             sandbox, "backend", job->backend->name, "transparent",
                             job->exits.transparent, "dns", job->exits.dns));
    else
        printf("Confined %s to the sandbox %s, with %s: TCP goes to port %u, DNS to port %u.\n",
               job->subject.text, sandbox, job->backend->name, job->exits.transparent,
               job->exits.dns);
    return true;
}

static bool remove_rules(struct job *job, struct diag *diag)
{
    bool removed = false;

    if (!check_privilege(diag) || !open_state(job, true, diag) || !look_around(job, diag))
        return false;
    for (size_t i = 0; i < job->survey.count; i++) {
        const struct installed *old = &job->survey.items[i];

        if (!is_subjects(job, old))
            continue;
        if (!old->backend->remove(old->id, diag) ||
            !leave(job, old->sandbox[0] ? old->sandbox : job->invocation->sandbox, diag))
            return false;
        removed = true;
    }
    /* A reboot takes the rules, and leaves the listeners. */
    if (!removed && job->state &&
        sandbox_load(job->state, job->invocation->sandbox, &job->spec, NULL) &&
        job->spec.packet_group && !leave(job, job->spec.name, diag))
        return false;

    if (job->invocation->json)
        print_json(json_pack("{s:s, s:b}", "subject", job->subject.text, "removed", removed));
    else
        printf("%s for %s.\n", removed ? "Removed the firewall" : "There is no firewall",
               job->subject.text);
    return true;
}

static bool show(struct job *job, struct diag *diag)
{
    const struct backend *backend = job->named;
    struct buffer text = {0};
    struct scheme scheme;

    if (!open_state(job, false, diag) || !prepare(job, diag))
        return false;
    if (!backend)
        backend = is_installed(&nft_backend) ? &nft_backend : &iptables_backend;
    scheme_make(&scheme, &job->subject, job->invocation->sandbox, &job->exits);
    backend->show(&scheme, &text);
    if (job->invocation->json)
        print_json(json_pack("{s:s, s:s, s:s}", "subject", job->subject.text, "backend",
                             backend->name, "rules", buffer_text(&text)));
    else
        fputs(buffer_text(&text), stdout);
    scheme_free(&scheme);
    buffer_free(&text);
    return true;
}

#define APPLIED "applied"

static const char *condition(const struct job *job, const struct installed *installed)
{
    struct subject now = job->subject;

    if (!installed->rules_applied || installed->rules_found != installed->rules_applied)
        return "damaged";
    /* Rules hold on to a cgroup, not to its name. A listing has that name from the label. */
    if (installed->cgroup_inode && (now.kind || !installed->subject_cut)) {
        if (!now.kind)
            snprintf(now.cgroup, sizeof now.cgroup, "%.*s",
                     SLICE_ARGS(slice_skip(slice_of(installed->subject), strlen("cgroup /"))));
        now.kind = SUBJECT_CGROUP;
        if (!subject_resolve(&now, NULL) || now.cgroup_inode != installed->cgroup_inode)
            return "stale";
    }
    return APPLIED;
}

static void print_firewalls(json_t *list)
{
    static const char *const headings[] = {"SUBJECT", "SANDBOX", "BACKEND", "STATE", NULL};
    static const char *const keys[] = {"subject", "sandbox", "backend", "state"};
    struct grid *grid = grid_new(headings);

    for (size_t row = 0; row < json_array_size(list); row++)
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            grid_cell(grid, COLOUR_NONE, "%s",
                      json_string_value(json_object_get(json_array_get(list, row), keys[i])));
    grid_print(grid, stdout);
}

static bool status(struct job *job, struct diag *diag)
{
    bool whole = true;

    if (!look_around(job, diag))
        return false;

    json_t *list = must(json_array());
    for (size_t i = 0; i < job->survey.count; i++) {
        const struct installed *found = &job->survey.items[i];

        if ((job->subject.kind && !is_subjects(job, found)) ||
            (job->named && found->backend != job->named))
            continue;

        const char *state = condition(job, found);
        whole &= strcmp(state, APPLIED) == 0;
        json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:s, s:s}", "id", found->id,
                                              "subject", found->subject, "sandbox", found->sandbox,
                                              "backend", found->backend->name, "state", state));
    }

    bool any = json_array_size(list) > 0;
    if (job->invocation->json)
        print_json(json_pack("{s:b, s:O}", APPLIED, any && whole, "firewalls", list));
    else if (any)
        print_firewalls(list);
    json_decref(list);
    if (!any)
        return diag_set(diag, "no firewall is applied%s%s; see `egressctl firewall apply`",
                        job->subject.kind ? " for " : "", job->subject.text);
    return whole || diag_set(diag, "rules or their cgroup have changed since they were applied; "
                                   "run `egressctl firewall apply` again");
}

int firewall_apply(struct invocation *invocation)
{
    return run_job(invocation, true, apply);
}

int firewall_remove(struct invocation *invocation)
{
    return run_job(invocation, true, remove_rules);
}

int firewall_show(struct invocation *invocation)
{
    return run_job(invocation, true, show);
}

int firewall_status(struct invocation *invocation)
{
    return run_job(invocation, false, status);
}
