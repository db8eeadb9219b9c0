#include "certs/ca_files.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <jansson.h>
#include <openssl/sha.h>

#include "common/text.h"

#define LOCK_PATH "ca/lock"
#define INDEX_PATH "ca/ca.json"
#define MOUNTED_KEY "ca/tls.key"
#define MOUNTED_ROOT "ca/ca.crt"

enum { FORMAT_VERSION = 1, KEY_ID_BYTES = 8 };

void ca_free(struct ca *ca)
{
    buffer_free(&ca->certificate);
    buffer_free(&ca->issuers);
    buffer_free(&ca->bridges);
    buffer_free(&ca->retired);
    *ca = (struct ca){0};
}

void ca_anchors(const struct ca *ca, struct buffer *out)
{
    buffer_append(out, buffer_slice(&ca->certificate));
    buffer_append(out, buffer_slice(&ca->issuers));
    buffer_append(out, buffer_slice(&ca->retired));
}

static bool blame(const struct state *state, const char *path, struct diag *diag)
{
    return diag_prefix(diag, "%s/%s", state->path, path);
}

/* The caller frees it. */
static char *key_path(const struct ca *ca)
{
    struct slice certificate = buffer_slice(&ca->certificate);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct buffer id = {0};

    if (ca->mounted)
        return xstrdup(MOUNTED_KEY);
    SHA256((const uint8_t *)certificate.data, certificate.length, digest);
    text_hex(&id, (struct slice){(const char *)digest, KEY_ID_BYTES});
    char *path = xasprintf("ca/key-%s.pem", buffer_text(&id));
    buffer_free(&id);
    return path;
}

static void describe(const struct authority *authority, struct ca *ca)
{
    certificate_to_pem(authority->certificate, &ca->certificate);
    for (int i = 0; i < sk_X509_num(authority->issuers); i++)
        certificate_to_pem(sk_X509_value(authority->issuers, i), &ca->issuers);
    for (int i = 0; i < sk_X509_num(authority->bridges); i++)
        certificate_to_pem(sk_X509_value(authority->bridges, i), &ca->bridges);
}

static bool is_mounted(const struct state *state)
{
    return state_exists(state, CA_MOUNTED_CERTIFICATE) || state_exists(state, MOUNTED_KEY);
}

static bool read_mounted(const struct state *state, struct ca *ca, struct diag *diag)
{
    struct authority authority = {0};
    struct buffer text = {0};
    bool ok = state_read(state, CA_MOUNTED_CERTIFICATE, CA_MAX_FILE_BYTES, &text, diag);

    /* cert-manager keeps the root apart from the chain. */
    if (ok && state_exists(state, MOUNTED_ROOT)) {
        buffer_append_byte(&text, '\n');
        ok = state_read(state, MOUNTED_ROOT, CA_MAX_FILE_BYTES, &text, diag);
    }
    ok = ok && (authority_parse_chain(&authority, buffer_slice(&text), diag) ||
                blame(state, CA_MOUNTED_CERTIFICATE, diag));
    if (ok)
        describe(&authority, ca);
    ca->imported = ca->mounted = true;
    authority_free(&authority);
    buffer_free(&text);
    return ok;
}

static bool parse_index(struct slice text, struct ca *ca, struct diag *diag)
{
    const char *certificate, *issuers, *bridges, *retired;
    int imported, rotations;
    json_error_t error;
    json_t *index = json_loadb(text.data ? text.data : "", text.length, 0, &error);
    json_int_t version = json_integer_value(json_object_get(index, "version"));
    bool ok = false;

    if (version > FORMAT_VERSION) {
        diag_set(diag, "a newer egressd wrote it (format %lld); upgrade", (long long)version);
    } else if (!index || json_unpack_ex(index, &error, 0, "{s:I, s:b, s:i, s:s, s:s, s:s, s:s}",
                                        "version", &version, "imported", &imported, "rotations",
                                        &rotations, "certificate", &certificate, "issuers",
                                        &issuers, "bridges", &bridges, "retired", &retired) != 0) {
        diag_set(diag, "it is damaged (%s); restore it, or remove it to get a new CA", error.text);
    } else {
        buffer_append(&ca->certificate, slice_of(certificate));
        buffer_append(&ca->issuers, slice_of(issuers));
        buffer_append(&ca->bridges, slice_of(bridges));
        buffer_append(&ca->retired, slice_of(retired));
        ca->imported = imported;
        ca->rotations = (size_t)rotations;
        ok = true;
    }
    json_decref(index);
    return ok;
}

static bool read_index(const struct state *state, struct ca *ca, struct diag *diag)
{
    struct buffer text = {0};
    bool ok = state_read(state, INDEX_PATH, CA_MAX_FILE_BYTES, &text, diag) &&
              (parse_index(buffer_slice(&text), ca, diag) || blame(state, INDEX_PATH, diag));

    buffer_free(&text);
    return ok;
}

static bool write_index(const struct state *state, struct ca *ca, struct diag *diag)
{
    json_t *index =
        must(json_pack("{s:i, s:b, s:i, s:s, s:s, s:s, s:s}", "version", FORMAT_VERSION, "imported",
                       ca->imported, "rotations", (int)ca->rotations, "certificate",
                       buffer_text(&ca->certificate), "issuers", buffer_text(&ca->issuers),
                       "bridges", buffer_text(&ca->bridges), "retired", buffer_text(&ca->retired)));
    char *text = must(json_dumps(index, JSON_INDENT(2)));
    bool ok = state_write(state, INDEX_PATH, slice_of(text), STATE_DURABLE, diag);

    free(text);
    json_decref(index);
    return ok;
}

/* Completes `ca` from `authority` and puts it in the place of `old`, which may be empty. */
static bool replace(const struct state *state, const struct ca *old, struct ca *ca,
                    const struct authority *authority, struct diag *diag)
{
    struct buffer key = {0};

    describe(authority, ca);
    key_to_pem(authority->key, &key);

    char *path = key_path(ca), *old_path = key_path(old);
    bool ok = state_write(state, path, buffer_slice(&key), STATE_DURABLE, diag) &&
              write_index(state, ca, diag) &&
              (strcmp(path, old_path) == 0 || state_remove(state, old_path, diag));

    free(path);
    free(old_path);
    key_buffer_free(&key);
    return ok;
}

/* The caller holds the lock. */
static bool read_or_create(const struct state *state, struct ca *ca, struct diag *diag)
{
    struct authority authority = {0};
    const struct ca none = {0};

    if (state_exists(state, INDEX_PATH))
        return read_index(state, ca, diag);

    bool ok = authority_generate(&authority, diag) && replace(state, &none, ca, &authority, diag);
    authority_free(&authority);
    return ok;
}

bool ca_read(const struct state *state, struct ca *ca, struct diag *diag)
{
    if (is_mounted(state))
        return read_mounted(state, ca, diag);
    if (state_exists(state, INDEX_PATH))
        return read_index(state, ca, diag);

    int lock = state_lock(state, LOCK_PATH, true, diag);
    if (lock < 0)
        return false;
    bool ok = read_or_create(state, ca, diag);
    close(lock);
    return ok;
}

static bool parse_with_key(const struct state *state, const struct ca *ca,
                           struct authority *authority, struct diag *diag)
{
    struct buffer key = {0}, chain = {0};
    char *path = key_path(ca);
    bool ok = state_read(state, path, CA_MAX_FILE_BYTES, &key, diag);

    if (ok) {
        authority->key = key_parse(buffer_slice(&key), diag);
        ok = authority->key || blame(state, path, diag);
    }
    if (ok) {
        buffer_append(&chain, buffer_slice(&ca->certificate));
        buffer_append(&chain, buffer_slice(&ca->issuers));
        authority->bridges = must(sk_X509_new_null());
        ok = (authority_parse_chain(authority, buffer_slice(&chain), diag) &&
              certificates_parse(buffer_slice(&ca->bridges), authority->bridges, diag) &&
              authority_check(authority, diag)) ||
             blame(state, ca->mounted ? CA_MOUNTED_CERTIFICATE : INDEX_PATH, diag);
    }
    free(path);
    key_buffer_free(&key);
    buffer_free(&chain);
    return ok;
}

bool ca_load(const struct state *state, struct authority *authority, struct diag *diag)
{
    struct ca ca = {0};
    struct diag cause;

    /* The lock keeps a change from removing the key under us. A read-only folder has neither. */
    bool ok = ca_read(state, &ca, diag);
    int lock = ok && !ca.mounted ? state_lock(state, LOCK_PATH, true, NULL) : -1;
    if (lock >= 0) {
        ca_free(&ca);
        ok = read_index(state, &ca, diag);
    }
    if (ok && !parse_with_key(state, &ca, authority, &cause))
        ok = diag_set(diag, "cannot use the CA: %s; %s", cause.text,
                      ca.mounted ? "mount a good one"
                                 : "`egressctl ca rotate` or `egressctl ca import` replaces it");
    if (lock >= 0)
        close(lock);
    ca_free(&ca);
    return ok;
}

static int lock_for_change(const struct state *state, struct diag *diag)
{
    if (!is_mounted(state))
        return state_lock(state, LOCK_PATH, true, diag);
    diag_set(diag, "the CA comes from %s/%s; replace that file and its key, and reload",
             state->path, CA_MOUNTED_CERTIFICATE);
    return -1;
}

static bool write_in(const struct state *state, const char *folder, const char *name,
                     const struct buffer *text, struct diag *diag)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool ok = state_write(state, path, buffer_slice(text), STATE_DURABLE, diag);

    free(path);
    return ok;
}

/* In the form that `ca import` takes. A key that is lost already cannot hold up its successor. */
static bool keep_copy(const struct state *state, const struct ca *ca, char **folder,
                      struct diag *diag)
{
    struct buffer key = {0}, chain = {0};
    char *path = key_path(ca);

    buffer_append(&chain, buffer_slice(&ca->certificate));
    buffer_append(&chain, buffer_slice(&ca->issuers));

    bool ok = (state_read(state, path, CA_MAX_FILE_BYTES, &key, diag) || errno == ENOENT) &&
              (*folder = state_make_removed_folder(state, "ca", diag)) &&
              write_in(state, *folder, "cert.pem", &chain, diag) &&
              write_in(state, *folder, "key.pem", &key, diag);

    free(path);
    key_buffer_free(&key);
    buffer_free(&chain);
    return ok;
}

bool ca_import(const struct state *state, const struct authority *authority, char **kept,
               struct diag *diag)
{
    struct ca old = {0}, ca = {.imported = true};
    int lock = lock_for_change(state, diag);

    if (lock < 0)
        return false;

    bool ok = (!state_exists(state, INDEX_PATH) ||
               (read_index(state, &old, diag) && keep_copy(state, &old, kept, diag))) &&
              replace(state, &old, &ca, authority, diag);
    close(lock);
    ca_free(&old);
    ca_free(&ca);
    return ok;
}

static bool succeed(const struct state *state, const struct ca *old, bool *bridged,
                    struct diag *diag)
{
    struct authority predecessor = {0}, successor = {0};
    struct ca ca = {.rotations = old->rotations + 1};

    /* An imported CA belongs to someone's PKI, in which we have no business creating another. */
    *bridged = !old->imported && parse_with_key(state, old, &predecessor, NULL);
    ca_anchors(old, &ca.retired);

    bool ok = authority_generate(&successor, diag) &&
              (!*bridged || authority_bridge(&successor, &predecessor, diag)) &&
              replace(state, old, &ca, &successor, diag);
    authority_free(&predecessor);
    authority_free(&successor);
    ca_free(&ca);
    return ok;
}

bool ca_rotate(const struct state *state, bool *bridged, struct diag *diag)
{
    struct ca old = {0};
    int lock = lock_for_change(state, diag);

    if (lock < 0)
        return false;

    bool ok = read_or_create(state, &old, diag);
    if (ok && old.rotations >= CA_MAX_RETIRED)
        ok = diag_set(diag,
                      "%d old CAs are still trusted; first run `egressctl ca rotate --drop-old`",
                      CA_MAX_RETIRED);
    ok = ok && succeed(state, &old, bridged, diag);
    close(lock);
    ca_free(&old);
    return ok;
}

bool ca_drop_retired(const struct state *state, struct diag *diag)
{
    struct ca ca = {0};
    int lock = lock_for_change(state, diag);

    if (lock < 0)
        return false;

    bool ok = read_or_create(state, &ca, diag);
    buffer_clear(&ca.retired);
    buffer_clear(&ca.bridges);
    ca.rotations = 0;
    ok = ok && write_index(state, &ca, diag);
    close(lock);
    ca_free(&ca);
    return ok;
}
