#include "ctl/jail/nssdb.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <seccomp.h>

#include "common/text.h"

#define FOLDER "nssdb"
#define SCRATCH FOLDER "/new"
#define LOCK FOLDER "/lock"
/* The certificate for which the files were made. It is written last. */
#define STAMP FOLDER "/ca.pem"

enum { FILE_MAX = 1 << 20 };

const char *const nssdb_file_names[NSSDB_FILE_COUNT] = {"cert9.db", "key4.db"};

/* NSS is loaded at run time: wherever Chromium is, it is too, which is not true of certutil. These
 * are the parts of its interface that are needed, with its opaque pointers as void. */
struct nss_item {
    int type;
    const char *data;
    unsigned length;
};

struct nss_trust {
    unsigned tls, email, code;
};

enum { NSS_VALID_CA = 1 << 3, NSS_TRUSTED_CA = 1 << 4 };

struct nss {
    int (*start)(const char *folder);
    void *(*slot)(void);
    int (*set_password)(void *slot, const char *officer, const char *user);
    void *(*database)(void);
    void *(*decode)(void *database, struct nss_item *der, char *name, int stored, int copy);
    int (*import)(void *slot, void *certificate, unsigned long key, const char *name, int trust);
    int (*set_trust)(void *database, void *certificate, struct nss_trust *trust);
};

static bool find_functions(struct nss *nss)
{
    void *library = dlopen("libnss3.so", RTLD_LAZY);

    return library && (nss->start = dlsym(library, "NSS_InitReadWrite")) &&
           (nss->slot = dlsym(library, "PK11_GetInternalKeySlot")) &&
           (nss->set_password = dlsym(library, "PK11_InitPin")) &&
           (nss->database = dlsym(library, "CERT_GetDefaultCertDB")) &&
           (nss->decode = dlsym(library, "CERT_NewTempCertificate")) &&
           (nss->import = dlsym(library, "PK11_ImportCert")) &&
           (nss->set_trust = dlsym(library, "CERT_ChangeCertTrust"));
}

static bool trust_anchor(const struct nss *nss, struct slice der, unsigned number)
{
    struct nss_item item = {0, der.data, (unsigned)der.length};
    struct nss_trust trust = {.tls = NSS_VALID_CA | NSS_TRUSTED_CA};
    void *certificate = nss->decode(nss->database(), &item, NULL, 0, 1);
    char *name = xasprintf("egressd CA %u", number);
    bool ok = certificate && nss->import(nss->slot(), certificate, 0, name, 0) == 0 &&
              nss->set_trust(nss->database(), certificate, &trust) == 0;

    free(name);
    return ok;
}

/* SQLite waits for the disk two dozen times, which would be most of a first run's start. The files
 * are only read back and removed. */
static void skip_syncs(void)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ALLOW));

    seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fsync), 0);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fdatasync), 0);
    seccomp_load(filter);
    seccomp_release(filter);
}

/* Makes the database in the working directory. */
static bool create(const struct nss *nss, struct slice pem)
{
    struct buffer base64 = {0}, der = {0};
    bool ok = nss->start("sql:.") == 0 && nss->set_password(nss->slot(), NULL, "") == 0;

    for (unsigned count = 0; ok && pem.length;) {
        struct slice line = slice_trim(slice_split(&pem, '\n'));

        if (slice_starts_with(line, SLICE("-----BEGIN"))) {
            buffer_clear(&base64);
            buffer_clear(&der);
        } else if (slice_starts_with(line, SLICE("-----END"))) {
            ok = text_from_base64(&der, buffer_slice(&base64)) &&
                 trust_anchor(nss, buffer_slice(&der), ++count);
        } else {
            buffer_append(&base64, line);
        }
    }
    buffer_free(&base64);
    buffer_free(&der);
    return ok;
}

/* In a child, so that nothing of NSS stays in the process from which the jail is cloned. */
static bool create_in_scratch(const struct state *state, const struct nss *nss, struct slice pem,
                              struct diag *diag)
{
    pid_t child = fork();
    int status = -1;

    if (child == 0) {
        skip_syncs();
        _exit(fchdir(state->fd) == 0 && chdir(SCRATCH) == 0 && create(nss, pem) ? 0 : 1);
    }
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status == 0 ||
           diag_set(diag, "NSS could not make a database in %s/" FOLDER, state->path);
}

static bool read_files(const struct state *state, const char *folder, struct nssdb *database,
                       struct diag *diag)
{
    bool ok = true;

    for (size_t i = 0; ok && i < NSSDB_FILE_COUNT; i++) {
        char *path = xasprintf("%s/%s", folder, nssdb_file_names[i]);

        buffer_clear(&database->files[i]);
        ok = state_read(state, path, FILE_MAX, &database->files[i], diag);
        free(path);
    }
    return ok;
}

static bool read_kept(const struct state *state, struct slice certificate, struct nssdb *database)
{
    struct buffer stamp = {0};
    bool current = state_read(state, STAMP, FILE_MAX, &stamp, NULL) &&
                   slice_equals(buffer_slice(&stamp), certificate);

    buffer_free(&stamp);
    return current && read_files(state, FOLDER, database, NULL) && !nssdb_is_empty(database);
}

static bool keep(const struct state *state, struct slice certificate, const struct nssdb *database,
                 struct diag *diag)
{
    bool ok = state_remove(state, STAMP, diag);

    for (size_t i = 0; ok && i < NSSDB_FILE_COUNT; i++) {
        char *path = xasprintf(FOLDER "/%s", nssdb_file_names[i]);

        ok = state_write(state, path, buffer_slice(&database->files[i]), STATE_VOLATILE, diag);
        free(path);
    }
    return ok && state_write(state, STAMP, certificate, STATE_VOLATILE, diag);
}

static bool build(const struct state *state, const struct nss *nss, struct slice certificate,
                  struct nssdb *database, struct diag *diag)
{
    bool ok = state_remove(state, SCRATCH, diag) && state_make_directory(state, SCRATCH, diag) &&
              create_in_scratch(state, nss, certificate, diag) &&
              read_files(state, SCRATCH, database, diag) &&
              keep(state, certificate, database, diag);

    state_remove(state, SCRATCH, NULL);
    return ok;
}

bool nssdb_load(const struct state *state, struct slice certificate, struct nssdb *database,
                struct diag *diag)
{
    struct nss nss;
    int lock;
    bool ok;

    if (read_kept(state, certificate, database))
        return true;
    nssdb_free(database);
    if (!find_functions(&nss))
        return true;
    lock = state_lock(state, LOCK, true, diag);
    if (lock < 0)
        return false;
    ok = read_kept(state, certificate, database) || build(state, &nss, certificate, database, diag);
    close(lock);
    if (!ok)
        nssdb_free(database);
    return ok;
}

void nssdb_free(struct nssdb *database)
{
    for (size_t i = 0; i < NSSDB_FILE_COUNT; i++)
        buffer_free(&database->files[i]);
}
