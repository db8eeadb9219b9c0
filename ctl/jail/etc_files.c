#include "ctl/jail/etc_files.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "certs/trust_bundle.h"
#include "common/net/address.h"
#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "ctl/jail/local_names.h"

#define SSH_FOLDER "/etc/ssh"

/* The depth is the one at which ssh gives up. */
enum { FILE_MAX = 16 << 20, SSH_INCLUDE_DEPTH = 16 };

/* Shows `contents` in place of the host's file `real`, which has no links. */
static void replace_file(struct mount_plan *plan, const char *real, struct slice contents)
{
    if (mount_plan_access(plan, real) != HOST_HIDDEN)
        mount_plan_add_text(plan, path_below(real, "/etc") ? MOUNT_ETC_FILE : MOUNT_FILE, real,
                            contents);
}

static bool names_other_machine(struct slice line)
{
    struct slice words = slice_trim(line);
    struct slice first = slice_split(&words, ' ');
    struct address address;

    return address_parse(slice_split(&first, '\t'), &address) && !address_is_loopback(&address) &&
           !address_is_unspecified(&address);
}

/* A name that the command resolved by itself would reach the proxy as a bare address, which no rule
 * for that name covers. The daemon reads the real file. */
static void plan_hosts(struct mount_plan *plan)
{
    struct buffer real = {0};
    struct buffer *shown = &mount_plan_add(plan, MOUNT_ETC_FILE, HOSTS_FILE)->text;

    if (!file_read(AT_FDCWD, HOSTS_FILE, FILE_MAX, &real, NULL))
        buffer_append(shown, SLICE("127.0.0.1 localhost\n::1 localhost\n"));
    for (struct slice rest = buffer_slice(&real); rest.length;) {
        struct slice line = slice_split(&rest, '\n');

        if (!names_other_machine(line))
            buffer_printf(shown, "%.*s\n", SLICE_ARGS(line));
    }
    local_names_append_line(buffer_slice(&real), shown);
    buffer_free(&real);
}

static bool lists_user(struct slice entries, const char *name)
{
    while (entries.length) {
        struct slice entry = slice_split(&entries, '\n');

        if (slice_equals(slice_split(&entry, ':'), slice_of(name)))
            return true;
    }
    return false;
}

/* A user who comes from a directory service is looked up through a socket of the host, and ssh
 * refuses to start for one that it cannot look up. */
static void plan_users(struct mount_plan *plan, const struct identity *user)
{
    struct buffer entries = {0};

    if (user->name && file_read(AT_FDCWD, "/etc/passwd", FILE_MAX, &entries, NULL) &&
        !lists_user(buffer_slice(&entries), user->name)) {
        buffer_printf(&entries, "\n%s:x:%u:%u::%s:%s\n", user->name, user->uid, user->gid,
                      user->home, user->shell);
        mount_plan_add_text(plan, MOUNT_ETC_FILE, "/etc/passwd", buffer_slice(&entries));
    }
    buffer_free(&entries);
}

/* The next word of a line of ssh_config(5), or NULL. The caller frees it. */
static char *next_ssh_word(const char **line)
{
    const char *start = *line + strspn(*line, " \t\r=");
    bool quoted = *start == '"';
    size_t length = strcspn(start + quoted, quoted ? "\"" : " \t\r=");

    *line = start + quoted + length;
    *line += quoted && **line;
    return *start && *start != '#' ? slice_dup((struct slice){start + quoted, length}) : NULL;
}

/* What ssh reads, as it follows Include from one file. */
struct ssh_reading {
    struct mount_plan *plan;
    const char *folder; /* where relative paths start */
    uid_t uid;
    struct paths seen;
};

static void read_ssh_file(struct ssh_reading *reading, const char *path, int depth);

static void read_ssh_line(struct ssh_reading *reading, const char *line, int depth)
{
    char *word = next_ssh_word(&line);
    bool includes = word && strcasecmp(word, "include") == 0;

    for (free(word); includes && (word = next_ssh_word(&line)); free(word)) {
        char *pattern = strchr("/~", *word) ? xstrdup(word) : path_join(reading->folder, word);
        glob_t found;

        if (glob(pattern, GLOB_TILDE, NULL, &found) == 0)
            for (size_t i = 0; i < found.gl_pathc; i++)
                read_ssh_file(reading, found.gl_pathv[i], depth + 1);
        globfree(&found);
        free(pattern);
    }
}

static void read_ssh_file(struct ssh_reading *reading, const char *path, int depth)
{
    char *real = depth <= SSH_INCLUDE_DEPTH ? realpath(path, NULL) : NULL;
    struct buffer contents = {0};
    struct stat status;

    if (real && !paths_have(&reading->seen, real) && stat(real, &status) == 0 &&
        S_ISREG(status.st_mode) && file_read(AT_FDCWD, real, FILE_MAX, &contents, NULL)) {
        paths_take(&reading->seen, xstrdup(real));
        if (depth > 0 && status.st_uid != reading->uid)
            replace_file(reading->plan, real, buffer_slice(&contents));
    }
    for (struct slice rest = buffer_slice(&contents); rest.length;) {
        char *line = slice_dup(slice_split(&rest, '\n'));

        read_ssh_line(reading, line, depth);
        free(line);
    }
    buffer_free(&contents);
    free(real);
}

/* In a user namespace root's files seem to be nobody's, and ssh refuses to include those. So each
 * file that `settings` includes, however indirectly, becomes a copy that the user owns. */
static void plan_ssh_includes(struct mount_plan *plan, const char *settings, uid_t uid)
{
    char *folder = path_parent(settings);
    struct ssh_reading reading = {plan, folder, uid, {0}};

    if (mount_plan_access(plan, settings) != HOST_HIDDEN)
        read_ssh_file(&reading, settings, 0);
    paths_free(&reading.seen);
    free(folder);
}

void etc_files_plan(struct mount_plan *plan, const struct run_options *options, struct slice bundle)
{
    const struct identity *user = &options->user;

    /* Without search domains, which would turn one lookup of a denied name into several. */
    mount_plan_add_text(plan, MOUNT_ETC_FILE, RESOLV_CONF, SLICE("nameserver 127.0.0.1\n"));
    plan_hosts(plan);
    plan_users(plan, user);
    for (const char *const *path = bundle_system_paths; *path; path++) {
        char *real = realpath(*path, NULL);

        if (real)
            replace_file(plan, real, bundle);
        free(real);
    }
    if (user->uid != 0 && !user->switched) {
        char *own = user->home ? path_join(user->home, ".ssh/config") : NULL;

        plan_ssh_includes(plan, SSH_FOLDER "/ssh_config", user->uid);
        if (own)
            plan_ssh_includes(plan, own, user->uid);
        free(own);
    }
}
