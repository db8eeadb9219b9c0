/* egressctl ca */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "common/control/message.h"
#include "common/store/file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/client_setup/commands.h"
#include "ctl/client_setup/trust_files.h"
#include "ctl/daemon/state_change.h"

static json_t *describe(struct ca *ca, struct diag *diag)
{
    char name[NAME_TEXT_SIZE], fingerprint[FINGERPRINT_TEXT_SIZE];
    char start[TIME_TEXT_SIZE], end[TIME_TEXT_SIZE];
    const char *source = ca->imported ? "imported" : "generated";
    struct authority authority = {0};
    json_t *description = NULL;

    if (authority_parse_chain(&authority, buffer_slice(&ca->certificate), diag))
        description = must(
            json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:s}", "subject",
                      certificate_name(authority.certificate, name), "sha256",
                      certificate_fingerprint(authority.certificate, fingerprint), "not_before",
                      time_format(certificate_start(authority.certificate) * 1000, start),
                      "not_after", time_format(certificate_end(authority.certificate) * 1000, end),
                      "source", ca->mounted ? "mounted" : source, "retired", (int)ca->rotations,
                      "pem", buffer_text(&ca->certificate)));
    else
        diag_prefix(diag, "the stored CA");
    authority_free(&authority);
    return description;
}

static json_t *describe_current(const struct state *state, struct diag *diag)
{
    struct ca ca = {0};
    json_t *description = ca_read(state, &ca, diag) ? describe(&ca, diag) : NULL;

    ca_free(&ca);
    return description;
}

int run_ca_cert(struct invocation *invocation)
{
    struct diag diag;
    json_t *description = describe_current(&invocation->state, &diag);

    if (!description)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_incref(description));
    else
        fputs(message_text(description, "pem"), stdout);
    json_decref(description);
    return EXIT_DONE;
}

int run_ca_bundle(struct invocation *invocation)
{
    struct trust_files files = {0};
    struct diag diag;
    bool ok = trust_files_load(&invocation->state, NULL, &files, &diag);
    const char *bundle = buffer_text(&files.contents[TRUST_BUNDLE]);

    if (ok && invocation->json)
        print_json(json_pack("{s:s}", "pem", bundle));
    else if (ok)
        fputs(bundle, stdout);
    trust_files_free(&files);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}

/* Makes the folder and its parents, open to all whatever the umask. Returns its absolute path. */
static char *make_folder(const char *given, struct diag *diag)
{
    char *path = xasprintf("%s/", given), *absolute = NULL;
    mode_t mask = umask(022);
    bool ok = true;

    for (char *slash = path; ok && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        ok = mkdir(path, 0755) == 0 || errno == EEXIST;
        *slash = '/';
    }
    if (ok)
        absolute = realpath(given, NULL);
    if (!absolute)
        diag_errno(diag, "cannot create the folder '%s'", given);
    umask(mask);
    free(path);
    return absolute;
}

static bool holds_key(const struct state *state, const char *folder)
{
    struct stat status, keys;

    return strcmp(folder, state->path) == 0 ||
           (stat(folder, &status) == 0 && fstatat(state->fd, "ca", &keys, 0) == 0 &&
            keys.st_dev == status.st_dev && keys.st_ino == status.st_ino);
}

static bool export_to(const struct state *state, const char *folder,
                      const struct trust_place *place, struct diag *diag)
{
    struct trust_files files = {0};

    if (holds_key(state, folder))
        return diag_set(diag, "%s holds the CA's key, so it must not be mounted; choose another",
                        folder);

    int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return diag_errno(diag, "cannot open the folder %s", folder);

    bool ok = trust_files_load(state, place, &files, diag) &&
              (trust_files_write(&files, directory, diag) || diag_prefix(diag, "%s", folder));
    close(directory);
    trust_files_free(&files);
    return ok;
}

static void report_export(const struct invocation *invocation, const char *folder, const char *seen)
{
    json_t *names = must(json_array());

    for (enum trust_file file = 0; file < TRUST_FILE_COUNT; file++) {
        json_array_append_new(names, json_string(trust_file_name(file)));
        if (!invocation->json)
            printf("%s/%s\n", folder, trust_file_name(file));
    }
    if (invocation->json)
        print_json(json_pack("{s:o?, s:O}", "directory", json_string(folder), "files", names));
    else if (seen == folder)
        fputs("The settings for wget and apt name this folder. If the sandbox sees it at another "
              "path, add --ca-dir.\n",
              stderr);
    json_decref(names);
}

int run_ca_export(struct invocation *invocation)
{
    struct trust_place place = {.folder = flag_value(invocation, "ca-dir")};
    struct diag diag;

    if (place.folder && !trust_place_check(&place, &diag))
        return fail(EXIT_USAGE, "--ca-dir: %s", diag.text);

    char *folder = make_folder(invocation->operands[0], &diag);
    if (!place.folder)
        place.folder = folder;
    bool ok = folder && export_to(&invocation->state, folder, &place, &diag);
    if (ok)
        report_export(invocation, folder, place.folder);
    free(folder);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}

/* Ends a change of the CA that has been `stored`, or not, under the `lock` of change_begin().
 * `kept` is the folder of the state directory that has the old one, or NULL. */
static int conclude(const struct invocation *invocation, int lock, bool stored, const char *verb,
                    const char *kept, struct diag *diag)
{
    const struct state *state = &invocation->state;
    json_t *description = stored ? describe_current(state, diag) : NULL;
    bool ok = description != NULL;

    if (ok) {
        char *summary =
            xasprintf("%s; the CA is %s (SHA-256 %s)", verb, message_text(description, "subject"),
                      message_text(description, "sha256"));

        /* Clients learn of the CA before they meet its leaves. */
        if (!trust_files_follow_ca(state, diag))
            warning("%s; run `egressctl env` again", diag->text);
        ok = change_publish(state, NULL, summary, diag);
        free(summary);
    }
    file_close(lock);
    if (ok && kept)
        json_object_set_new(description, "kept", json_sprintf("%s/%s", state->path, kept));
    if (ok && invocation->json)
        print_json(json_incref(description));
    else if (ok)
        printf("The CA is %s, valid until %.10s.\n", message_text(description, "subject"),
               message_text(description, "not_after"));
    if (ok && kept && !invocation->json)
        printf("The old one and its key are kept in %s until you delete that.\n",
               message_text(description, "kept"));
    json_decref(description);
    return ok ? EXIT_DONE : fail(EXIT_REFUSED, "%s", diag->text);
}

static bool read_authority(const char *certificate_path, const char *key_path,
                           struct authority *authority, struct diag *diag)
{
    struct buffer key = {0}, chain = {0};
    bool together = strcmp(certificate_path, key_path) == 0;
    bool ok = file_read_input(key_path, CA_MAX_FILE_BYTES, &key, diag) &&
              (together || file_read_input(certificate_path, CA_MAX_FILE_BYTES, &chain, diag));

    if (ok) {
        authority->key = key_parse(buffer_slice(&key), diag);
        ok = authority->key || diag_prefix(diag, "--key %s", key_path);
    }
    if (ok && !(authority_parse_chain(authority, buffer_slice(together ? &key : &chain), diag) &&
                authority_check(authority, diag) && authority_check_portable(authority, diag)))
        ok = diag_prefix(diag, "--cert %s", certificate_path);
    key_buffer_free(&key);
    key_buffer_free(&chain);
    return ok;
}

int run_ca_import(struct invocation *invocation)
{
    const char *certificate = flag_value(invocation, "cert"), *key = flag_value(invocation, "key");
    struct authority authority = {0};
    struct diag diag;

    if (!certificate || !key)
        return fail(EXIT_USAGE, "ca import needs --cert FILE and --key FILE; they may be the same");

    int lock = read_authority(certificate, key, &authority, &diag)
                   ? change_begin(&invocation->state, &diag)
                   : -1;
    char *kept = NULL;
    bool stored = lock >= 0 && ca_import(&invocation->state, &authority, &kept, &diag);
    const char *weakness = stored ? authority_weakness(&authority) : NULL;
    if (weakness)
        warning("%s: %s", certificate, weakness);
    authority_free(&authority);

    int status = conclude(invocation, lock, stored, "ca import", kept, &diag);

    free(kept);
    return status;
}

int run_ca_rotate(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    struct diag diag;
    bool bridged = false;
    int lock = change_begin(state, &diag);

    if (flag_given(invocation, "drop-old"))
        return conclude(invocation, lock, lock >= 0 && ca_drop_retired(state, &diag),
                        "ca rotate --drop-old", NULL, &diag);

    int status = conclude(invocation, lock, lock >= 0 && ca_rotate(state, &bridged, &diag),
                          "ca rotate", NULL, &diag);
    if (status == EXIT_DONE && !bridged)
        warning("clients that trust only the old CA fail until they have the new bundle");
    if (status == EXIT_DONE && !invocation->json)
        puts("The bundle also holds the old one. Export it again for your sandboxes, then run "
             "`egressctl ca rotate --drop-old`.");
    return status;
}
