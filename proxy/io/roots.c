#include "proxy/io/roots.h"

#include <dirent.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>

#include "common/file.h"

enum { ROOT_FILES_MAX = 4096, ROOT_FILE_MAX_BYTES = 1 << 20, HASH_DIGITS = 8 };

struct root_file {
    unsigned long hash; /* of the subject, from the file's name */
    size_t start, length;
};

/* Never changes once it is read, so the workers share it without a lock. */
struct roots {
    struct buffer text;
    struct root_file *files;
    size_t count;
};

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
        roots->files = xreallocarray(roots->files, roots->count + 1, sizeof(file));
        roots->files[roots->count++] = file;
    }
    closedir(folder);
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
    const struct roots *roots = X509_LOOKUP_get_method_data(lookup);
    X509_STORE *store = X509_LOOKUP_get_store(lookup);
    unsigned long hash = X509_NAME_hash_ex(subject, NULL, NULL, NULL);

    if (type != X509_LU_X509)
        return 0;
    for (const struct root_file *file = roots->files; file < roots->files + roots->count; file++)
        if (file->hash == hash)
            add_to_store(store, (struct slice){roots->text.data + file->start, file->length});
    return borrow_from_store(store, subject, result);
}

static void free_roots(X509_LOOKUP *lookup)
{
    struct roots *roots = X509_LOOKUP_get_method_data(lookup);

    buffer_free(&roots->text);
    free(roots->files);
    free(roots);
}

size_t roots_add_folders(X509_STORE *store, const char *folders)
{
    static X509_LOOKUP_METHOD *method;

    if (!method) {
        method = must(X509_LOOKUP_meth_new("hashed folders, read ahead"));
        X509_LOOKUP_meth_set_get_by_subject(method, find_root);
        X509_LOOKUP_meth_set_free(method, free_roots);
    }

    X509_LOOKUP *lookup = must(X509_STORE_add_lookup(store, method));

    if (!X509_LOOKUP_get_method_data(lookup))
        X509_LOOKUP_set_method_data(lookup, xcalloc(1, sizeof(struct roots)));

    struct roots *roots = X509_LOOKUP_get_method_data(lookup);
    size_t before = roots->count;

    for (struct slice rest = slice_of(folders); rest.length;) {
        char *path = slice_dup(slice_split(&rest, ':'));

        read_folder(roots, path);
        free(path);
    }
    return roots->count - before;
}
