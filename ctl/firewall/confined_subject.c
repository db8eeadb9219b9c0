#include "ctl/firewall/confined_subject.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <openssl/sha.h>

#include "common/store/file.h"

#define CGROUP_ROOT "/sys/fs/cgroup/"

static bool parse_user(const char *text, struct subject *subject, struct diag *diag)
{
    uint64_t number;

    if (slice_to_number(slice_of(text), &number) && number < UINT32_MAX) {
        subject->uid = (uid_t)number;
        return true;
    }

    const struct passwd *user = getpwnam(text);
    if (!user)
        return diag_set(diag, "there is no user '%s'; give a name or a number", text);
    subject->uid = user->pw_uid;
    return true;
}

static bool is_made_of(const char *text, const char *punctuation)
{
    for (; *text; text++)
        if (!isalnum((unsigned char)*text) && !strchr(punctuation, *text))
            return false;
    return true;
}

/* As in /proc/PID/cgroup, or as the path of its folder. systemd writes some bytes as \xNN. */
static bool parse_cgroup(const char *text, struct subject *subject, struct diag *diag)
{
    static const char *const prefixes[] = {CGROUP_ROOT "unified/", CGROUP_ROOT, "0::"};
    char *whole = xasprintf("%s/", text);
    struct slice rest = slice_of(whole);
    struct buffer path = {0};
    bool ok = is_made_of(text, "/-_.:@+,=\\");

    for (size_t i = 0; i < COUNT_OF(prefixes) && rest.data == whole; i++)
        if (slice_starts_with(rest, slice_of(prefixes[i])))
            rest = slice_skip(rest, strlen(prefixes[i]));
    while (rest.length) {
        struct slice part = slice_split(&rest, '/');

        if (slice_equals(part, SLICE(".")) || slice_equals(part, SLICE("..")))
            ok = false;
        if (part.length)
            buffer_printf(&path, "%s%.*s", buffer_length(&path) ? "/" : "", SLICE_ARGS(part));
    }
    if (!ok || buffer_length(&path) >= sizeof subject->cgroup)
        ok = diag_set(diag, "'%s' is no plain cgroup path, such as /sandboxes.slice", text);
    else if (buffer_length(&path) == 0)
        ok = diag_set(diag, "the root cgroup holds egressd too; name one below it");
    else
        snprintf(subject->cgroup, sizeof subject->cgroup, "%s", buffer_text(&path));
    buffer_free(&path);
    free(whole);
    return ok;
}

static bool parse_interface(const char *text, struct subject *subject, struct diag *diag)
{
    if (!isalnum((unsigned char)*text) || strlen(text) >= IF_NAMESIZE || !is_made_of(text, "-_."))
        return diag_set(diag, "'%s' is no interface name; `ip link` lists them", text);
    if (strcmp(text, "lo") == 0)
        return diag_set(diag, "lo carries this machine's own traffic; use --uid or --cgroup");
    snprintf(subject->interface, sizeof subject->interface, "%s", text);
    return true;
}

static int compare_sources(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct cidr));
}

static bool parse_sources(const struct invocation *invocation, struct subject *subject,
                          struct diag *diag)
{
    for (size_t i = 0; i < invocation->argument_count; i++) {
        if (!argument_is(&invocation->arguments[i], "source"))
            continue;
        if (subject->kind != SUBJECT_INTERFACE)
            return diag_set(diag, "--source narrows --interface, and needs it");
        if (subject->source_count == SUBJECT_SOURCES_MAX)
            return diag_set(diag, "there may be at most %d sources", SUBJECT_SOURCES_MAX);
        if (!cidr_parse(slice_of(invocation->arguments[i].value),
                        &subject->sources[subject->source_count++], diag))
            return diag_prefix(diag, "--source");
    }
    qsort(subject->sources, subject->source_count, sizeof(struct cidr), compare_sources);
    return true;
}

static void spell(struct subject *subject, const char *flag)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char source[CIDR_TEXT_SIZE];
    struct buffer text = {0};

    if (subject->kind == SUBJECT_CGROUP)
        buffer_printf(&text, "%s /%s", flag, subject->cgroup);
    else if (subject->kind == SUBJECT_INTERFACE)
        buffer_printf(&text, "%s %s", flag, subject->interface);
    else
        buffer_printf(&text, "%s %u", flag, subject->uid);
    for (size_t i = 0; i < subject->source_count; i++)
        buffer_printf(&text, " source %s", cidr_format(&subject->sources[i], source));

    snprintf(subject->text, sizeof subject->text, "%s", buffer_text(&text));
    SHA256((const uint8_t *)subject->text, strlen(subject->text), digest);
    for (size_t i = 0; i < SUBJECT_ID_LENGTH / 2; i++)
        snprintf(subject->id + 2 * i, 3, "%02x", digest[i]);
    buffer_free(&text);
}

bool subject_parse(const struct invocation *invocation, struct subject *subject, struct diag *diag)
{
    static const struct {
        const char *flag;
        bool (*parse)(const char *text, struct subject *subject, struct diag *diag);
    } kinds[] = {
        [SUBJECT_UID] = {"uid", parse_user},
        [SUBJECT_EXCEPT_UID] = {"except-uid", parse_user},
        [SUBJECT_CGROUP] = {"cgroup", parse_cgroup},
        [SUBJECT_INTERFACE] = {"interface", parse_interface},
    };

    *subject = (struct subject){0};
    for (enum subject_kind kind = SUBJECT_UID; kind <= SUBJECT_INTERFACE; kind++) {
        const char *value = flag_value(invocation, kinds[kind].flag);

        if (!value)
            continue;
        if (subject->kind)
            return diag_set(diag, "give --%s or --%s, not both", kinds[subject->kind].flag,
                            kinds[kind].flag);
        subject->kind = kind;
        if (!kinds[kind].parse(value, subject, diag))
            return diag_prefix(diag, "--%s", kinds[kind].flag);
    }
    if (!parse_sources(invocation, subject, diag))
        return false;
    if (subject->kind)
        spell(subject, kinds[subject->kind].flag);
    return true;
}

bool subject_has_uid(const struct subject *subject, uid_t uid)
{
    for (size_t i = 0; i < subject->uid_count; i++)
        if (uid >= subject->uids[i].first && uid <= subject->uids[i].last)
            return true;
    return false;
}

/* Adds those from `first` up to, but without, `end`. */
static bool add_uids(struct subject *subject, uint64_t first, uint64_t end, struct diag *diag)
{
    if (end > UINT32_MAX)
        end = UINT32_MAX;
    if (first >= end)
        return true;
    if (subject->uid_count == SUBJECT_UID_RANGES_MAX)
        return diag_set(diag, "%s covers more than %d ranges of uids; use --cgroup", subject->text,
                        SUBJECT_UID_RANGES_MAX);
    subject->uids[subject->uid_count++] = (struct range){(uint32_t)first, (uint32_t)(end - 1)};
    return true;
}

/* With newuidmap, a user can become any of the uids that /etc/subuid grants. */
static bool resolve_user(struct subject *subject, struct diag *diag)
{
    const struct passwd *user = getpwuid(subject->uid);
    struct buffer text = {0};
    bool ok = add_uids(subject, subject->uid, (uint64_t)subject->uid + 1, diag);

    file_read(AT_FDCWD, "/etc/subuid", 16 << 20, &text, NULL);
    for (struct slice rest = buffer_slice(&text); ok && rest.length;) {
        struct slice line = slice_trim(slice_split(&rest, '\n'));
        struct slice owner = slice_split(&line, ':');
        uint64_t uid, first, count;

        if (((user && slice_equals(owner, slice_of(user->pw_name))) ||
             (slice_to_number(owner, &uid) && uid == subject->uid)) &&
            slice_to_number(slice_split(&line, ':'), &first) && slice_to_number(line, &count))
            ok = add_uids(subject, first, first + count, diag);
    }
    buffer_free(&text);
    return ok;
}

static uint64_t next_number(struct slice *rest)
{
    uint64_t number = 0;

    *rest = slice_trim(*rest);
    slice_to_number(slice_split(rest, ' '), &number);
    return number;
}

/* They are listed because a negated match would also take the kernel's own packets, and listed from
 * the map because a rule may name only uids that exist in its user namespace. */
static bool resolve_other_users(struct subject *subject, struct diag *diag)
{
    uint64_t spared = subject->uid;
    struct buffer map = {0};
    bool ok = true;

    if (!file_read(AT_FDCWD, "/proc/self/uid_map", 1 << 16, &map, NULL))
        buffer_printf(&map, "0 0 %u", UINT32_MAX);
    for (struct slice rest = buffer_slice(&map); ok && rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        uint64_t first = next_number(&line);

        next_number(&line);
        uint64_t end = first + next_number(&line);
        ok = add_uids(subject, first, end < spared ? end : spared, diag) &&
             add_uids(subject, first > spared ? first : spared + 1, end, diag);
    }
    buffer_free(&map);
    return ok && (subject->uid_count || diag_set(diag, "this user namespace has no other user"));
}

static bool resolve_cgroup(struct subject *subject, struct diag *diag)
{
    struct statfs system;
    struct stat status;
    bool pure = statfs(CGROUP_ROOT, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC;

    subject->cgroup_mount = pure ? "" : "unified/";

    char *path = xasprintf(CGROUP_ROOT "%s%s", subject->cgroup_mount, subject->cgroup);
    bool ok = statfs(path, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC &&
              stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    if (ok)
        subject->cgroup_inode = status.st_ino;
    else
        diag_set(diag, "%s is no cgroup of version 2; create it first", path);
    free(path);
    return ok;
}

bool subject_resolve(struct subject *subject, struct diag *diag)
{
    switch (subject->kind) {
    case SUBJECT_UID:
        return resolve_user(subject, diag);
    case SUBJECT_EXCEPT_UID:
        return resolve_other_users(subject, diag);
    case SUBJECT_CGROUP:
        return resolve_cgroup(subject, diag);
    default:
        return true;
    }
}
