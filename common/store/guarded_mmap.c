#include "common/store/guarded_mmap.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#include "common/store/sandbox.h"

/* Those of removed sandboxes last for one more snapshot. */
enum { MAPPINGS_MAX = 3 * SANDBOXES_MAX };

/* The signal handler reads this, so it has no lock and never moves. */
static struct {
    _Atomic(void *) address;
    atomic_size_t size;
} mappings[MAPPINGS_MAX];

static struct sigaction earlier_action;

/* Not by MAP_FIXED, which may unmap the old pages and then fail, and which TSan takes for a write.
 */
bool guarded_remap(void *address, size_t size, int fd)
{
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

    if (pages == MAP_FAILED)
        return false;
    if (mremap(pages, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) != MAP_FAILED)
        return true;
    munmap(pages, size);
    return false;
}

/* On return the access is tried again: on the zeroes, or else under the earlier action. */
static void on_bus_error(int number, siginfo_t *fault, void *context)
{
    int error = errno;
    bool mended = false;

    (void)context;
    for (size_t i = 0; !mended && i < MAPPINGS_MAX; i++) {
        void *address = mappings[i].address;
        size_t size = mappings[i].size;

        if (address && (uintptr_t)fault->si_addr - (uintptr_t)address < size)
            mended = guarded_remap(address, size, -1);
    }
    if (!mended) {
        sigaction(number, &earlier_action, NULL);
        if (fault->si_code <= 0) /* it was sent, and would not come again */
            raise(number);
    }
    errno = error;
}

static void catch_bus_errors(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &earlier_action);
}

void *guarded_map(int fd, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (address == MAP_FAILED)
        return NULL;
    pthread_once(&once, catch_bus_errors);
    for (size_t i = 0; i < MAPPINGS_MAX; i++) {
        void *vacant = NULL;

        if (!mappings[i].address &&
            atomic_compare_exchange_strong(&mappings[i].address, &vacant, address)) {
            mappings[i].size = size;
            return address;
        }
    }
    munmap(address, size);
    errno = ENOMEM;
    return NULL;
}

void guarded_unmap(void *address, size_t size)
{
    for (size_t i = 0; i < MAPPINGS_MAX; i++) {
        if (mappings[i].address == address) {
            mappings[i].size = 0;
            mappings[i].address = NULL;
            break;
        }
    }
    munmap(address, size);
}
