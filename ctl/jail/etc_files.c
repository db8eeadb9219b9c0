#include "ctl/jail/etc_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/net/address.h"
#include "common/net/resolver_files.h"
#include "common/store/file.h"

#define SSH_SETTINGS "/etc/ssh/ssh_config.d"

enum { FILE_MAX = 16 << 20 };

/* Without search domains, which would turn one lookup of a denied name into several. Where there is
 * no such file, C libraries ask 127.0.0.1 anyway. */
static bool cover_resolver(struct mounts *mounts, struct diag *diag)
{
    struct stat status;

    return lstat(RESOLV_CONF, &status) != 0 ||
           mounts_cover_file(mounts, RESOLV_CONF, SLICE("nameserver 127.0.0.1\n"), diag);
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
static bool cover_hosts(struct mounts *mounts, struct diag *diag)
{
    struct buffer real = {0}, shown = {0};
    bool differs = false, ok;

    file_read(AT_FDCWD, HOSTS_FILE, FILE_MAX, &real, NULL);
    for (struct slice rest = buffer_slice(&real); rest.length;) {
        struct slice line = slice_split(&rest, '\n');

        if (names_other_machine(line))
            differs = true;
        else
            buffer_printf(&shown, "%.*s\n", SLICE_ARGS(line));
    }
    ok = !differs || mounts_cover_file(mounts, HOSTS_FILE, buffer_slice(&shown), diag);
    buffer_free(&real);
    buffer_free(&shown);
    return ok;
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
static bool cover_users(struct mounts *mounts, const struct identity *user, struct diag *diag)
{
    struct buffer entries = {0};
    bool ok = true;

    if (user->name && file_read(AT_FDCWD, "/etc/passwd", FILE_MAX, &entries, NULL) &&
        !lists_user(buffer_slice(&entries), user->name)) {
        buffer_printf(&entries, "\n%s:x:%u:%u::%s:%s\n", user->name, user->uid, user->gid,
                      user->home, user->shell);
        ok = mounts_cover_file(mounts, "/etc/passwd", buffer_slice(&entries), diag);
    }
    buffer_free(&entries);
    return ok;
}

static bool copy_files(DIR *from, int to, struct diag *diag)
{
    struct buffer contents = {0};
    bool ok = true;

    for (const struct dirent *entry; ok && (entry = readdir(from));) {
        buffer_clear(&contents);
        if (file_read(dirfd(from), entry->d_name, FILE_MAX, &contents, NULL))
            ok = mounts_write(to, entry->d_name, buffer_slice(&contents), diag);
    }
    buffer_free(&contents);
    return ok;
}

/* In a user namespace root's files seem to be nobody's, and ssh refuses to include those. */
static bool cover_ssh_settings(struct mounts *mounts, struct diag *diag)
{
    DIR *settings = geteuid() == 0 ? NULL : opendir(SSH_SETTINGS);
    int copy;
    bool ok;

    if (!settings)
        return true;
    copy = mounts_folder(mounts, diag);
    ok = copy >= 0 && copy_files(settings, copy, diag) &&
         mount_bind(copy, "", SSH_SETTINGS "/.", READ_ONLY, diag);
    file_close(copy);
    closedir(settings);
    return ok;
}

bool etc_cover(struct mounts *mounts, const struct identity *user, struct diag *diag)
{
    return cover_resolver(mounts, diag) && cover_hosts(mounts, diag) &&
           cover_users(mounts, user, diag) && cover_ssh_settings(mounts, diag);
}
