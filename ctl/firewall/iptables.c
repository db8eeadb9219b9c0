/* The iptables back end. Each family and table is a transaction of its own, so a failure midway is
 * followed by putting back what was there. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "ctl/firewall/backend.h"
#include "ctl/firewall/iptables_text.h"
#include "ctl/system/netfilter.h"

static const struct family {
    int number;
    const char *save, *restore;
} families[] = {
    {AF_INET, "iptables-save", "iptables-restore"},
    {AF_INET6, "ip6tables-save", "ip6tables-restore"},
};

/* One table of one family. */
struct part {
    const struct family *family;
    enum iptables_table table;
    struct buffer saved; /* as it was found */
};

struct parts {
    struct part at[COUNT_OF(families) * TABLE_COUNT];
    size_t count;
};

/* Only a kernel without IPv6 needs no rules for it: addresses may come at any time. */
static bool kernel_has(int family)
{
    int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno != EAFNOSUPPORT;
    close(fd);
    return true;
}

static void parts_list(struct parts *parts)
{
    parts->count = 0;
    for (enum iptables_table table = 0; table < TABLE_COUNT; table++)
        for (size_t i = 0; i < COUNT_OF(families); i++)
            if (kernel_has(families[i].number))
                parts->at[parts->count++] = (struct part){&families[i], .table = table};
}

static bool save(const struct part *part, struct buffer *out, struct diag *diag)
{
    const char *const argv[] = {part->family->save, "-t", iptables_table_name(part->table), NULL};

    return netfilter_run(&(struct netfilter_call){argv, .output = out}, diag);
}

/* Leaves out the security table if the kernel has none. */
static bool parts_read(struct parts *parts, struct diag *diag)
{
    struct parts all;

    parts_list(&all);
    parts->count = 0;
    for (struct part *part = all.at; part < all.at + all.count; part++) {
        if (save(part, &part->saved, diag))
            parts->at[parts->count++] = *part;
        else if (part->table != TABLE_SECURITY)
            return false;
    }
    return true;
}

static void parts_free(struct parts *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        buffer_free(&parts->at[i].saved);
}

static size_t parts_rule_count(const struct parts *parts, const struct rule_plan *plan)
{
    size_t count = 0;

    for (const struct part *part = parts->at; part < parts->at + parts->count; part++)
        count += iptables_rule_count(plan, part->family->number, part->table);
    return count;
}

enum line_kind { LINE_FOREIGN, LINE_CHAIN, LINE_RULE, LINE_HOOK };

/* What a line of iptables-save is to us. Unless it is foreign, `*id` is that of its firewall. */
static enum line_kind classify(struct slice line, struct slice *id)
{
    const struct slice prefix = SLICE(IPTABLES_CHAIN_PREFIX);
    enum line_kind kind = LINE_FOREIGN;
    struct slice chain = {0};

    if (slice_starts_with(line, SLICE(":"))) {
        kind = LINE_CHAIN;
        chain = slice_skip(line, 1);
    } else if (slice_starts_with(line, SLICE("-A " IPTABLES_CHAIN_PREFIX))) {
        kind = LINE_RULE;
        chain = slice_skip(line, 3);
    } else if (slice_starts_with(line, SLICE("-A "))) {
        kind = LINE_HOOK;
        while (line.length) /* the last word is where it jumps */
            chain = slice_split(&line, ' ');
    }
    *id = slice_take(slice_skip(chain, prefix.length), SUBJECT_ID_LENGTH);
    return slice_starts_with(chain, prefix) ? kind : LINE_FOREIGN;
}

/* Appends the firewall's saved lines of one kind, each with `verb` in place of its own. */
static void put_saved(struct buffer *out, const struct buffer *saved, const char *id,
                      enum line_kind kind, const char *verb)
{
    for (struct slice rest = buffer_slice(saved), owner; rest.length;) {
        struct slice line = slice_split(&rest, '\n');

        if (classify(line, &owner) != kind || !slice_equals(owner, slice_of(id)))
            continue;
        if (!verb) {
            buffer_printf(out, "%.*s\n", SLICE_ARGS(line));
            continue;
        }
        line = kind == LINE_CHAIN ? slice_skip(slice_split(&line, ' '), 1) : slice_skip(line, 3);
        buffer_printf(out, "%s %.*s\n", verb, SLICE_ARGS(line));
    }
}

/* Puts `rules` in the place of what the firewall has in the table, whose contents are `now`. */
static bool replace(const struct part *part, const struct buffer *now, const char *id,
                    struct slice rules, struct diag *diag)
{
    const char *const argv[] = {part->family->restore, "--wait", "--noflush", NULL};
    struct buffer script = {0};

    buffer_printf(&script, "*%s\n", iptables_table_name(part->table));
    size_t heading = buffer_length(&script);
    put_saved(&script, now, id, LINE_HOOK, "-D");
    if (rules.length) {
        buffer_append(&script, rules); /* declaring a chain empties it */
    } else {
        put_saved(&script, now, id, LINE_CHAIN, "-F");
        put_saved(&script, now, id, LINE_CHAIN, "-X");
    }

    bool idle = buffer_length(&script) == heading;
    buffer_append(&script, SLICE("COMMIT\n"));
    bool ok =
        idle || netfilter_run(&(struct netfilter_call){argv, .input = buffer_slice(&script)}, diag);
    buffer_free(&script);
    return ok;
}

static bool put_back(const struct part *part, const char *id)
{
    struct buffer now = {0}, rules = {0};

    put_saved(&rules, &part->saved, id, LINE_CHAIN, NULL);
    put_saved(&rules, &part->saved, id, LINE_RULE, NULL);
    put_saved(&rules, &part->saved, id, LINE_HOOK, "-I");

    bool ok = save(part, &now, NULL) && replace(part, &now, id, buffer_slice(&rules), NULL);
    buffer_free(&now);
    buffer_free(&rules);
    return ok;
}

static bool apply(const struct rule_plan *plan, struct diag *diag)
{
    const char *id = plan->subject->id;
    struct buffer rules = {0};
    struct parts parts;
    bool ok = parts_read(&parts, diag), restored = true;
    size_t total = parts_rule_count(&parts, plan), done = 0;

    for (; ok && done < parts.count; done += ok) {
        const struct part *part = &parts.at[done];

        buffer_clear(&rules);
        iptables_text(plan, part->family->number, part->table, total, &rules);
        ok = replace(part, &part->saved, id, buffer_slice(&rules), diag);
    }
    while (!ok && done-- > 0)
        restored &= put_back(&parts.at[done], id);
    if (!restored)
        diag_prefix(diag, "some rules were loaded and could not be taken back");
    buffer_free(&rules);
    parts_free(&parts);
    return ok;
}

static bool remove_chains(const char *id, struct diag *diag)
{
    struct parts parts;
    bool ok = parts_read(&parts, diag);

    for (size_t i = parts.count; ok && i-- > 0;)
        ok = replace(&parts.at[i], &parts.at[i].saved, id, SLICE(""), diag);
    parts_free(&parts);
    return ok;
}

static void show(const struct rule_plan *plan, struct buffer *out)
{
    struct parts parts;

    parts_list(&parts);
    for (const struct part *part = parts.at; part < parts.at + parts.count; part++) {
        buffer_printf(out, "# %s --noflush\n*%s\n", part->family->restore,
                      iptables_table_name(part->table));
        iptables_text(plan, part->family->number, part->table, parts_rule_count(&parts, plan), out);
        buffer_append(out, SLICE("COMMIT\n"));
    }
}

static bool survey_chains(struct installed_list *survey, struct diag *diag)
{
    struct parts parts;
    bool ok = parts_read(&parts, diag);

    for (size_t i = 0; i < parts.count; i++) {
        for (struct slice rest = buffer_slice(&parts.at[i].saved), id; ok && rest.length;) {
            struct slice line = slice_split(&rest, '\n');
            enum line_kind kind = classify(line, &id);
            struct installed *installed = kind ? survey_entry(survey, &iptables_backend, id) : NULL;

            if (installed && kind != LINE_CHAIN)
                ok = installed_note_rule(installed, line, diag);
        }
    }
    parts_free(&parts);
    return ok;
}

const struct backend iptables_backend = {
    "iptables", "iptables-restore", show, apply, remove_chains, survey_chains,
};
