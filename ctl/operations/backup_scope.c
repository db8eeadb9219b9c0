/* Which entries of the state directory a backup has. */
#include "ctl/archive/backup_format.h"

#include <fnmatch.h>

#include "common/control/socket.h"
#include "log/capture.h"

bool backup_covers(const char *name, bool with_log)
{
    /* What ends with a process, what is made again when it is needed, and what can be huge. */
    static const char *const left_out[] = {CONTROL_SOCKET, RESTORE_MARK, "on-demand.txt",
                                           "trust",        "nssdb",      "workspaces",
                                           "homes",        "removed",    "lost+found"};

    if (strcmp(name, "log") == 0 || strcmp(name, CAPTURES_FOLDER) == 0)
        return with_log;
    for (size_t i = 0; i < COUNT_OF(left_out); i++)
        if (strcmp(name, left_out[i]) == 0)
            return false;
    return *name != '.' && fnmatch("*.lock", name, 0) != 0;
}
