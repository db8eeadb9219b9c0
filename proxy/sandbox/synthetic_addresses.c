#include "proxy/sandbox/synthetic_addresses.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/table.h"

/* The file is the magic, a version byte, and entries that are only ever appended. They are read
 * through a mapping, so that the tables need no copy of them, but written with pwrite(): on a full
 * disk that fails, where a store to the mapping would raise SIGBUS. */
#define MAGIC "egress names\n"
enum { FORMAT_VERSION = 1, HEADER_SIZE = sizeof(MAGIC) };

struct entry {
    uint8_t address[4];
    uint8_t length; /* 0 for a sinkhole */
    char name[];
};

/* Kept free of names, so that a full table can still record the sinkhole of a new range. */
enum { SINKHOLES_ROOM = 4096 };

struct names {
    pthread_mutex_t lock;
    int fd;
    char *map; /* NAMES_FILE_MAX bytes, of which the first `size` exist */
    size_t size;
    struct table by_address; /* every entry */
    struct table by_name;    /* those within the range */
    struct cidr range;
    uint32_t tried; /* the addresses of the range before this offset are taken */
    struct address sinkhole;
};

static struct address entry_address(const struct entry *entry)
{
    struct address address = {.family = AF_INET};

    memcpy(address.bytes, entry->address, sizeof(entry->address));
    return address;
}

static struct slice entry_name(const struct entry *entry)
{
    return (struct slice){entry->name, entry->length};
}

static struct slice address_key(const uint8_t *bytes)
{
    return (struct slice){(const char *)bytes, 4};
}

/* Takes the entry at the end of what is known into the tables. */
static void index_next(struct names *names)
{
    struct entry *entry = (struct entry *)(names->map + names->size);
    struct address address = entry_address(entry);

    names->size += sizeof(*entry) + entry->length;
    table_put(&names->by_address, address_key(entry->address), entry);
    if (!cidr_contains(&names->range, &address))
        return;
    if (entry->length)
        table_put(&names->by_name, entry_name(entry), entry);
    else if (!names->sinkhole.family)
        names->sinkhole = address;
}

static bool write_at_end(struct names *names, const void *bytes, size_t size)
{
    ssize_t written = pwrite(names->fd, bytes, size, (off_t)names->size);

    if (written == (ssize_t)size)
        return true;
    /* The rest of a long entry behind a shorter one would read as damage. */
    if (written >= 0 && ftruncate(names->fd, (off_t)names->size) == 0)
        errno = ENOSPC;
    return false;
}

static bool find_free_address(struct names *names, struct address *address)
{
    uint64_t span = 1ULL << (32 - names->range.prefix);

    for (; names->tried < span - 1; names->tried++) {
        *address = names->range.base;
        for (int i = 0; i < 4; i++)
            address->bytes[3 - i] |= (uint8_t)(names->tried >> 8 * i);
        /* Some clients take an address that ends in 0 or 255 for a network or a broadcast. */
        if (address->bytes[3] != 0 && address->bytes[3] != 255 &&
            !table_get(&names->by_address, address_key(address->bytes)))
            return true;
    }
    errno = EADDRNOTAVAIL;
    return false;
}

static bool add_entry(struct names *names, struct slice name, size_t file_limit,
                      struct address *address)
{
    char bytes[sizeof(struct entry) + HOST_MAX];
    size_t size = sizeof(struct entry) + name.length;

    errno = EFBIG;
    if (names->size + size > file_limit || !find_free_address(names, address))
        return false;
    memcpy(bytes, address->bytes, 4);
    bytes[offsetof(struct entry, length)] = (char)name.length;
    memcpy(bytes + sizeof(struct entry), name.data, name.length);
    if (!write_at_end(names, bytes, size))
        return false;
    index_next(names);
    return true;
}

static bool report_damage(const struct names *names, struct diag *diag)
{
    return diag_set(diag,
                    "the file of DNS names is damaged at byte %zu; stop what runs in the sandbox, "
                    "then delete the file",
                    names->size);
}

static bool load_header(struct names *names, size_t file_size, struct diag *diag)
{
    char header[HEADER_SIZE] = MAGIC;
    unsigned version;

    header[HEADER_SIZE - 1] = FORMAT_VERSION;
    if (file_size == 0 && !write_at_end(names, header, sizeof(header)))
        return diag_errno(diag, "cannot write the file of DNS names");
    if ((file_size && file_size < HEADER_SIZE) || memcmp(names->map, MAGIC, HEADER_SIZE - 1) != 0)
        return report_damage(names, diag);
    version = (uint8_t)names->map[HEADER_SIZE - 1];
    if (version != FORMAT_VERSION)
        return diag_set(diag,
                        "the file of DNS names has version %u, and this egressd reads version %d; "
                        "upgrade egressd",
                        version, FORMAT_VERSION);
    names->size = HEADER_SIZE;
    return true;
}

static bool is_zeros(struct slice bytes)
{
    while (bytes.length && bytes.data[0] == 0)
        bytes = slice_skip(bytes, 1);
    return bytes.length == 0;
}

static bool is_sound(const struct names *names, const struct entry *entry)
{
    struct host host;

    return !table_get(&names->by_address, address_key(entry->address)) &&
           (entry->length == 0 || (host_parse(entry_name(entry), &host, NULL) &&
                                   slice_equals(host_slice(&host), entry_name(entry))));
}

static bool load_entries(struct names *names, size_t file_size, struct diag *diag)
{
    if (file_size > NAMES_FILE_MAX)
        return report_damage(names, diag);
    while (names->size < file_size) {
        struct slice rest = {names->map + names->size, file_size - names->size};
        const struct entry *entry = (const struct entry *)rest.data;

        /* A crash leaves half an entry, which no client was told of; a power cut leaves zeros. */
        if (rest.length < sizeof(*entry) || rest.length < sizeof(*entry) + entry->length ||
            is_zeros(rest))
            return ftruncate(names->fd, (off_t)names->size) == 0 ||
                   diag_errno(diag, "cannot repair the file of DNS names");
        if (!is_sound(names, entry))
            return report_damage(names, diag);
        index_next(names);
    }
    return true;
}

static bool load(struct names *names, struct diag *diag)
{
    char shown[CIDR_TEXT_SIZE];
    struct address sinkhole;
    struct stat status;

    if (names->range.base.family != AF_INET || names->range.prefix > 30)
        return diag_set(diag, "the synthetic range must be IPv4, and /30 or wider");
    names->map = mmap(NULL, NAMES_FILE_MAX, PROT_READ, MAP_SHARED, names->fd, 0);
    if (names->map == MAP_FAILED || fstat(names->fd, &status) != 0)
        return diag_errno(diag, "cannot map the file of DNS names");
    if (!load_header(names, (size_t)status.st_size, diag) ||
        !load_entries(names, (size_t)status.st_size, diag))
        return false;
    return names->sinkhole.family || add_entry(names, SLICE(""), NAMES_FILE_MAX, &sinkhole) ||
           diag_errno(diag, "cannot record a sinkhole address for the synthetic range %s",
                      cidr_format(&names->range, shown));
}

struct names *names_open(int fd, const struct cidr *range, struct diag *diag)
{
    struct names *names = xmalloc(sizeof(*names));

    *names = (struct names){.fd = fd, .map = MAP_FAILED, .range = *range, .tried = 1};
    pthread_mutex_init(&names->lock, NULL);
    if (load(names, diag))
        return names;
    names_close(names);
    return NULL;
}

void names_close(struct names *names)
{
    if (!names)
        return;
    table_free(&names->by_address, NULL);
    table_free(&names->by_name, NULL);
    if (names->map != MAP_FAILED)
        munmap(names->map, NAMES_FILE_MAX);
    close(names->fd);
    pthread_mutex_destroy(&names->lock);
    free(names);
}

bool names_find(struct names *names, const struct address *address, struct host *name)
{
    if (!names || address->family != AF_INET)
        return false;

    pthread_mutex_lock(&names->lock);
    const struct entry *entry = table_get(&names->by_address, address_key(address->bytes));
    pthread_mutex_unlock(&names->lock);

    return entry && entry->length && host_parse(entry_name(entry), name, NULL);
}

bool names_assign(struct names *names, const struct host *name, struct address *address)
{
    bool assigned = true;

    pthread_mutex_lock(&names->lock);
    const struct entry *entry = table_get(&names->by_name, host_slice(name));
    if (entry)
        *address = entry_address(entry);
    else
        assigned = names->by_address.count <= NAMES_MAX &&
                   add_entry(names, host_slice(name), NAMES_FILE_MAX - SINKHOLES_ROOM, address);
    pthread_mutex_unlock(&names->lock);
    return assigned;
}

struct address names_sinkhole(const struct names *names)
{
    return names->sinkhole;
}
