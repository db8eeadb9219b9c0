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

struct synthetic_addresses {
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
static void index_next(struct synthetic_addresses *synthetic_addresses)
{
    struct entry *entry = (struct entry *)(synthetic_addresses->map + synthetic_addresses->size);
    struct address address = entry_address(entry);

    synthetic_addresses->size += sizeof(*entry) + entry->length;
    table_put(&synthetic_addresses->by_address, address_key(entry->address), entry);
    if (!cidr_contains(&synthetic_addresses->range, &address))
        return;
    if (entry->length)
        table_put(&synthetic_addresses->by_name, entry_name(entry), entry);
    else if (!synthetic_addresses->sinkhole.family)
        synthetic_addresses->sinkhole = address;
}

static bool write_at_end(struct synthetic_addresses *synthetic_addresses, const void *bytes,
                         size_t size)
{
    ssize_t written =
        pwrite(synthetic_addresses->fd, bytes, size, (off_t)synthetic_addresses->size);

    if (written == (ssize_t)size)
        return true;
    /* The rest of a long entry behind a shorter one would read as damage. */
    if (written >= 0 && ftruncate(synthetic_addresses->fd, (off_t)synthetic_addresses->size) == 0)
        errno = ENOSPC;
    return false;
}

static bool find_free_address(struct synthetic_addresses *synthetic_addresses,
                              struct address *address)
{
    uint64_t span = 1ULL << (32 - synthetic_addresses->range.prefix);

    for (; synthetic_addresses->tried < span - 1; synthetic_addresses->tried++) {
        *address = synthetic_addresses->range.base;
        for (int i = 0; i < 4; i++)
            address->bytes[3 - i] |= (uint8_t)(synthetic_addresses->tried >> 8 * i);
        /* Some clients take an address that ends in 0 or 255 for a network or a broadcast. */
        if (address->bytes[3] != 0 && address->bytes[3] != 255 &&
            !table_get(&synthetic_addresses->by_address, address_key(address->bytes)))
            return true;
    }
    errno = EADDRNOTAVAIL;
    return false;
}

static bool add_entry(struct synthetic_addresses *synthetic_addresses, struct slice name,
                      size_t file_limit, struct address *address)
{
    char bytes[sizeof(struct entry) + HOST_MAX];
    size_t size = sizeof(struct entry) + name.length;

    errno = EFBIG;
    if (synthetic_addresses->size + size > file_limit ||
        !find_free_address(synthetic_addresses, address))
        return false;
    memcpy(bytes, address->bytes, 4);
    bytes[offsetof(struct entry, length)] = (char)name.length;
    memcpy(bytes + sizeof(struct entry), name.data, name.length);
    if (!write_at_end(synthetic_addresses, bytes, size))
        return false;
    index_next(synthetic_addresses);
    return true;
}

static bool report_damage(const struct synthetic_addresses *synthetic_addresses, struct diag *diag)
{
    return diag_set(diag,
                    "the file of DNS names is damaged at byte %zu; stop what runs in the sandbox, "
                    "then delete the file",
                    synthetic_addresses->size);
}

static bool load_header(struct synthetic_addresses *synthetic_addresses, size_t file_size,
                        struct diag *diag)
{
    char header[HEADER_SIZE] = MAGIC;
    unsigned version;

    header[HEADER_SIZE - 1] = FORMAT_VERSION;
    if (file_size == 0 && !write_at_end(synthetic_addresses, header, sizeof(header)))
        return diag_errno(diag, "cannot write the file of DNS names");
    if ((file_size && file_size < HEADER_SIZE) ||
        memcmp(synthetic_addresses->map, MAGIC, HEADER_SIZE - 1) != 0)
        return report_damage(synthetic_addresses, diag);
    version = (uint8_t)synthetic_addresses->map[HEADER_SIZE - 1];
    if (version != FORMAT_VERSION)
        return diag_set(diag,
                        "the file of DNS names has version %u, and this egressd reads version %d; "
                        "upgrade egressd",
                        version, FORMAT_VERSION);
    synthetic_addresses->size = HEADER_SIZE;
    return true;
}

static bool is_zeros(struct slice bytes)
{
    while (bytes.length && bytes.data[0] == 0)
        bytes = slice_skip(bytes, 1);
    return bytes.length == 0;
}

static bool is_sound(const struct synthetic_addresses *synthetic_addresses,
                     const struct entry *entry)
{
    struct host host;

    return !table_get(&synthetic_addresses->by_address, address_key(entry->address)) &&
           (entry->length == 0 || (host_parse(entry_name(entry), &host, NULL) &&
                                   slice_equals(host_slice(&host), entry_name(entry))));
}

static bool load_entries(struct synthetic_addresses *synthetic_addresses, size_t file_size,
                         struct diag *diag)
{
    if (file_size > NAMES_FILE_MAX)
        return report_damage(synthetic_addresses, diag);
    while (synthetic_addresses->size < file_size) {
        struct slice rest = {synthetic_addresses->map + synthetic_addresses->size,
                             file_size - synthetic_addresses->size};
        const struct entry *entry = (const struct entry *)rest.data;

        /* A crash leaves half an entry, which no client was told of; a power cut leaves zeros. */
        if (rest.length < sizeof(*entry) || rest.length < sizeof(*entry) + entry->length ||
            is_zeros(rest))
            return ftruncate(synthetic_addresses->fd, (off_t)synthetic_addresses->size) == 0 ||
                   diag_errno(diag, "cannot repair the file of DNS names");
        if (!is_sound(synthetic_addresses, entry))
            return report_damage(synthetic_addresses, diag);
        index_next(synthetic_addresses);
    }
    return true;
}

static bool load(struct synthetic_addresses *synthetic_addresses, struct diag *diag)
{
    char shown[CIDR_TEXT_SIZE];
    struct address sinkhole;
    struct stat status;

    if (synthetic_addresses->range.base.family != AF_INET || synthetic_addresses->range.prefix > 30)
        return diag_set(diag, "the synthetic range must be IPv4, and /30 or wider");
    synthetic_addresses->map =
        mmap(NULL, NAMES_FILE_MAX, PROT_READ, MAP_SHARED, synthetic_addresses->fd, 0);
    if (synthetic_addresses->map == MAP_FAILED || fstat(synthetic_addresses->fd, &status) != 0)
        return diag_errno(diag, "cannot map the file of DNS names");
    if (!load_header(synthetic_addresses, (size_t)status.st_size, diag) ||
        !load_entries(synthetic_addresses, (size_t)status.st_size, diag))
        return false;
    return synthetic_addresses->sinkhole.family ||
           add_entry(synthetic_addresses, SLICE(""), NAMES_FILE_MAX, &sinkhole) ||
           diag_errno(diag, "cannot record a sinkhole address for the synthetic range %s",
                      cidr_format(&synthetic_addresses->range, shown));
}

struct synthetic_addresses *synthetic_addresses_open(int fd, const struct cidr *range,
                                                     struct diag *diag)
{
    struct synthetic_addresses *synthetic_addresses = xmalloc(sizeof(*synthetic_addresses));

    *synthetic_addresses =
        (struct synthetic_addresses){.fd = fd, .map = MAP_FAILED, .range = *range, .tried = 1};
    pthread_mutex_init(&synthetic_addresses->lock, NULL);
    if (load(synthetic_addresses, diag))
        return synthetic_addresses;
    synthetic_addresses_close(synthetic_addresses);
    return NULL;
}

void synthetic_addresses_close(struct synthetic_addresses *synthetic_addresses)
{
    if (!synthetic_addresses)
        return;
    table_free(&synthetic_addresses->by_address, NULL);
    table_free(&synthetic_addresses->by_name, NULL);
    if (synthetic_addresses->map != MAP_FAILED)
        munmap(synthetic_addresses->map, NAMES_FILE_MAX);
    close(synthetic_addresses->fd);
    pthread_mutex_destroy(&synthetic_addresses->lock);
    free(synthetic_addresses);
}

bool synthetic_addresses_find(struct synthetic_addresses *synthetic_addresses,
                              const struct address *address, struct host *name)
{
    if (!synthetic_addresses || address->family != AF_INET)
        return false;

    pthread_mutex_lock(&synthetic_addresses->lock);
    const struct entry *entry =
        table_get(&synthetic_addresses->by_address, address_key(address->bytes));
    pthread_mutex_unlock(&synthetic_addresses->lock);

    return entry && entry->length && host_parse(entry_name(entry), name, NULL);
}

static bool assign(struct synthetic_addresses *synthetic_addresses, const struct host *name,
                   size_t most, struct address *address)
{
    bool assigned = true;

    pthread_mutex_lock(&synthetic_addresses->lock);
    const struct entry *entry = table_get(&synthetic_addresses->by_name, host_slice(name));
    if (entry)
        *address = entry_address(entry);
    else
        assigned = synthetic_addresses->by_address.count <= most &&
                   add_entry(synthetic_addresses, host_slice(name), NAMES_FILE_MAX - SINKHOLES_ROOM,
                             address);
    pthread_mutex_unlock(&synthetic_addresses->lock);
    return assigned;
}

bool synthetic_addresses_assign(struct synthetic_addresses *synthetic_addresses,
                                const struct host *name, struct address *address)
{
    return assign(synthetic_addresses, name, NAMES_MAX, address);
}

bool synthetic_addresses_assign_denied(struct synthetic_addresses *synthetic_addresses,
                                       const struct host *name, struct address *address)
{
    uint64_t share = (1ULL << (32 - synthetic_addresses->range.prefix)) / 16;

    return assign(synthetic_addresses, name, share < DENIED_NAMES_MAX ? share : DENIED_NAMES_MAX,
                  address);
}

struct address synthetic_addresses_sinkhole(const struct synthetic_addresses *synthetic_addresses)
{
    return synthetic_addresses->sinkhole;
}
