#include "ctl/client_setup/trust_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "certs/trust_bundle.h"
#include "common/store/file.h"

#define LOCK_PATH TRUST_FOLDER "/.lock"
/* Says what the bundle and the Java store beside it were made from. */
#define STAMP_PATH TRUST_FOLDER "/.inputs"
/* What follows this line in a settings file is ours; wget and apt both take it for a comment. */
#define OUR_SETTINGS "# Added by egressctl.\n"

enum { SETTINGS_MAX_BYTES = 1 << 20, TRUST_PATH_SIZE = 64 };

const char *trust_file_name(enum trust_file file)
{
    static const char *const names[TRUST_FILE_COUNT] = {
        [TRUST_CERTIFICATE] = "ca.crt",        [TRUST_BUNDLE] = "ca-bundle.crt",
        [TRUST_JAVA_STORE] = "truststore.p12", [TRUST_WGETRC] = "wgetrc",
        [TRUST_APT_CONFIG] = "apt.conf",
    };

    return names[file];
}

bool trust_place_check(const struct trust_place *place, struct diag *diag)
{
    if (place->folder[0] != '/')
        return diag_set(diag, "the folder of the trust files must be an absolute path, not '%s'",
                        place->folder);
    for (const char *c = place->folder; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '"')
            return diag_set(diag,
                            "apt and Java cannot be given the path %s; choose one without double "
                            "quotes and control characters",
                            place->folder);
    return true;
}

static const char *kept_path(enum trust_file file, char path[TRUST_PATH_SIZE])
{
    snprintf(path, TRUST_PATH_SIZE, TRUST_FOLDER "/%s", trust_file_name(file));
    return path;
}

static bool keep(const struct state *state, const struct trust_files *files, enum trust_file file,
                 struct diag *diag)
{
    char path[TRUST_PATH_SIZE];

    return state_write(state, kept_path(file, path), buffer_slice(&files->contents[file]),
                       STATE_VOLATILE, diag);
}

static bool recall(const struct state *state, struct trust_files *files, enum trust_file file)
{
    char path[TRUST_PATH_SIZE];

    return state_read(state, kept_path(file, path), 2 * (size_t)BUNDLE_MAX_BYTES,
                      &files->contents[file], NULL);
}

/* The sizes of the results are in it, since nothing is synced and a power cut may empty them. */
static void make_stamp(const char *roots, const struct stat *status, struct slice anchors,
                       const struct trust_files *files, struct buffer *stamp)
{
    buffer_clear(stamp);
    buffer_printf(stamp, "version 1\n%s\n%ju %jd %jd.%09ld\n%zu %zu\n", roots ? roots : "",
                  (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                  (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec,
                  buffer_length(&files->contents[TRUST_BUNDLE]),
                  buffer_length(&files->contents[TRUST_JAVA_STORE]));
    buffer_append(stamp, anchors);
}

static bool rebuild(const struct state *state, const char *roots, struct slice anchors,
                    struct trust_files *files, struct diag *diag)
{
    struct buffer *bundle = &files->contents[TRUST_BUNDLE];
    struct buffer *store = &files->contents[TRUST_JAVA_STORE];

    buffer_clear(bundle);
    buffer_clear(store);
    if (!bundle_build(roots, anchors, bundle, diag))
        return diag_prefix(diag, "cannot take the roots from SSL_CERT_FILE or the system");
    bundle_to_java_store(buffer_slice(bundle), store);
    return state_remove(state, STAMP_PATH, diag) && keep(state, files, TRUST_BUNDLE, diag) &&
           keep(state, files, TRUST_JAVA_STORE, diag) &&
           keep(state, files, TRUST_CERTIFICATE, diag);
}

static bool recall_or_rebuild(const struct state *state, const char *roots, struct slice anchors,
                              struct trust_files *files, struct diag *diag)
{
    struct buffer stamp = {0}, old_stamp = {0};
    struct stat status = {0};

    if (roots && stat(roots, &status) != 0)
        return diag_errno(diag, "cannot read %s", roots);

    bool ok = state_read(state, STAMP_PATH, CA_MAX_FILE_BYTES, &old_stamp, NULL) &&
              recall(state, files, TRUST_BUNDLE) && recall(state, files, TRUST_JAVA_STORE);
    make_stamp(roots, &status, anchors, files, &stamp);
    if (!ok || !slice_equals(buffer_slice(&stamp), buffer_slice(&old_stamp))) {
        ok = rebuild(state, roots, anchors, files, diag);
        make_stamp(roots, &status, anchors, files, &stamp);
        ok = ok && state_write(state, STAMP_PATH, buffer_slice(&stamp), STATE_VOLATILE, diag);
    }
    buffer_free(&stamp);
    buffer_free(&old_stamp);
    return ok;
}

static bool load_certificates(const struct state *state, const char *preferred_roots,
                              struct trust_files *files, struct diag *diag)
{
    struct buffer anchors = {0};
    struct ca ca = {0};
    int lock = state_lock(state, LOCK_PATH, true, diag);

    if (lock < 0)
        return false;

    char *roots = bundle_find_roots(preferred_roots);
    bool ok = ca_read(state, &ca, diag);
    if (ok) {
        buffer_append(&files->contents[TRUST_CERTIFICATE], buffer_slice(&ca.certificate));
        ca_anchors(&ca, &anchors);
        ok = recall_or_rebuild(state, roots, buffer_slice(&anchors), files, diag);
    }
    close(lock);
    free(roots);
    ca_free(&ca);
    buffer_free(&anchors);
    return ok;
}

/* Our file will be read in place of the caller's, so it starts with what that one says. */
static void inherit(const char *variable, const char *home_file, struct buffer *out)
{
    const char *named = getenv(variable), *home = getenv("HOME");
    struct buffer text = {0};
    char *path = NULL;

    if (named && *named)
        path = xstrdup(named);
    else if (home_file && home)
        path = xasprintf("%s/%s", home, home_file);

    if (path && file_read(AT_FDCWD, path, SETTINGS_MAX_BYTES, &text, NULL)) {
        const char *start = buffer_text(&text), *ours = strstr(start, OUR_SETTINGS);
        size_t length = ours ? (size_t)(ours - start) : strlen(start);

        buffer_append(out, (struct slice){start, length});
        if (length && start[length - 1] != '\n')
            buffer_append_byte(out, '\n');
    }
    buffer_free(&text);
    free(path);
}

static void make_settings(const struct trust_place *place, struct trust_files *files)
{
    struct buffer *wget = &files->contents[TRUST_WGETRC], *apt = &files->contents[TRUST_APT_CONFIG];
    const char *bundle = trust_file_name(TRUST_BUNDLE);

    if (place->inherits) {
        inherit("WGETRC", ".wgetrc", wget);
        inherit("APT_CONFIG", NULL, apt);
    }
    buffer_printf(wget, OUR_SETTINGS "ca_certificate = %s/%s\n", place->folder, bundle);
    buffer_printf(apt, OUR_SETTINGS "Acquire::https::CAInfo \"%s/%s\";\n", place->folder, bundle);
    if (place->apt_keeps_user)
        buffer_append(apt, SLICE("APT::Sandbox::User \"root\";\n"));
}

bool trust_files_load(const struct state *state, const struct trust_place *place,
                      struct trust_files *files, struct diag *diag)
{
    if (place) {
        if (!trust_place_check(place, diag))
            return false;
        make_settings(place, files);
    }
    return load_certificates(state, getenv("SSL_CERT_FILE"), files, diag);
}

void trust_files_free(struct trust_files *files)
{
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        buffer_free(&files->contents[i]);
}

static bool write_public(int directory, const char *name, struct slice contents, struct diag *diag)
{
    char *draft = xasprintf(".%s.%ld.new", name, (long)getpid());
    int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    bool ok = fd >= 0 && fchmod(fd, 0644) == 0 && file_write_fd(fd, contents) &&
              renameat(directory, draft, directory, name) == 0;

    if (!ok) {
        diag_errno(diag, "cannot write %s", name);
        unlinkat(directory, draft, 0);
    }
    file_close(fd);
    free(draft);
    return ok;
}

bool trust_files_write(const struct trust_files *files, int directory, struct diag *diag)
{
    for (enum trust_file file = 0; file < TRUST_FILE_COUNT; file++)
        if (!write_public(directory, trust_file_name(file), buffer_slice(&files->contents[file]),
                          diag))
            return false;
    return true;
}

bool trust_files_publish(const struct state *state, const struct trust_place *place,
                         struct diag *diag)
{
    struct trust_files files = {0};
    bool ok = trust_files_load(state, place, &files, diag) &&
              keep(state, &files, TRUST_WGETRC, diag) &&
              keep(state, &files, TRUST_APT_CONFIG, diag);

    trust_files_free(&files);
    return ok;
}

bool trust_files_follow_ca(const struct state *state, struct diag *diag)
{
    struct trust_files files = {0};
    char path[TRUST_PATH_SIZE];

    if (!state_exists(state, kept_path(TRUST_BUNDLE, path)))
        return true;

    char *bundle = xasprintf("%s/%s", state->path, path);
    bool ok = load_certificates(state, bundle, &files, diag);
    free(bundle);
    trust_files_free(&files);
    return ok;
}
