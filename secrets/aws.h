/* AWS Signature Version 4. */
#pragma once

#include "common/buffer.h"
#include "secrets/secrets.h"

/* The parts of an Authorization field, which they borrow from. */
struct aws_authorization {
    struct slice key_id, region, service, signed_headers;
};

bool aws_parse_authorization(struct slice value, struct aws_authorization *authorization);

struct aws_field {
    struct slice name, value;
};

struct aws_request {
    struct slice method, target;
    struct slice time;              /* as in X-Amz-Date */
    struct slice payload_hash;      /* in hex, or a word such as UNSIGNED-PAYLOAD */
    const struct aws_field *fields; /* all that are to be sent, Host among them */
    size_t field_count;
};

enum { AWS_TIME_SIZE = sizeof("20300131T120000Z") };

struct slice aws_format_time(int64_t wall_ms, char text[AWS_TIME_SIZE]);
/* Appends the SHA-256 of `bytes` in hex. */
void aws_hash(struct buffer *out, struct slice bytes);

/* Appends an Authorization field for the region and service of `given`. It signs the fields that
 * `given` did, and those that AWS insists on. */
void aws_sign(const struct secret *secret, const struct aws_authorization *given,
              const struct aws_request *request, struct buffer *out);
