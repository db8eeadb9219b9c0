#include "ctl/workspace/stored_index.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/control/socket.h"
#include "common/store/file.h"
#include "ctl/daemon/client.h"
#include "ctl/workspace/folder_watch.h"
#include "ctl/workspace/homes.h"

/* The smaller is the size for some 300 folders, which are as quick to look at as a watch is to get.
 */
enum { WORTH_WATCHING = 24 << 10 };

static void borrow_watch(struct stored_index *stored, const char *name)
{
    struct folder_index *index = &stored->index;
    struct message reply = {0};

    stored->lender = control_connect(stored->state, NULL);
    if (stored->lender >= 0 &&
        daemon_exchange(stored->lender, json_pack("{ss ss}", "op", "lend-watch", "workspace", name),
                        NULL, 0, &reply, NULL)) {
        index->watch = message_take_fd(&reply, 0);
        if (index->watch >= 0)
            index->token = (uint64_t)json_integer_value(json_object_get(reply.json, "token"));
        else
            index->watch = folder_watch_open();
        if (!index->token) /* it may have been another workspace's */
            folder_watch_clear(index->watch);
    }
    message_free(&reply);
}

/* A walk with no change to see reads only its first page. */
static struct slice map_text(const struct stored_index *stored)
{
    int fd = state_open_file(stored->state, stored->path, O_RDONLY, NULL);
    struct stat status;
    void *text = fd >= 0 && fstat(fd, &status) == 0
                     ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                     : MAP_FAILED;

    file_close(fd);
    return text == MAP_FAILED ? SLICE("") : (struct slice){text, (size_t)status.st_size};
}

void stored_index_open(struct stored_index *stored, const struct state *state,
                       const char *workspace, uid_t uid)
{
    char *name = home_name_for(workspace, uid);

    *stored = (struct stored_index){
        .index.watch = -1, .state = state, .path = path_join(INDEXES_FOLDER, name), .lender = -1};
    stored->index.text = stored->mapped = map_text(stored);
    if (stored->mapped.length >= WORTH_WATCHING && folder_watch_suits(workspace))
        borrow_watch(stored, name);
    free(name);
}

/* If the text is not written, its token will not be the watch's. */
void stored_index_save(struct stored_index *stored)
{
    const struct folder_index *index = &stored->index;

    if (!stored->state)
        return;
    if (buffer_length(&index->new_text))
        state_write(stored->state, stored->path, index->text, STATE_VOLATILE, NULL);
    if (index->watch >= 0)
        json_decref(
            daemon_call(stored->lender,
                        json_pack("{ss sI}", "op", "keep-watch", "token", (json_int_t)index->token),
                        &index->watch, 1, NULL));
}

void stored_index_close(struct stored_index *stored)
{
    if (!stored->state)
        return;
    file_close(stored->lender);
    file_close(stored->index.watch);
    if (stored->mapped.length)
        munmap((void *)stored->mapped.data, stored->mapped.length);
    buffer_free(&stored->index.new_text);
    free(stored->path);
}
