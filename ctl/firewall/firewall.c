#include "ctl/firewall/firewall.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/free_port.h"
#include "ctl/daemon/state_change.h"
#include "ctl/firewall/allowed_ports.h"
#include "ctl/firewall/backend.h"
#include "ctl/firewall/preflight.h"
#include "ctl/firewall/saved_rules.h"
#include "ctl/system/netfilter.h"

/* The preferred one first. */
static const struct backend *const backends[] = {&nft_backend, &iptables_backend};

struct firewall_task {
    struct invocation *invocation;
    struct subject subject;
    struct allowed_ports allowed;
    const struct backend *named; /* by --backend, or NULL */
    const struct backend *backend;
    struct installed_list survey;

    /* NULL if the flags name the ports. */
    const struct state *state;
    struct sandbox_spec spec;
    int lock;
};

static bool parse(struct firewall_task *task, bool needs_subject, struct diag *diag)
{
    const char *name = flag_value(task->invocation, "backend");

    for (size_t i = 0; name && i < COUNT_OF(backends); i++)
        if (strcmp(name, backends[i]->name) == 0)
            task->named = backends[i];
    if (name && !task->named)
        return diag_set(diag, "there is no back end '%s'; choose iptables or nft", name);
    if (!subject_parse(task->invocation, &task->subject, diag))
        return false;
    if (needs_subject && !task->subject.kind)
        return diag_set(diag, "say whom to confine: --uid, --except-uid, --cgroup or --interface");
    return allowed_ports_from_flags(task->invocation, &task->allowed, diag);
}

static int run_job(struct invocation *invocation, bool needs_subject,
                   bool (*work)(struct firewall_task *task, struct diag *diag))
{
    struct firewall_task task = {.invocation = invocation, .lock = -1};
    struct diag diag;

    if (!parse(&task, needs_subject, &diag))
        return fail_with(EXIT_USAGE, &diag);

    bool ok = work(&task, &diag);
    file_close(task.lock);
    free(task.survey.items);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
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

static bool is_subjects(const struct firewall_task *task, const struct installed *installed)
{
    return strcmp(installed->id, task->subject.id) == 0;
}

/* Reads what every back end that works has in the kernel, and settles on one: that which was named,
 * else that which has the subject, else the first. */
static bool look_around(struct firewall_task *task, struct diag *diag)
{
    struct diag trouble;

    if (!check_privilege(diag))
        return false;
    diag_set(diag, "neither nft nor iptables is installed; install the package nftables");
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const struct backend *backend = backends[i];
        size_t known = task->survey.count;

        if (!is_installed(backend) && backend != task->named)
            continue;
        if (backend->survey(&task->survey, &trouble)) {
            task->backend = task->backend ? task->backend : backend;
            continue;
        }
        *diag = trouble;
        if (backend == task->named || task->survey.count > known)
            return false;
        warning("any rules in %s cannot be seen: %s", backend->name, trouble.text);
    }
    for (size_t i = 0; i < task->survey.count; i++)
        if (is_subjects(task, &task->survey.items[i]))
            task->backend = task->survey.items[i].backend;
    if (task->named)
        task->backend = task->named;
    return task->backend != NULL;
}

static bool open_state(struct firewall_task *task, bool to_change, struct diag *diag)
{
    struct state *state = &task->invocation->state;

    if (task->allowed.transparent)
        return true;
    if (!state_open(state, task->invocation->state_path, diag))
        return false;
    task->state = state;
    if (to_change)
        task->lock = change_begin(state, diag);
    return !to_change || task->lock >= 0;
}

static bool prepare(struct firewall_task *task, struct diag *diag)
{
    return subject_resolve(&task->subject, diag) &&
           preflight_subject(&task->subject, task->state, diag) &&
           (!task->state ||
            (sandbox_load(task->state, task->invocation->sandbox, &task->spec, diag) &&
             allowed_ports_from_sandbox(task->state, &task->subject, &task->spec, &task->allowed,
                                        diag)));
}

static bool publish(const struct firewall_task *task, const struct sandbox_spec *spec,
                    const char *verb, struct diag *diag)
{
    char *summary = xasprintf("firewall %s: %s", verb, task->subject.text);
    bool ok = sandbox_save(task->state, spec, diag) &&
              change_publish_spec(task->state, spec->name, summary, diag);

    free(summary);
    return ok;
}

/* Records that the subject has left a sandbox, whose listeners close if no other uses them. */
static bool leave(const struct firewall_task *task, const char *sandbox, struct diag *diag)
{
    struct sandbox_spec spec;
    bool used = false;

    if (!task->state)
        return true;
    for (const struct installed *other = task->survey.items;
         other < task->survey.items + task->survey.count; other++)
        used |= !is_subjects(task, other) && strcmp(other->sandbox, sandbox) == 0;
    if (!used)
        ports_let_go(task->state, sandbox);
    if (!sandbox_exists(task->state, sandbox))
        return true;
    if (!sandbox_load(task->state, sandbox, &spec, diag))
        return false;
    if (!used)
        allowed_ports_release(&spec);
    return publish(task, &spec, "remove", diag);
}

static bool load_plan(const struct firewall_task *task, struct diag *diag)
{
    struct rule_plan plan;

    rule_plan_make(&plan, &task->subject, task->invocation->sandbox, &task->allowed);
    bool ok = task->backend->apply(&plan, diag);
    rule_plan_free(&plan);
    return ok;
}

static bool load_rules(struct firewall_task *task, struct diag *diag)
{
    if (load_plan(task, diag))
        return true;
    if (task->allowed.log_group) {
        task->allowed.log_group = 0;
        if (load_plan(task, NULL)) {
            warning("the kernel lacks NFLOG, so rejected packets are not logged");
            return true;
        }
    }
    return diag_prefix(diag, "the firewall was not applied");
}

static bool save_rules(const struct firewall_task *task, struct diag *diag)
{
    struct rule_plan plan;

    rule_plan_make(&plan, &task->subject, task->invocation->sandbox, &task->allowed);
    bool ok = saved_rules_update(&plan, task->backend, diag);
    rule_plan_free(&plan);
    return ok || diag_prefix(diag, "the rules are in force, but will not outlast a reboot");
}

/* The rules come first: until the listeners are open, they only deny. */
static bool apply(struct firewall_task *task, struct diag *diag)
{
    const char *sandbox = task->invocation->sandbox;

    if (!check_privilege(diag) || !open_state(task, true, diag) || !prepare(task, diag) ||
        !look_around(task, diag) || !load_rules(task, diag))
        return false;
    if (task->state && !publish(task, &task->spec, "apply", diag))
        return diag_prefix(diag, "%s is cut off, but the listeners are not open",
                           task->subject.text);

    for (size_t i = 0; i < task->survey.count; i++) {
        const struct installed *old = &task->survey.items[i];

        if (is_subjects(task, old) &&
            ((old->backend != task->backend && !old->backend->remove(old->id, diag)) ||
             (strcmp(old->sandbox, sandbox) != 0 && !leave(task, old->sandbox, diag))))
            return diag_prefix(diag, "the new rules are in force, but the old were not cleared");
    }
    if (task->allowed.log_group && !allowed_ports_connect_log(task->state, &task->spec, diag))
        warning("rejected packets are not logged: %s", diag->text);
    if (!save_rules(task, diag))
        return false;
    preflight_warn(&task->subject, task->state);
    if (task->invocation->json)
        print_json(json_pack("{s:s, s:s, s:s, s:i, s:i}", "subject", task->subject.text, "sandbox",
                             sandbox, "backend", task->backend->name, "transparent",
                             task->allowed.transparent, "dns", task->allowed.dns));
    else
        printf("Confined %s to the sandbox %s, with %s: TCP goes to port %u, DNS to port %u.\n",
               task->subject.text, sandbox, task->backend->name, task->allowed.transparent,
               task->allowed.dns);
    return true;
}

static bool remove_rules(struct firewall_task *task, struct diag *diag)
{
    bool removed = false;

    if (!check_privilege(diag) || !open_state(task, true, diag) || !look_around(task, diag) ||
        !saved_rules_forget(task->subject.id, diag))
        return false;
    for (size_t i = 0; i < task->survey.count; i++) {
        const struct installed *old = &task->survey.items[i];

        if (!is_subjects(task, old))
            continue;
        if (!old->backend->remove(old->id, diag) ||
            !leave(task, old->sandbox[0] ? old->sandbox : task->invocation->sandbox, diag))
            return false;
        removed = true;
    }
    /* A flush takes the rules, and leaves the listeners. */
    if (!removed && task->state &&
        sandbox_load(task->state, task->invocation->sandbox, &task->spec, NULL) &&
        task->spec.packet_group && !leave(task, task->spec.name, diag))
        return false;

    if (task->invocation->json)
        print_json(json_pack("{s:s, s:b}", "subject", task->subject.text, "removed", removed));
    else
        printf("%s for %s.\n", removed ? "Removed the firewall" : "There is no firewall",
               task->subject.text);
    return true;
}

static bool show(struct firewall_task *task, struct diag *diag)
{
    const struct backend *backend = task->named;
    struct buffer text = {0};
    struct rule_plan plan;

    if (!open_state(task, false, diag) || !prepare(task, diag))
        return false;
    if (!backend)
        backend = is_installed(&nft_backend) ? &nft_backend : &iptables_backend;
    rule_plan_make(&plan, &task->subject, task->invocation->sandbox, &task->allowed);
    backend->show(&plan, &text);
    if (task->invocation->json)
        print_json(json_pack("{s:s, s:s, s:s}", "subject", task->subject.text, "backend",
                             backend->name, "rules", buffer_text(&text)));
    else
        fputs(buffer_text(&text), stdout);
    rule_plan_free(&plan);
    buffer_free(&text);
    return true;
}

#define APPLIED "applied"

static const char *condition(const struct firewall_task *task, const struct installed *installed)
{
    struct subject now = task->subject;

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

static bool status(struct firewall_task *task, struct diag *diag)
{
    bool whole = true;

    if (!look_around(task, diag))
        return false;

    json_t *list = must(json_array());
    for (size_t i = 0; i < task->survey.count; i++) {
        const struct installed *found = &task->survey.items[i];

        if ((task->subject.kind && !is_subjects(task, found)) ||
            (task->named && found->backend != task->named))
            continue;

        const char *state = condition(task, found);
        whole &= strcmp(state, APPLIED) == 0;
        json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:s, s:s}", "id", found->id,
                                              "subject", found->subject, "sandbox", found->sandbox,
                                              "backend", found->backend->name, "state", state));
    }

    bool any = json_array_size(list) > 0;
    if (task->invocation->json)
        print_json(json_pack("{s:b, s:O}", APPLIED, any && whole, "firewalls", list));
    else if (any)
        print_firewalls(list);
    json_decref(list);
    if (!any)
        return diag_set(diag, "no firewall is applied%s%s; see `egressctl firewall apply`",
                        task->subject.kind ? " for " : "", task->subject.text);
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
