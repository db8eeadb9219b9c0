#include "ctl/log/capture_file.h"

#include <errno.h>
#include <stdlib.h>

#include "common/text.h"
#include "log/capture.h"

static bool read_from(const struct state *state, struct slice sandbox, const struct log_hash *hash,
                      struct buffer *out, struct diag *diag)
{
    char *name = slice_dup(sandbox), *path = xasprintf(CAPTURES_FOLDER "/%s/%s", name, hash->text);
    int error = ENOENT;

    if (sandbox_name_check(name, NULL))
        error = state_read(state, path, CAPTURE_FILE_MAX, out, diag) ? 0 : errno;
    free(name);
    free(path);
    errno = error;
    return error == 0;
}

static bool has_hash(struct slice bytes, const struct log_hash *wanted)
{
    struct log_hasher hasher = {0};
    struct log_hash hash;

    log_hash_line(&hasher, bytes, &hash);
    log_hasher_free(&hasher);
    return log_hash_is(wanted, slice_of(hash.text));
}

static bool parse(struct slice bytes, json_t **capture, struct diag *diag)
{
    *capture = json_loadb(bytes.data, bytes.length, JSON_ALLOW_NUL, NULL);
    if (json_integer_value(json_object_get(*capture, "v")) == CAPTURE_VERSION)
        return true;
    json_decref(*capture);
    *capture = NULL;
    return diag_set(diag, "the capture is in a form that this egressctl does not know");
}

enum capture_state capture_file_read(const struct state *state, const struct record *record,
                                     json_t **capture, struct diag *diag)
{
    enum capture_state result = CAPTURE_INTACT;
    struct buffer bytes = {0};
    struct log_hash hash;

    if (record->capture.length == 0)
        return CAPTURE_NONE;
    if (!log_hash_parse(record->capture, &hash)) {
        diag_set(diag,
                 "the capture was dropped, since more was being captured than could be stored");
        return CAPTURE_WAS_DROPPED;
    }
    if (!read_from(state, record->run_of, &hash, &bytes, diag) &&
        (errno != ENOENT || !read_from(state, record->sandbox, &hash, &bytes, diag))) {
        result = errno == ENOENT ? CAPTURE_MISSING : CAPTURE_UNREADABLE;
        if (result == CAPTURE_MISSING)
            diag_set(diag, "the capture is no longer kept, or could not be stored");
        else
            diag_prefix(diag, "the capture cannot be read");
    } else if (!has_hash(buffer_slice(&bytes), &hash)) {
        result = CAPTURE_EDITED;
        diag_set(diag, "the capture was edited: its hash is not the one in the record");
    } else if (capture && !parse(buffer_slice(&bytes), capture, diag)) {
        result = CAPTURE_UNREADABLE;
    }
    buffer_free(&bytes);
    return result;
}

struct slice capture_text(const json_t *string)
{
    return (struct slice){json_string_value(string), json_string_length(string)};
}

void capture_body_bytes(const json_t *body, struct buffer *out)
{
    buffer_append(out, capture_text(json_object_get(body, "text")));
    text_from_base64(out, capture_text(json_object_get(body, "base64")));
}

void capture_body_remark(const json_t *body, struct buffer *out)
{
    const json_t *unreadable = json_object_get(body, "unreadable");
    const char *separator = "";

    if (json_is_true(json_object_get(body, "truncated"))) {
        buffer_printf(out, "truncated: only the start of %lld bytes was captured",
                      (long long)json_integer_value(json_object_get(body, "size")));
        separator = "; ";
    }
    if (unreadable)
        buffer_printf(out, "%sunreadable: %.*s", separator, SLICE_ARGS(capture_text(unreadable)));
    else if (json_is_true(json_object_get(body, "incomplete")))
        buffer_printf(out, "%sincomplete: the request ended before this body did", separator);
}
