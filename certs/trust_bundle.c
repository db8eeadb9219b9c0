#include "certs/trust_bundle.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <openssl/obj_mac.h>

#include "certs/der.h"
#include "common/store/file.h"
#include "common/text.h"

/* Readers of PEM skip whatever stands between its blocks. */
#define HEADING "# An egressd trust bundle. Roots: "
#define OURS_BEGIN "# The egressd CA begins."
#define OURS_END "# The egressd CA ends."

/* 2.16.840.1.113894.746875.1.1, by which Java marks a certificate as trusted. */
#define JAVA_TRUSTED_OID "\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"

const char *const bundle_system_paths[] = {
    "/etc/ssl/certs/ca-certificates.crt", /* Debian, Arch, Alpine */
    "/etc/pki/tls/certs/ca-bundle.crt",   /* Fedora */
    "/etc/ssl/ca-bundle.pem",             /* openSUSE */
    "/etc/ssl/cert.pem",
    NULL,
};

static bool is_readable(const char *path)
{
    return path && access(path, R_OK) == 0;
}

/* The file that a bundle of ours was made from: "" if none. NULL for any other file. */
static char *source_of(const char *path)
{
    char text[sizeof HEADING + PATH_MAX];
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return NULL;
    ssize_t length = pread(fd, text, sizeof text, 0);
    close(fd);

    struct slice rest = {text, length > 0 ? (size_t)length : 0};
    struct slice line = slice_split(&rest, '\n');
    if (!slice_starts_with(line, SLICE(HEADING)))
        return NULL;
    return slice_dup(slice_skip(line, strlen(HEADING)));
}

char *bundle_find_roots(const char *preferred)
{
    if (is_readable(preferred)) {
        char *source = source_of(preferred);
        bool had_roots = !source || source[0];
        char *path = realpath(is_readable(source) ? source : preferred, NULL);

        free(source);
        if (had_roots)
            return path;
        free(path);
    }
    for (const char *const *path = bundle_system_paths; *path; path++)
        if (is_readable(*path))
            return xstrdup(*path);
    return NULL;
}

/* Takes the next CERTIFICATE block off `rest` and returns its base64, or nothing at the end. */
static struct slice next_block(struct slice *rest, bool skip_ours)
{
    const char *body = NULL;
    bool skipping = false;

    while (rest->length) {
        const char *start = rest->data;
        struct slice line = slice_trim(slice_split(rest, '\n'));

        if (slice_starts_with(line, SLICE("\xef\xbb\xbf"))) /* a byte order mark */
            line = slice_skip(line, 3);
        if (skipping)
            skipping = !slice_equals(line, SLICE(OURS_END));
        else if (skip_ours && slice_equals(line, SLICE(OURS_BEGIN)))
            skipping = true;
        else if (slice_equals(line, SLICE("-----BEGIN CERTIFICATE-----")))
            body = rest->data;
        else if (body && body != start && slice_equals(line, SLICE("-----END CERTIFICATE-----")))
            return (struct slice){body, (size_t)(start - body)};
    }
    return (struct slice){0};
}

/* Only certificates are copied: the file may also hold a key, and the bundle goes to sandboxes. */
static void copy_certificates(struct slice text, struct buffer *out)
{
    for (struct slice body; (body = next_block(&text, true)).length;) {
        buffer_append(out, SLICE("-----BEGIN CERTIFICATE-----\n"));
        while (body.length) {
            struct slice line = slice_trim(slice_split(&body, '\n'));

            buffer_append(out, line);
            if (line.length)
                buffer_append_byte(out, '\n');
        }
        buffer_append(out, SLICE("-----END CERTIFICATE-----\n"));
    }
}

bool bundle_build(const char *roots, struct slice ours, struct buffer *out, struct diag *diag)
{
    struct buffer text = {0};
    bool ok = !roots || file_read(AT_FDCWD, roots, BUNDLE_MAX_BYTES, &text, diag);

    if (ok) {
        buffer_append(out, SLICE(HEADING));
        text_printable(out, slice_of(roots));
        buffer_append_byte(out, '\n');
        copy_certificates(buffer_slice(&text), out);
        buffer_append(out, SLICE(OURS_BEGIN "\n"));
        buffer_append(out, ours);
        buffer_append(out, SLICE(OURS_END "\n"));
    }
    buffer_free(&text);
    return ok;
}

/* False unless the block decodes to one DER element: Java drops the whole store for a bad one. */
static bool decode_block(struct slice body, struct buffer *der)
{
    struct buffer joined = {0};

    while (body.length)
        buffer_append(&joined, slice_trim(slice_split(&body, '\n')));
    buffer_clear(der);
    bool ok = text_from_base64(der, buffer_slice(&joined));
    buffer_free(&joined);

    struct slice rest = buffer_slice(der);
    return ok && der_next(&rest).whole.length && rest.length == 0;
}

static void put_attributes(struct buffer *out, size_t number)
{
    char alias[32];
    size_t attributes = der_open(out, DER_SET);
    size_t attribute = der_open(out, DER_SEQUENCE);

    der_put(out, DER_OID, SLICE(JAVA_TRUSTED_OID));
    size_t values = der_open(out, DER_SET);
    der_put_oid(out, NID_anyExtendedKeyUsage);
    der_close(out, values);
    der_close(out, attribute);

    attribute = der_open(out, DER_SEQUENCE);
    der_put_oid(out, NID_friendlyName);
    values = der_open(out, DER_SET);
    size_t name = der_open(out, DER_BMP_STRING);
    snprintf(alias, sizeof alias, "root-%zu", number);
    for (const char *c = alias; *c; c++) {
        buffer_append_byte(out, 0);
        buffer_append_byte(out, *c);
    }
    der_close(out, name);
    der_close(out, values);
    der_close(out, attribute);
    der_close(out, attributes);
}

/* SEQUENCE { type, [0] OCTET STRING }: the shape of both a ContentInfo and a CertBag. */
static void put_typed(struct buffer *out, int type, struct slice contents)
{
    size_t sequence = der_open(out, DER_SEQUENCE);

    der_put_oid(out, type);
    size_t field = der_open(out, DER_EXPLICIT);
    der_put(out, DER_OCTET_STRING, contents);
    der_close(out, field);
    der_close(out, sequence);
}

/* The SafeContents of RFC 7292, section 4.2. */
static void put_bags(struct buffer *out, struct slice bundle)
{
    struct buffer der = {0};
    size_t bags = der_open(out, DER_SEQUENCE), count = 0;

    for (struct slice body; (body = next_block(&bundle, false)).length;) {
        if (!decode_block(body, &der))
            continue;

        size_t bag = der_open(out, DER_SEQUENCE);
        der_put_oid(out, NID_certBag);
        size_t value = der_open(out, DER_EXPLICIT);
        put_typed(out, NID_x509Certificate, buffer_slice(&der));
        der_close(out, value);
        put_attributes(out, ++count);
        der_close(out, bag);
    }
    der_close(out, bags);
    buffer_free(&der);
}

void bundle_to_java_store(struct slice bundle, struct buffer *out)
{
    struct buffer bags = {0}, safes = {0};

    put_bags(&bags, bundle);
    size_t mark = der_open(&safes, DER_SEQUENCE);
    put_typed(&safes, NID_pkcs7_data, buffer_slice(&bags));
    der_close(&safes, mark);

    mark = der_open(out, DER_SEQUENCE);
    der_put(out, DER_INTEGER, SLICE("\x03"));
    put_typed(out, NID_pkcs7_data, buffer_slice(&safes));
    der_close(out, mark);
    buffer_free(&bags);
    buffer_free(&safes);
}
