#include "proxy/io/trusted_roots.h"

#include <dirent.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/store/file.h"

enum {
    ROOT_FILES_MAX = 4096,
    ROOT_FILE_MAX_BYTES = 1 << 20,
    BUNDLE_MAX_BYTES = 16 << 20,
    HASH_DIGITS = 8
};

struct root_file {
    unsigned long hash; /* of the subject, as in a file's name */
    size_t start, length;
};

/* Only the first lookup changes it, so the workers read it without the lock after that. */
struct roots {
    struct buffer text;
    struct root_file *files;
    size_t count;
    pthread_mutex_t lock;
    size_t bundle_start, bundle_end; /* the part of `text` that is still to be indexed */
};

static void add_entry(struct roots *roots, struct root_file file)
{
    roots->files = xreallocarray(roots->files, roots->count + 1, sizeof(file));
    roots->files[roots->count++] = file;
}

/* openssl-rehash(1) names a certificate HHHHHHHH.N. */
static bool parse_name(const char *name, unsigned long *hash)
{
    uint64_t serial;

    *hash = strtoul(name, NULL, 16);
    return strspn(name, "0123456789abcdef") == HASH_DIGITS && name[HASH_DIGITS] == '.' &&
           slice_to_number(slice_of(name + HASH_DIGITS + 1), &serial);
}

static void read_folder(struct roots *roots, const char *path)
{
    DIR *folder = opendir(path);
    const struct dirent *entry;

    if (!folder)
        return;
    while (roots->count < ROOT_FILES_MAX && (entry = readdir(folder))) {
        struct root_file file = {.start = buffer_length(&roots->text)};

        if (!parse_name(entry->d_name, &file.hash) ||
            !file_read(dirfd(folder), entry->d_name, ROOT_FILE_MAX_BYTES, &roots->text, NULL))
            continue;
        file.length = buffer_length(&roots->text) - file.start;
        add_entry(roots, file);
    }
    closedir(folder);
}

/* Reads no more of a certificate than its subject (RFC 5280, 4.1): the key is what takes long. */
static bool hash_subject(const unsigned char *der, long size, unsigned long *hash)
{
    enum { ENCLOSING = 2, FIELDS_BEFORE = 4, MALFORMED = 0x80 };
    const unsigned char *end = der + size;
    int tag, class;
    long length;

    for (int step = 0; step < ENCLOSING + FIELDS_BEFORE;) {
        if (ASN1_get_object(&der, &length, &tag, &class, end - der) & MALFORMED)
            return false;
        der += step < ENCLOSING ? 0 : length;
        step += class != V_ASN1_CONTEXT_SPECIFIC; /* the version, which is optional */
    }

    X509_NAME *subject = d2i_X509_NAME(NULL, &der, end - der);

    if (!subject)
        return false;
    *hash = X509_NAME_hash_ex(subject, NULL, NULL, NULL);
    X509_NAME_free(subject);
    return true;
}

static void index_bundle(struct roots *roots)
{
    BIO *input = must(BIO_new_mem_buf(roots->text.data + roots->bundle_start,
                                      (int)(roots->bundle_end - roots->bundle_start)));
    unsigned char *der;
    char *label, *header;
    long size;

    ERR_set_mark();
    while (PEM_read_bio(input, &label, &header, &der, &size)) {
        size_t next = roots->bundle_end - (size_t)BIO_pending(input);
        struct root_file file = {.start = roots->bundle_start,
                                 .length = next - roots->bundle_start};

        if (hash_subject(der, size, &file.hash))
            add_entry(roots, file);
        roots->bundle_start = next;
        OPENSSL_free(label);
        OPENSSL_free(header);
        OPENSSL_free(der);
    }
    ERR_pop_to_mark();
    BIO_free(input);
    roots->bundle_start = roots->bundle_end;
}

static void add_to_store(X509_STORE *store, struct slice text)
{
    BIO *input = must(BIO_new_mem_buf(text.data, (int)text.length));

    ERR_set_mark();
    for (X509 *root; (root = PEM_read_bio_X509_AUX(input, NULL, NULL, "")); X509_free(root))
        X509_STORE_add_cert(store, root);
    ERR_pop_to_mark();
    BIO_free(input);
}

/* The store's own copy, since the caller of a lookup expects to borrow its result. */
static bool borrow_from_store(X509_STORE *store, const X509_NAME *subject, X509_OBJECT *result)
{
    X509_STORE_lock(store);

    X509 *root = X509_OBJECT_get0_X509(
        X509_OBJECT_retrieve_by_subject(X509_STORE_get0_objects(store), X509_LU_X509, subject));
    bool found = root && X509_OBJECT_set1_X509(result, root);

    X509_STORE_unlock(store);
    if (found)
        X509_free(root);
    return found;
}

static int find_root(X509_LOOKUP *lookup, X509_LOOKUP_TYPE type, const X509_NAME *subject,
                     X509_OBJECT *result)
{
    struct roots *roots = X509_LOOKUP_get_method_data(lookup);
    X509_STORE *store = X509_LOOKUP_get_store(lookup);
    unsigned long hash = X509_NAME_hash_ex(subject, NULL, NULL, NULL);

    if (type != X509_LU_X509)
        return 0;
    pthread_mutex_lock(&roots->lock);
    if (roots->bundle_start < roots->bundle_end)
        index_bundle(roots);
    pthread_mutex_unlock(&roots->lock);
    for (size_t i = 0; i < roots->count; i++)
        if (roots->files[i].hash == hash)
            add_to_store(store, (struct slice){roots->text.data + roots->files[i].start,
                                               roots->files[i].length});
    return borrow_from_store(store, subject, result);
}

static void free_roots(X509_LOOKUP *lookup)
{
    struct roots *roots = X509_LOOKUP_get_method_data(lookup);

    pthread_mutex_destroy(&roots->lock);
    buffer_free(&roots->text);
    free(roots->files);
    free(roots);
}

static struct roots *roots_of(X509_STORE *store)
{
    static X509_LOOKUP_METHOD *method;

    if (!method) {
        method = must(X509_LOOKUP_meth_new("roots, read ahead"));
        X509_LOOKUP_meth_set_get_by_subject(method, find_root);
        X509_LOOKUP_meth_set_free(method, free_roots);
    }

    X509_LOOKUP *lookup = must(X509_STORE_add_lookup(store, method));
    struct roots *roots = X509_LOOKUP_get_method_data(lookup);

    if (!roots) {
        roots = xcalloc(1, sizeof(*roots));
        pthread_mutex_init(&roots->lock, NULL);
        X509_LOOKUP_set_method_data(lookup, roots);
    }
    return roots;
}

void trusted_roots_add_bundle(X509_STORE *store, const char *path)
{
    struct roots *roots = roots_of(store);

    roots->bundle_start = roots->bundle_end = buffer_length(&roots->text);
    if (file_read(AT_FDCWD, path, BUNDLE_MAX_BYTES, &roots->text, NULL))
        roots->bundle_end = buffer_length(&roots->text);
}

void trusted_roots_add_folders(X509_STORE *store, const char *folders)
{
    struct roots *roots = roots_of(store);

    for (struct slice rest = slice_of(folders); rest.length;) {
        char *path = slice_dup(slice_split(&rest, ':'));

        read_folder(roots, path);
        free(path);
    }
}
