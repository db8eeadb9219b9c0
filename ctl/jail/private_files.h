/* Finds the system's settings that not everybody may read, which are hidden from root's command.
 * That takes as long as the rest of a run's preparation, so a thread does it meanwhile. */
#pragma once

#include <pthread.h>

#include "ctl/jail/paths.h"

/* A zeroed one has not been started. */
struct private_file_search {
    pthread_t thread;
    bool is_running;
};

/* `found` has them once private_files_await() has returned. Do not fork until then: the child would
 * wait for ever for any lock that the thread held. */
void private_files_search(struct private_file_search *search, struct paths *found);
void private_files_await(struct private_file_search *search);
