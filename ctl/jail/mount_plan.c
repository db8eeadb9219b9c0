#include "ctl/jail/mount_plan.h"

#include <stdlib.h>

static bool is_replaced_by(const struct mount_step *step, enum mount_kind kind, const char *path)
{
    return (step->kind == kind || (mount_is_layout(step->kind) && mount_is_layout(kind))) &&
           strcmp(step->path, path) == 0;
}

struct mount_step *mount_plan_add(struct mount_plan *plan, enum mount_kind kind, const char *path)
{
    struct mount_step step = {.kind = kind, .path = xstrdup(path), .id = plan->next_id++};
    size_t i = 0;

    while (i < plan->count && !is_replaced_by(&plan->steps[i], kind, path))
        i++;
    if (i == plan->count) {
        plan->steps = xreallocarray(plan->steps, ++plan->count, sizeof *plan->steps);
    } else {
        free(plan->steps[i].path);
        buffer_free(&plan->steps[i].text);
    }
    plan->steps[i] = step;
    return &plan->steps[i];
}

void mount_plan_add_text(struct mount_plan *plan, enum mount_kind kind, const char *path,
                         struct slice text)
{
    buffer_append(&mount_plan_add(plan, kind, path)->text, text);
}

void mount_plan_add_scratch(struct mount_plan *plan, const char *path, mode_t permissions)
{
    mount_plan_add(plan, MOUNT_SCRATCH, path)->permissions = permissions;
}

void mount_plan_keep_links(struct mount_plan *plan, const struct paths *links)
{
    for (size_t i = 0; i < links->count; i++) {
        char *target = path_read_link(links->at[i]);

        if (target && mount_plan_access(plan, links->at[i]) == HOST_HIDDEN)
            mount_plan_add_text(plan, MOUNT_LINK, links->at[i], slice_of(target));
        free(target);
    }
}

void mount_plan_show(struct mount_plan *plan, enum mount_kind kind, const char *named)
{
    struct paths links = {0};
    char *real = path_resolve(named, &links);

    if (real && path_type(real)) {
        if (kind != MOUNT_SHOW || mount_plan_access(plan, real) == HOST_HIDDEN)
            mount_plan_add(plan, kind, real);
        mount_plan_keep_links(plan, &links);
    }
    paths_free(&links);
    free(real);
}

/* Steps of one phase are taken from the outermost path inwards. */
static int phase(enum mount_kind kind)
{
    if (kind <= MOUNT_READ_ONLY)
        return MOUNT_READ_ONLY;
    return mount_is_layout(kind) ? MOUNT_EMPTY : (int)kind;
}

static int compare_steps(const void *first, const void *second)
{
    const struct mount_step *a = first, *b = second;
    int order = phase(a->kind) - phase(b->kind);

    if (order == 0)
        order = strcmp(a->path, b->path);
    return order ? order : (int)a->kind - (int)b->kind;
}

void mount_plan_sort(struct mount_plan *plan)
{
    if (plan->count)
        qsort(plan->steps, plan->count, sizeof *plan->steps, compare_steps);
}

void mount_plan_free(struct mount_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->steps[i].path);
        buffer_free(&plan->steps[i].text);
    }
    free(plan->steps);
    *plan = (struct mount_plan){0};
}

const struct mount_step *mount_plan_find(const struct mount_plan *plan, enum mount_kind kind,
                                         const char *path)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->steps[i].kind == kind && strcmp(plan->steps[i].path, path) == 0)
            return &plan->steps[i];
    return NULL;
}

/* The step at or above `path` that is taken last, among those of the phase of `kind`. */
static const struct mount_step *innermost(const struct mount_plan *plan, enum mount_kind kind,
                                          const char *path)
{
    const struct mount_step *found = NULL;

    for (const struct mount_step *step = plan->steps; step < plan->steps + plan->count; step++)
        if (phase(step->kind) == phase(kind) && path_below(path, step->path) &&
            (!found || compare_steps(step, found) > 0))
            found = step;
    return found;
}

const struct mount_step *mount_plan_holder(const struct mount_plan *plan, const char *path)
{
    return innermost(plan, MOUNT_EMPTY, path);
}

enum host_access mount_plan_access(const struct mount_plan *plan, const char *path)
{
    const struct mount_step *holder = mount_plan_holder(plan, path);
    const struct mount_step *guard = innermost(plan, MOUNT_READ_ONLY, path);

    if (holder && holder->kind == MOUNT_SOCKET)
        return HOST_WRITABLE;
    if (innermost(plan, MOUNT_HIDE, path) ||
        (holder && holder->kind != MOUNT_SHOW && holder->kind != MOUNT_SHOW_WRITABLE))
        return HOST_HIDDEN;
    if ((holder ? holder->kind == MOUNT_SHOW : plan->sealed) ||
        (guard && guard->kind == MOUNT_READ_ONLY))
        return HOST_READ_ONLY;
    return HOST_WRITABLE;
}

const char *mount_plan_could_plant(const struct mount_plan *plan, const struct paths *links)
{
    for (size_t i = 0; i < links->count; i++)
        if (mount_plan_access(plan, links->at[i]) == HOST_WRITABLE)
            return links->at[i];
    return NULL;
}
