#include "proxy/sandbox/shared_limits.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/store/file.h"

enum { COUNTERS = 1 << 18, PROBES = 64 };

/* Pages that no counter is in take no memory. */
struct shared_limits {
    pthread_mutex_t lock;
    struct shared_counter counters[COUNTERS];
};

static struct shared_limits *map(int fd)
{
    void *address =
        mmap(NULL, sizeof(struct shared_limits), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return address == MAP_FAILED ? NULL : address;
}

int shared_limits_create(struct diag *diag)
{
    int fd = memfd_create("shared-limits", MFD_CLOEXEC);
    struct shared_limits *limits = fd >= 0 && ftruncate(fd, sizeof *limits) == 0 ? map(fd) : NULL;
    pthread_mutexattr_t attributes;

    if (!limits) {
        diag_errno(diag, "cannot make memory for the limits of two daemons");
        file_close(fd);
        return -1;
    }
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&limits->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    shared_limits_unmap(limits);
    return fd;
}

struct shared_limits *shared_limits_map(int fd, struct diag *diag)
{
    struct shared_limits *limits = map(fd);

    if (!limits)
        diag_errno(diag, "cannot map the limits of two daemons");
    file_close(fd);
    return limits;
}

void shared_limits_unmap(void *limits)
{
    if (limits)
        munmap(limits, sizeof(struct shared_limits));
}

/* Bytes are charged before they are sent, so a holder that died has left no count too low. */
void shared_limits_lock(struct shared_limits *limits)
{
    if (pthread_mutex_lock(&limits->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&limits->lock);
}

void shared_limits_unlock(struct shared_limits *limits)
{
    pthread_mutex_unlock(&limits->lock);
}

/* Scopes that find no place of their own share one, which only makes their limits tighter. */
struct shared_counter *shared_limits_counter(struct shared_limits *limits, const char *sandbox,
                                             uint64_t scope)
{
    const uint64_t multiplier = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t key = scope * multiplier;
    struct shared_counter *counter = NULL;

    for (const char *at = sandbox; *at; at++)
        key = (key + (uint8_t)*at) * multiplier;
    key += key == 0;
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        uint64_t found = 0;

        counter = &limits->counters[((key >> 32) + probe) % COUNTERS];
        if (counter->key == key || atomic_compare_exchange_strong(&counter->key, &found, key) ||
            found == key)
            break;
    }
    return counter;
}
