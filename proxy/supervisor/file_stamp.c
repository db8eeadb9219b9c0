#include "proxy/supervisor/file_stamp.h"

#include <sys/stat.h>

#include "common/alloc.h"

uint64_t file_stamp(int directory, const char *path)
{
    struct stat status;
    uint64_t stamp = 0;

    if (fstatat(directory, path, &status, 0) != 0)
        return 0;

    const uint64_t parts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                              (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        stamp = (stamp + parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return stamp;
}
