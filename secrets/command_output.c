#include "secrets/command_output.h"

#include "common/clock.h"
#include "common/store/json_file.h"
#include "common/text_decode.h"
#include "common/units.h"

/* A request must still reach AWS in time, whose clock may be ahead. */
enum { EXPIRY_MARGIN_MS = 60 * 1000 };

static bool heed_expiry(const char *text, int64_t *ttl_ms, struct diag *diag)
{
    int64_t left_ms;

    if (!time_parse(slice_of(text), &left_ms, NULL))
        return diag_set(diag, "its Expiration is not a time such as 2030-01-31T12:00:00Z");
    left_ms -= clock_wall_ms();
    if (left_ms <= 0)
        return diag_set(diag, "its keys have expired");
    left_ms -= left_ms / 2 < EXPIRY_MARGIN_MS ? left_ms / 2 : EXPIRY_MARGIN_MS;
    *ttl_ms = left_ms < *ttl_ms ? left_ms : *ttl_ms;
    return true;
}

static json_t *read_aws(struct slice output, int64_t *ttl_ms, struct diag *diag)
{
    json_t *keys = json_file_parse(output, NULL), *current = NULL;
    const char *session_token = json_string_value(json_object_get(keys, "SessionToken"));
    const json_t *expiry = json_object_get(keys, "Expiration");
    const char *key_id, *value;

    if (!keys || json_unpack(keys, "{ss ss}", "AccessKeyId", &key_id, "SecretAccessKey", &value))
        diag_set(diag, "expected JSON with AccessKeyId and SecretAccessKey, as from `aws configure "
                       "export-credentials`");
    else if (!expiry || json_is_null(expiry) ||
             heed_expiry(json_string_value(expiry), ttl_ms, diag))
        current = must(json_pack("{ss ss ss*}", "value", value, "key_id", key_id, "session_token",
                                 session_token && *session_token ? session_token : NULL));
    json_decref(keys);
    return current;
}

static json_t *read_value(struct slice output, struct diag *diag)
{
    struct buffer storage = {0};
    struct slice text;
    json_t *current = NULL;

    if (text_decode(output, &storage, &text, diag) &&
        secret_check_value(text = slice_trim(text), diag) &&
        !(current = json_pack("{ss%}", "value", text.data, text.length)))
        diag_set(diag, "the value is not text");
    buffer_free(&storage);
    return current;
}

json_t *command_output_read(struct slice output, bool aws, int64_t ttl_ms, struct diag *diag)
{
    json_t *current = aws ? read_aws(output, &ttl_ms, diag) : read_value(output, diag);

    if (!current || !secret_check_current(current, diag)) {
        json_decref(current);
        return NULL;
    }
    json_object_set_new(current, "expires", json_integer(clock_boot_ms() + ttl_ms));
    return current;
}
