/* What a project file grants, as lines for the person who is asked to trust it. A stranger may have
 * written the file, so the lines are printable ASCII, and leave nothing out. */
#pragma once

#include "ctl/run/run_file.h"

/* A new list. */
json_t *project_grants(const struct run_file *file);
/* Adds where its links lead and which files it reads; see `facts` in ctl/run/project.h. */
void project_grants_add_facts(json_t *grants, const json_t *facts);

/* On standard error: all of `grants`, or how they differ from `earlier` if that is given. */
void project_grants_show(const json_t *grants, const json_t *earlier);
